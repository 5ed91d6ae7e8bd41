"""Cross-fitting by recording. Neighbouring frames share their errors, so a random split leaks."""

import numpy as np

from evidential_pose.arrays import Ints

FOLDS = 4
MIN_GROUPS = 8


def split_into_blocks(recordings: Ints) -> Ints:
    """Return a group per row: its recording, or a long block of it where one would fill a fold."""
    counts = np.unique(recordings, return_counts=True)[1]
    block = -(-len(recordings) // MIN_GROUPS)
    groups: list[Ints] = []
    for count in counts:
        pieces = max(1, round(count / block)) if len(counts) < FOLDS or count > 3 * block else 1
        first = groups[-1][-1] + 1 if groups else 0
        groups.append(first + np.arange(count) * pieces // count)
    return np.concatenate(groups)


def assign_folds(groups: Ints) -> Ints:
    """Return a fold per row. Groups stay whole, and the folds get similar numbers of rows."""
    counts = np.bincount(groups)
    fold_of, load = np.zeros(len(counts), np.int64), np.zeros(FOLDS)
    for group in np.argsort(-counts, kind="stable"):
        fold_of[group] = load.argmin()
        load[fold_of[group]] += counts[group]
    return fold_of[groups]

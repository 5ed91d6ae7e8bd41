"""Cut recordings into the short looks that a planner takes. No torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.learning.dataset import Run
from evidential_pose.model.holdout import YOUNG
from evidential_pose.model.inputs import InputDescription

EVERY = {1: 400, 3: 200, 10: 200}
"""About so many picks get one frame in so many."""
AGES = np.unique(np.round(1.3 ** np.arange(20))).astype(np.int64) - 1
"""The frames of a pick that are kept. A track changes ever more slowly."""
APART = 0.5
"""Seconds between two starts, at the least."""


class Cut(NamedTuple):
    """Picks as runs, and the columns of `Picks` for their frames that have a truth."""

    runs: list[Run]
    numbers: Ints
    seconds: Floats
    every: Ints


def cut_picks(runs: Sequence[Run], inputs: InputDescription) -> Cut:
    """Return picks that start evenly through the runs. Each stays within its group."""
    count, picks, strides = sum(int(run.known.sum()) for run in runs), [], []
    length = max(round(YOUNG / inputs.period), AGES[3])
    for stride, wanted in EVERY.items():
        apart = max(count // wanted, round(APART / inputs.period), 1)
        for run in runs:
            for start in np.flatnonzero(run.known)[::apart].tolist():
                pick = run.select(slice(start, start + min(length, stride * AGES[-1] + 1), stride))
                kept = np.isin(np.arange(len(pick.truth)), AGES) & (pick.groups == pick.groups[0])
                pick = pick._replace(truth=np.where(kept[:, None], pick.truth, np.nan))
                picks.append(pick if inputs.takes_pose else pick.select(pick.known))
                strides.append(stride)
    counts = [pick.known.sum() for pick in picks]
    ages = [pick.frames.stamps_ns[pick.known] - pick.frames.stamps_ns[0] for pick in picks]
    numbers = np.repeat(np.arange(len(picks)), counts)
    seconds, every = np.concatenate(ages) / NS_PER_SECOND, np.repeat(strides, counts)
    return Cut(picks, numbers, seconds + every * inputs.period * (seconds > 0), every)

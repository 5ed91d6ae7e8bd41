"""Find where a reference only repeats its last pose."""

import numpy as np

from evidential_pose.arrays import Bools, Floats
from evidential_pose.geometry import poses
from evidential_pose.recordings.alignment.offsets import error_sizes, scatter

LEAST_HELD, NEIGHBOURS = 3, 8
"""Rows alike that may be a hold, and the steps on each side that show how the reference moves."""
CATCH_UP = 2.5
"""A hold ends in a step of this many usual ones. A body that was at rest sets off gently."""
MOVES_ON = 5.0
"""Usual errors by which the estimate must travel, to show that a last hold is no rest."""


def held_rows(values: Floats) -> tuple[Bools, int]:
    """Mark where motion capture lost the body and repeated its last pose.

    Also return the row from which it repeats to the end, which alone does not show a loss.
    """
    same = np.r_[False, (values[1:] == values[:-1]).all(1)]
    firsts = np.flatnonzero(~same)
    lengths, held = np.diff(firsts, append=len(values)), np.zeros(len(values), np.bool_)
    steps, last = error_sizes(values[firsts[1:]], values[firsts[:-1]]), len(values)
    for run in np.flatnonzero(lengths >= LEAST_HELD).tolist():
        before, after = slice(max(run - NEIGHBOURS, 0), run), slice(run + 1, run + NEIGHBOURS + 1)
        live = [side for side in (before, after) if np.isfinite(steps[side]).any()]
        live = [side for side in live if LEAST_HELD * np.median(lengths[side]) <= lengths[run]]
        if live and run == len(steps):
            last = int(firsts[run]) + 1
        elif live and steps[run] > CATCH_UP * max(np.nanmedian(steps[side]) for side in live):
            held[firsts[run] + 1 : firsts[run] + lengths[run]] = True
    return held, last


def moves_on(truth: Floats, estimate: Floats, is_last: Bools) -> bool:
    """Say whether the estimate travels on through the last frames, where the truth stands."""
    if min(is_last.sum(), (~is_last).sum()) < 2 * LEAST_HELD:
        return False
    start, end = (poses.robust_mean(part) for part in np.array_split(estimate[is_last], 3)[::2])
    usual = np.median(scatter(poses.error(truth[~is_last], estimate[~is_last])))
    return bool(error_sizes(start, end) > MOVES_ON * usual)

"""Tell from the other trajectory whether a file with no header has its quaternions' w first."""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.recordings.series import Series

FITS, BETTER = 0.35, 2.0
"""An order fits within so many radians, and so many times as well as the other does once any
steady turn is taken out of that. A flipped object is such a turn."""
ROWS = 1000


def _angle(a: Floats, b: Floats) -> float:
    return float(np.median(np.linalg.norm(poses.error(a, b)[:, 3:], axis=1)))


def has_w_first(series: Series, other: Series) -> bool:
    """Say whether the series fits the other only when it is read so."""
    times, theirs = series.times_ns, other.times_ns
    rows = np.flatnonzero((times >= theirs.min()) & (times <= theirs.max()))
    rows, order = rows[:: 1 + len(rows) // ROWS], np.argsort(theirs)
    nearest = order[np.searchsorted(theirs[order], times[rows])]
    read, wanted = series.values[rows], other.values[nearest]
    known = poses.is_pose(read) & poses.is_pose(wanted)
    if not known.any():
        return False
    read, wanted = read[known], wanted[known]
    turned = _angle(np.c_[read[:, :3], np.roll(read[:, 3:], -1, 1)], wanted)
    offsets = poses.compose(poses.inverse(read), wanted), poses.compose(wanted, poses.inverse(read))
    return turned < FITS and all(BETTER * turned < _angle(o, poses.robust_mean(o)) for o in offsets)

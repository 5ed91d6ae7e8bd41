"""Tell from the other trajectory whether a file with no header has its quaternions' w first."""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.recordings.series import Series

FITS, BETTER = 0.35, 4.0
"""An order fits within so many radians, and so many times as well as the other."""


def _angle(a: Floats, b: Floats) -> float:
    cosines = np.abs(np.nan_to_num(a * b).sum(1))
    return float(2 * np.arccos(np.median(cosines).clip(max=1)))


def has_w_first(series: Series, other: Series) -> bool:
    """Say whether the series fits the other only when it is read so."""
    times, theirs = series.times_ns, other.times_ns
    rows = np.flatnonzero((times >= theirs.min()) & (times <= theirs.max()))
    if not len(rows) or other.values.shape[1] != 7:
        return False
    order = np.argsort(theirs)
    wanted = other.values[order[np.searchsorted(theirs[order], times[rows])], 3:]
    read = series.values[rows, 3:]
    turned = _angle(np.roll(read, -1, 1), wanted)
    return turned < FITS and BETTER * max(turned, FITS / 2) < _angle(read, wanted)

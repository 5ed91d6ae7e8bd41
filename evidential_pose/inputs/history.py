"""The recent poses that the network sees."""

from collections.abc import Sequence

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.inputs.symmetry import SymmetryGroup

WINDOW = 63
COLUMNS = 8
"""Seconds since the pose before, then the pose."""
HISTORY_SIZE = 1 + WINDOW * COLUMNS
"""A row starts with the number of poses held, then the window, newest first."""


def shorten(row: Floats, count: int) -> None:
    """Keep a row's newest `count` poses, and repeat them so that medians see only those."""
    window = row[1:HISTORY_SIZE].reshape(WINDOW, COLUMNS)
    window[:] = window[np.arange(WINDOW) % count]
    row[0] = count


class History:
    """A window of poses that starts anew after a long gap or when time runs backwards."""

    def __init__(self, period: float, longest_gap: float, symmetry: SymmetryGroup) -> None:
        self._symmetry = symmetry
        self._period, self._longest_gap = period, longest_gap
        self._row = np.zeros(HISTORY_SIZE)
        self._count = 0
        self._stamp_ns = 0

    def push(self, stamp_ns: int, pose: Sequence[float]) -> Floats:
        """Add a pose and return the row, which the next call overwrites."""
        gap = (stamp_ns - self._stamp_ns) / NS_PER_SECOND
        self._stamp_ns = stamp_ns
        if not self._count or not 0 <= gap <= self._longest_gap:
            self._count, gap = 0, self._period
        row = self._row
        row[1 + COLUMNS :] = row[1:-COLUMNS]
        row[1 : 1 + COLUMNS] = gap, *pose
        if self._count < WINDOW:
            self._count += 1
            shorten(row, self._count)
        if not self._symmetry.is_trivial:
            poses = row[1:].reshape(WINDOW, COLUMNS)[:, 1:]
            poses[1:] = self._symmetry.nearest(poses[1:], poses[0])
        return row

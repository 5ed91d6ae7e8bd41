"""Keep to the same objects from one message to the next, by their positions."""

from collections.abc import Sequence

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.geometry import poses

LOYALTY_NS = 1_000_000_000
"""For this long no other object stands in for one that was followed."""
MARGIN = 0.6
"""A position belongs to a track if it is within this share of its distance to every other track."""
SPEED_RATE = 0.3
"""The share of a miss that goes into a track's velocity. More would pass noise on."""
SAME_OBJECT = 0.02
"""Metres. Two positions so near are of one object."""


class Matcher:
    """Has a slot for each object that is wanted, and also remembers those that are not."""

    def __init__(self, slots: int, loyalty_ns: int = LOYALTY_NS) -> None:
        self._loyalty_ns, self._last_ns = loyalty_ns, 0
        self.may_differ = np.zeros(slots, np.bool_)
        """Which slots had missed their objects, and now have one that may be another."""
        self._gains = np.zeros(slots)
        """Metres by which the velocity has lately improved the prediction."""
        self._positions = np.full((slots, 3), np.nan)
        self._velocities = np.zeros((slots, 3))
        self._seen_ns: Floats = np.full(slots, -np.inf)
        self._others, self._others_ns = np.zeros((0, 3)), 0

    def forget(self, slot: int) -> None:
        """Let a slot take whichever object is free."""
        self._seen_ns[slot], self._positions[slot] = -np.inf, np.nan

    def match(self, stamp_ns: int, points: Floats) -> list[int | None]:
        """Return each slot's index among (n, 3) positions, which come best first."""
        was_missing, self._last_ns = self._seen_ns != self._last_ns, stamp_ns
        chosen = np.full(len(self._positions), -1)
        if not len(points):
            return [None] * len(chosen)
        live = np.flatnonzero(np.abs(stamp_ns - self._seen_ns) <= self._loyalty_ns)
        others = self._others[: None if abs(stamp_ns - self._others_ns) <= LOYALTY_NS else 0]
        seconds = np.zeros((len(chosen), 1))
        seconds[live, 0] = (stamp_ns - self._seen_ns[live]) / NS_PER_SECOND
        # A velocity that is only noise would carry a hidden object's track off to its neighbour.
        ahead = self._positions + seconds * self._velocities
        expected = np.where(self._gains[:, None] >= 0, ahead, self._positions)
        is_free = np.ones(len(points), np.bool_)
        if len(live):
            apart = _distances(np.r_[expected[live], others], points)
            rivals = np.sort(np.r_[apart, np.full((1, len(points)), np.inf)], 0)[1]
            own = np.where(apart <= MARGIN * rivals, apart, np.inf)[: len(live)]
            chosen[live] = np.where(np.isfinite(own.min(1)), own.argmin(1), -1)
            # What may be a followed object that was not told apart is no one else's.
            unsure = (chosen[live] < 0)[:, None] & (MARGIN * apart[: len(live)] <= apart.min(0))
            is_free &= ~unsure.any(0)
        is_free &= (_distances(points[chosen[chosen >= 0]], points) > SAME_OBJECT).all(0)
        waiting = np.setdiff1d(np.arange(len(chosen)), live).tolist()
        while waiting and is_free.any():
            # A slot takes the object nearest to where its own was; a new one takes the best.
            apart = np.nan_to_num(_distances(self._positions[waiting], points), nan=1e9)
            row, index = divmod(int(np.where(is_free, apart, np.inf).argmin()), len(points))
            chosen[waiting.pop(row)] = index
            is_free &= _distances(points[[index]], points)[0] > SAME_OBJECT
        found = chosen >= 0
        moved = found & (seconds[:, 0] > 0)
        misses, steps = points[chosen] - ahead, points[chosen] - self._positions
        is_near = np.linalg.norm(points[chosen] - expected, axis=1) <= SAME_OBJECT
        self.may_differ = found & was_missing & ~is_near
        gains = np.linalg.norm(steps, axis=1) - np.linalg.norm(misses, axis=1)
        self._gains[moved] += SPEED_RATE * (gains - self._gains)[moved]
        self._velocities[moved] += SPEED_RATE * misses[moved] / seconds[moved]
        self._velocities[found & ~moved] = self._gains[found & ~moved] = 0
        self._positions[found], self._seen_ns[found] = points[chosen[found]], stamp_ns
        if is_free.any() or not len(live):
            self._others, self._others_ns = points[is_free], stamp_ns
        return [index if index >= 0 else None for index in chosen.tolist()]


def in_fixed_frame(seen: Sequence[Sequence[float]], camera: Sequence[float] | None) -> Floats:
    """Return the (n, 3) positions of poses. They stay put while the camera moves."""
    rows = np.reshape(seen, (-1, 7))
    return (rows if camera is None or not len(rows) else poses.compose(camera, rows))[:, :3]


def _distances(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.linalg.norm(a[:, None] - b, axis=2))

"""Name a fault of the set-up, from where the depth finds the part over several looks."""

import math
from collections import deque

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.depth.fit import Fit, Outcome
from evidential_pose.core.prediction import ASIDE, NOT_SHOWN
from evidential_pose.geometry import poses

MIN_LOOKS, MAX_LOOKS = 6, 24
LEAST_OFFSET = 0.025
"""Radians across the viewing ray. Estimators are seldom so far off there in every look."""
UNEXPLAINED = 0.1
"""The share of the offsets' mean square that a cause may leave."""


def _effects(given: Floats) -> tuple[Floats, ...]:
    """Return (n, 3, k) maps to the part's offset, from origin, registration and intrinsics."""
    sideways = np.broadcast_to(np.eye(3, 2), (len(given), 3, 2))
    focal = given[:, :3, None] * [[1], [1], [0]]
    return poses.matrices(given), sideways, np.dstack([sideways * given[:, 2:3, None], focal])


class DepthDiagnosis:
    """The last looks of one part and camera. It is about the set-up, so keep it between picks."""

    def __init__(self) -> None:
        self._looks: deque[tuple[float, Floats, Floats]] = deque(maxlen=MAX_LOOKS)
        """The radians across the ray from a given pose to the found one, and those two."""
        self._count = self._shown = 0
        self.fault, self.metres = 0, 0.0
        """NOT_SHOWN, one of ASIDE with its offset, or 0 if the looks are healthy."""

    def clear(self) -> None:
        """Forget the looks, as after a repair."""
        self._looks.clear()
        self.fault = self._count = self._shown = 0

    def add(self, fit: Fit) -> None:
        """Remember a look, unless the depth said nothing."""
        if fit.outcome is not Outcome.INCONCLUSIVE:
            self._count += 1
            if fit.found_in_camera is not None:
                self._shown += 1
                given, found = fit.given_in_camera, fit.found_in_camera
                ray, place = given[:3], found[:3]
                angle = math.dist(place, ray * (place @ ray) / (ray @ ray)) / math.hypot(*ray)
                self._looks.append((angle, given, found))
            self.fault, self.metres = self._explain()

    def _explain(self) -> tuple[int, float]:
        """Return the code of every cause that explains the looks, and the offset in metres.

        Only offsets across the ray count: along it, a steady one is what estimators have.
        """
        if self._shown < MIN_LOOKS:
            return NOT_SHOWN * (self._count >= MIN_LOOKS and self._shown < self._count / 4), 0.0
        if sorted(look[0] for look in self._looks)[len(self._looks) // 4] < LEAST_OFFSET:
            return 0, 0.0
        angles, given, found = map(np.array, zip(*self._looks, strict=True))
        ranges = np.linalg.norm(given[:, :3], axis=1)[:, None, None]
        rays = given[:, :3, None] / ranges
        across = (np.eye(3) - rays * rays.swapaxes(1, 2)) / ranges
        offsets = across @ (found - given)[:, :3, None]
        shares, seen = [], offsets.ravel()
        for effect in _effects(given):
            matrix = (across @ effect).reshape(offsets.size, -1)
            left = seen - matrix @ np.linalg.lstsq(matrix, seen, rcond=None)[0]
            shares.append(left @ left / (angles @ angles))
        limit = min(UNEXPLAINED, 3 * min(shares) + 0.003)
        bits = sum(1 << k for k, share in enumerate(shares) if share < limit)
        return ASIDE[bits - 1] if bits else 0, float(np.median(angles * ranges.ravel()))

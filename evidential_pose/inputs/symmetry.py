"""Turns that leave an object looking the same. Every comparison of poses is taken modulo them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from transforms3d.quaternions import axangle2quat, qmult

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError

MAX_TURNS = 120
FREE_VARIANCE = 10.0
"""Rad^2 published about a continuous axis: a standard deviation of more than half a turn."""


class Symmetry(NamedTuple):
    """An axis through the object's origin, and how many turns about it look alike; 0 for all."""

    axis: tuple[float, float, float]
    order: int = 0


def _times(turn: Floats) -> Floats:
    """Return the matrix M with q M = q turn, for x, y, z, w rows and a w, x, y, z turn."""
    return np.roll([qmult(basis, turn) for basis in np.eye(4)], (-1, -1), (0, 1))


class SymmetryGroup:
    """Everything that the declared symmetries generate."""

    def __init__(self, symmetries: Sequence[Symmetry]) -> None:
        if any(not 0 < math.hypot(*axis) < math.inf or order < 0 for axis, order in symmetries):
            raise SettingsError(
                "a symmetry needs an axis that is not zero, and an order of 0 or more"
            )
        free = [np.array(axis) / math.hypot(*axis) for axis, order in symmetries if not order]
        self.free_axis: Floats | None = free[0] if free else None
        steps = [
            _times(axangle2quat(axis, 2 * np.pi / order)) for axis, order in symmetries if order
        ]
        turns = [np.eye(4)]
        for turn in turns:  # The list grows until it is closed.
            for new in (turn @ step for step in steps):
                if max(abs(new[3] @ known[3]) for known in turns) < 1 - 1e-6:
                    turns.append(new)
            if len(turns) > MAX_TURNS or len(free) > 1:
                raise SettingsError(
                    f"the symmetries make more than {MAX_TURNS} turns or spin about two axes; "
                    "check the axes, and free a ball's rotations in the tolerance instead"
                )
        self._turns = np.concatenate(turns, 1)
        self._spin = _times(np.r_[0, free[0]]) if free else np.zeros((4, 4))
        self.is_trivial = len(turns) == 1 and not free

    def nearest(self, poses: Floats, to: Floats) -> Floats:
        """Return the (n, 7) poses, each as its look-alike that is nearest to `to`."""
        if self.is_trivial:
            return poses
        options = (poses[:, 3:] @ self._turns).reshape(len(poses), -1, 4)
        spun = options @ self._spin
        cosine, sine = options @ to[..., 3:, None], spun @ to[..., 3:, None]
        best = np.arange(len(poses)), np.hypot(cosine, sine)[..., 0].argmax(1)
        angle = np.arctan2(sine[best], cosine[best])
        return np.concatenate(
            [poses[:, :3], options[best] * np.cos(angle) + spun[best] * np.sin(angle)], 1
        )

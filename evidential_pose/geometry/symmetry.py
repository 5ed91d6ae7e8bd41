"""Rotations that leave an object looking the same. Poses are compared modulo them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses
from evidential_pose.geometry.rotations import (
    Quaternion,
    blended,
    multiply,
    normalised,
    overlap,
    pose_in,
    store,
)
from evidential_pose.kernels import kernel

MAX_ROTATIONS = 120
FREE_VARIANCE = 10.0
"""Rad^2 published about a continuous axis: a standard deviation of more than half a turn."""


class Symmetry(NamedTuple):
    """An axis through the object's origin, and how many rotations about it look alike; 0: all."""

    axis: tuple[float, float, float]
    order: int = 0


@kernel
def nearest_rotation(
    rotation: Quaternion, to: Quaternion, symmetry_rotations: Floats, free_axis: Floats
) -> Quaternion:
    """Return the equivalent rotation that is nearest to another. A free axis of zeros is none."""
    best, best_fit = rotation, 0.0
    for symmetry_rotation in symmetry_rotations:
        option = multiply(rotation, pose_in(symmetry_rotation)[1])
        spun = multiply(option, (free_axis[0], free_axis[1], free_axis[2], 0.0))
        cosine, sine = overlap(option, to), overlap(spun, to)
        if cosine * cosine + sine * sine > best_fit + 1e-12:
            best_fit = cosine * cosine + sine * sine
            best = normalised(blended(option, cosine, spun, sine))
    return best


@kernel
def _nearest(
    symmetry_rotations: Floats, free_axis: Floats, a: Floats, to: Floats, out: Floats
) -> None:
    for i in range(len(out)):
        position, rotation = pose_in(a[i])
        nearest = nearest_rotation(rotation, pose_in(to[i])[1], symmetry_rotations, free_axis)
        store(out[i], (position, nearest))


class SymmetryGroup:
    """Everything that the declared symmetries generate."""

    def __init__(self, symmetries: Sequence[Symmetry] = ()) -> None:
        if any(not 0 < math.hypot(*axis) < math.inf or order < 0 for axis, order in symmetries):
            raise SettingsError(
                "a symmetry needs an axis that is not zero, and an order of 0 or more"
            )
        units = [(np.array(axis) / math.hypot(*axis), order) for axis, order in symmetries]
        free = [axis for axis, order in units if not order]
        steps = [
            poses.moved(poses.IDENTITY, np.r_[0, 0, 0, axis * 2 * np.pi / order])
            for axis, order in units
            if order
        ]
        found = [poses.IDENTITY]
        for pose in found:  # The list grows until it is closed.
            for new in (poses.compose(pose, step) for step in steps):
                if max(abs(new @ known) for known in found) < 1 - 1e-6:
                    found.append(new)
            if len(found) > MAX_ROTATIONS or len(free) > 1:
                raise SettingsError(
                    f"the symmetries make more than {MAX_ROTATIONS} turns or spin about two axes; "
                    "check the axes, and free a ball's rotations in the tolerance instead"
                )
        self.symmetry_rotations = np.array(found)
        """(k, 7) poses of the object that look as it does."""
        self.free_axis: Floats = free[0] if free else np.zeros(3)
        """The unit axis about which any rotation looks the same, or zeros."""
        self.is_trivial = len(found) == 1 and not free

    def nearest(self, values: Floats, to: Floats) -> Floats:
        """Return the (n, 7) poses, each as its equivalent that is nearest to `to`."""
        if self.is_trivial:
            return values
        return poses.by_row(
            partial(_nearest, self.symmetry_rotations, self.free_axis), (7,), values, to
        )

    def free_covariance(self, values: Floats) -> Floats:
        """Return the (n, 6, 6) covariance that leaves the free axis of these poses open."""
        axis = poses.axes(values)[..., 3:] @ self.free_axis
        return FREE_VARIANCE * axis[:, None] * axis[..., None]

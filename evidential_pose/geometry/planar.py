"""Estimates that cover only some axes, as a ground robot's x, y and yaw."""

from collections.abc import Sequence

import numpy as np

from evidential_pose.arrays import Bools, Floats
from evidential_pose.geometry import poses

EVERY_AXIS, PLANE = (0, 1, 2, 3, 4, 5), (0, 1, 5)
UNMEASURED = 1e6
"""The variance that is published for an axis of which nothing is known."""
UNKNOWN = 1e3
"""A message's variance from which it says only that."""
FLAT = 1e-6
"""Metres, and parts of a quaternion. A planar estimator writes constants; this is rounding."""


def is_planar(values: Floats) -> bool:
    """Say whether (n, 7) poses vary in x, y and yaw alone. Rows that are no pose do not count."""
    rows = values[poses.is_pose(values)]
    if not len(rows) or np.ptp(rows[:, :2], axis=0).min() < FLAT:
        return False
    return bool(np.ptp(rows[:, 2]) < FLAT and np.abs(rows[:, 3:5]).max() < FLAT)


def flattened(values: Floats, height: float) -> Floats:
    """Return the nearest upright poses at this height."""
    flat = values * [1, 1, 0, 0, 0, 1, 1] + [0, 0, height, 0, 0, 0, 0]
    flat[:, 6] += ~flat[:, 5:].any(1)
    flat[:, 5:] /= np.linalg.norm(flat[:, 5:], axis=1, keepdims=True)
    return np.asarray(flat)


def mask_of(axes: Sequence[int]) -> Bools:
    """Return which of the six axes these are."""
    return np.isin(EVERY_AXIS, axes)


def supplied(covariances: Floats) -> Bools:
    """Say which axes of (n, 36) covariances hold a variance. Zero means `not supplied`."""
    variances = covariances.reshape(-1, 36)[:, ::7]
    return np.asarray((variances > 0) & (variances < UNKNOWN))


def only_on(axes: Sequence[int], covariances: Floats) -> Floats:
    """Return (..., 6, 6) covariances with no error on the other axes, but positive definite."""
    kept = mask_of(axes)
    return np.where(np.outer(kept, kept), covariances, np.diag(~kept * FLAT**2))

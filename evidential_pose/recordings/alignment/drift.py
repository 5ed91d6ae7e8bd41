"""Tell drift, which grows without bound, from noise."""

import numpy as np
from scipy.ndimage import median_filter

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.model.manifest import DRIFT_MEMORY

SMOOTH = 15.0
"""A drifting error is at least this many times its change from frame to frame."""
GROWTH = 2.0
"""And it changes this much more over a quarter of the run than over a fortieth."""
TRAVEL, WRONG_RANGE = 0.5, 0.1
"""An object that a camera sees, or that stays within these metres, is found anew in each frame.
Its error may still vary slowly, by this share of its range."""


def slow_error(estimate: Floats) -> float:
    """Return the metres by which the error of (n, 7) poses may change with the view alone."""
    is_bounded = np.ptp(estimate[:, :3], axis=0).max() < TRAVEL or poses.is_seen_by_camera(estimate)
    return WRONG_RANGE * float(np.median(np.linalg.norm(estimate[:, :3], axis=1))) * is_bounded


def drift_size(reference: Floats, estimate: Floats) -> float:
    """Return the metres that the position error wanders in a quarter of the run, if it drifts."""
    errors = reference[:, :3] - estimate[:, :3]
    if len(errors) < 200:
        return 0.0
    step, near, far = (
        float(np.median(np.linalg.norm(errors[lag:] - errors[:-lag], axis=1)))
        for lag in (1, len(errors) // 40, len(errors) // 4)
    )
    return far if far > max(SMOOTH * step, GROWTH * near, slow_error(estimate), 1e-3) else 0.0


def without_drift(reference: Floats, estimate: Floats, period: float) -> Floats:
    """Return the reference less the running median of the error."""
    errors, size = poses.error(reference, estimate), 2 * round(DRIFT_MEMORY / period / 2) + 1
    slow = np.column_stack([median_filter(column, size, mode="nearest") for column in errors.T])
    return poses.moved(estimate, errors - slow)

"""What a model says of one frame, before any tolerance is applied."""

import math

import numpy as np

from evidential_pose.arrays import Floats, Record
from evidential_pose.geometry.ellipsoids import cholesky, congruent
from evidential_pose.geometry.rotations import conjugate, pose_in, rotate, vector_at, write_matrix
from evidential_pose.geometry.symmetry import FREE_VARIANCE
from evidential_pose.kernels import kernel

PREDICTION = np.dtype(
    [
        ("pose", "f8", 7),
        ("covariance", "f8", (6, 6)),  # This and its two terms are along the parent's axes.
        ("aleatoric", "f8", (6, 6)),
        ("epistemic", "f8", (6, 6)),
        ("in_body", "f8", (6, 6)),  # The total along the object's axes, as are the next three.
        ("moved", "f8", 6),  # How far the object went, if its track starts anew here.
        # The cross-check leaves of these two only what is out of the ordinary.
        ("departure", "f8", 6),  # From the input to the pose, less the bias.
        ("leap", "f8", 6),  # From where the input was heading to where it is.
        ("measured", "f8", 7),  # The input less its bias; the pose itself where there is no input.
        ("slip", "f8", 2),  # Metres and radians by which the camera's pose jumped, if it did.
        ("faults", "f8", 3),  # Metres of error, put down to its mount, focal length or stamps.
        ("fusion_terms", "f8", (2, 6, 6)),  # Aleatoric and epistemic, for `measured` in a filter.
        ("twist", "f8", 6),  # For odometry: the mean velocity over so many `seconds`.
        ("twist_covariance", "f8", (6, 6)),
        ("seconds", "f8"),
        ("novelty", "f8"),
        ("out_of_range", "f8"),  # The object's distance, if that is far from all of training's.
        ("restarted", "?"),  # The input has landed at the identity, as in a new map.
        ("coasting", "?"),  # It has none of the noise that it always had.
        ("in_step", "?"),  # A robot's pose is one ordinary step from the last, however late.
        ("fusible", "?"),
        ("usable", "?"),
    ],
    align=True,
)


@kernel
def is_usable(one: Record, factor: Floats) -> bool:
    """Say whether a prediction is finite, with positive definite covariances."""
    return (
        math.isfinite(one.pose.sum() + one.departure.sum() + one.novelty)
        and cholesky(one.covariance, factor)
        and cholesky(one.aleatoric, factor)
        and cholesky(one.epistemic, factor)
        and cholesky(one.in_body, factor)
    )


@kernel
def _sum_terms(one: Record) -> None:
    for i in range(6):
        for j in range(6):
            one.covariance[i, j] = one.aleatoric[i, j] + one.epistemic[i, j]


@kernel
def add_free_variance(one: Record, free_axis: Floats, times: float) -> None:
    """Leave the turn about a continuous axis of symmetry open; with -1, take that back."""
    free = rotate(pose_in(one.pose)[1], vector_at(free_axis, 0))
    for i in range(3):
        for j in range(i + 1):
            value = one.aleatoric[3 + i, 3 + j] + times * FREE_VARIANCE * free[i] * free[j]
            one.aleatoric[3 + i, 3 + j] = one.aleatoric[3 + j, 3 + i] = value
    _sum_terms(one)


@kernel
def finish(one: Record, free_axis: Floats, into_body: Floats) -> None:
    """Fill in the totals from the pose and the two terms. The last argument is 6x6 scratch."""
    into_body[:] = 0.0
    for start in (0, 3):
        block = into_body[start : start + 3, start : start + 3]
        write_matrix(conjugate(pose_in(one.pose)[1]), block)
    _sum_terms(one)
    congruent(into_body, one.covariance, one.in_body)
    add_free_variance(one, free_axis, 1.0)

"""What a model says of one frame, before any tolerance is applied."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry.ellipsoids import cholesky, congruent
from evidential_pose.geometry.planar import UNMEASURED, mask_of
from evidential_pose.geometry.rotations import conjugate, pose_in, rotate, vector_at, write_axes
from evidential_pose.geometry.symmetry import FREE_VARIANCE
from evidential_pose.kernels import kernel
from evidential_pose.records import Floats2, Floats3, Floats6, Floats7, Matrix6, Records, zeros

JUMP, RETURN, LAG, WANDER, FROZEN = RIVALS = tuple(range(5))
"""Hypotheses that put the object elsewhere. They matter as far as the tolerance says."""
MOUNT, SCALE, CLOCK, CAMERA_JUMP, NEW_MAP, OUT_OF_RANGE, BEHIND = range(1, 8)
"""Faults that matter at any tolerance."""
CONTRADICTED, NOT_SHOWN, *ASIDE = range(8, 17)
"""What the depth finds. `ASIDE` has a code for each choice among three causes, by its bits."""
NO_STEP, TOO_SOON, RESET, STOPPED, DIVERGED = range(17, 22)
"""Why a step of odometry is no motion of the robot's."""


class Published:
    """What a user may read of a prediction. What it lacks is NaN."""

    pose: Floats7
    covariance: Matrix6  # This and its two terms are along the parent's axes.
    aleatoric: Matrix6
    epistemic: Matrix6
    camera: Floats7
    fixed_pose: Floats7
    fixed_terms: Annotated[Floats, 2, 6, 6]
    fusion_pose: Floats7
    fusion_terms: Annotated[Floats, 2, 6, 6]
    twist: Floats6  # For odometry: the mean velocity over so many `seconds`.
    twist_covariance: Matrix6
    seconds: float
    depth_shares: Floats3  # Of the part's near side: supported, hidden and seen through.


class Prediction(Published):
    """And what the later stages need."""

    in_body: Matrix6  # The total along the object's axes, for the risk.
    measured: Floats7  # The input less its bias; the pose itself where there is no input.
    novelty: float
    weights: Annotated[Floats, len(RIVALS)]  # The probability of each rival.
    offsets: Annotated[Floats, len(RIVALS), 6]  # The step to it, along the object's axes.
    fault: int
    fault_size: float  # In metres.
    speeds: Floats2  # Metres and radians in a second.
    stride: Floats2  # And from one pose of a robot to the next.
    age: float  # Seconds since the track began, and its poses.
    count: int
    in_step: bool  # A robot's pose is one ordinary step from the last, however late.
    is_usable: bool
    is_confirmed: bool  # The depth shows the part here, and has refined the pose.
    is_contradicted: bool


_BLANK = zeros(Prediction)
for _name in Published.__annotations__:
    _BLANK[_name] = np.nan
_BLANK_BYTES = bytearray(np.asarray(_BLANK).tobytes())


def blank_predictions(count: int) -> Records[Prediction]:
    """Return predictions of nothing, to be filled in."""
    return np.frombuffer(_BLANK_BYTES * count, _BLANK.dtype)  # type: ignore[return-value]


NO_PREDICTIONS = blank_predictions(0)


def mark_unmeasured(predictions: Records[Prediction], axes: Sequence[int]) -> None:
    """Give all other axes the variance that says so. The risk, from `in_body`, leaves them out."""
    if len(axes) < 6:
        unmeasured = np.diag(UNMEASURED * ~mask_of(axes))
        for name in ("covariance", "aleatoric", "twist_covariance"):
            predictions[name] += unmeasured
        for name in ("fixed_terms", "fusion_terms"):
            predictions[name][:, 0] += unmeasured


@kernel
def is_usable(one: Prediction, factor: Floats) -> bool:
    """Say whether a prediction is finite, with positive definite terms."""
    return (
        math.isfinite(one.pose.sum() + one.measured.sum() + one.novelty)
        and cholesky(one.aleatoric, factor)
        and cholesky(one.epistemic, factor)
    )


@kernel
def sum_terms(one: Prediction) -> None:
    """Fill in the total, and make all three exactly symmetric."""
    for i in range(6):
        for j in range(i + 1):
            one.aleatoric[j, i], one.epistemic[j, i] = one.aleatoric[i, j], one.epistemic[i, j]
            one.covariance[i, j] = one.covariance[j, i] = one.aleatoric[i, j] + one.epistemic[i, j]


@kernel
def write_totals(one: Prediction, free_axis: Floats, axes: Floats) -> None:
    """Fill in the total in the body. Then leave a continuous symmetry's rotation open."""
    rotation = pose_in(one.pose)[1]
    write_axes(conjugate(rotation), axes)
    sum_terms(one)
    congruent(axes, one.covariance, one.in_body)
    free = rotate(rotation, vector_at(free_axis, 0))
    for i in range(3):
        for j in range(3):
            one.aleatoric[3 + i, 3 + j] += FREE_VARIANCE * (free[i] * free[j])
    sum_terms(one)

"""What a model says of one frame, before any tolerance is applied."""

import math

import numpy as np

from evidential_pose.arrays import Bools, Records
from evidential_pose.geometry.ellipsoids import cholesky
from evidential_pose.kernels import kernel

PREDICTION = np.dtype(
    [
        ("pose", "f8", 7),
        ("covariance", "f8", (6, 6)),  # This and its two terms are along the parent's axes.
        ("aleatoric", "f8", (6, 6)),
        ("epistemic", "f8", (6, 6)),
        ("in_body", "f8", (6, 6)),  # The total along the object's axes, as are the next two.
        ("departure", "f8", 6),  # From the input to the pose, less what is usual.
        ("moved", "f8", 6),  # How far the object went, if its track starts anew here.
        ("surprise", "f8"),  # The departure over the largest that was ordinary in training.
        ("slip", "f8", 2),  # Metres and radians by which the camera's pose jumped, if it did.
        ("novelty", "f8"),
    ]
)


@kernel
def are_usable(predictions: Records) -> Bools:
    """Say which predictions are finite, with positive definite covariances."""
    usable, factor = np.empty(len(predictions), np.bool_), np.empty((6, 6))
    for row in range(len(predictions)):
        one = predictions[row]
        usable[row] = (
            math.isfinite(one.pose.sum() + one.departure.sum() + one.novelty)
            and cholesky(one.covariance, factor)
            and cholesky(one.aleatoric, factor)
            and cholesky(one.epistemic, factor)
            and cholesky(one.in_body, factor)
        )
    return usable

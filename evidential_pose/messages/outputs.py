"""The topics that carry an estimate."""

import numpy as np

from evidential_pose.estimates import Estimate
from evidential_pose.messages import cdr

_PLANAR = np.outer([1, 1, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1]) + np.eye(6) > 0
OUTPUT_TYPES = {
    "takeover": cdr.BOOL,
    "risk": cdr.FLOAT32,
    "pose": cdr.POSE_WITH_COVARIANCE,
    "pose_aleatoric": cdr.POSE_WITH_COVARIANCE,
    "pose_epistemic": cdr.POSE_WITH_COVARIANCE,
}
"""In order of publication: a doubtful pose never goes out ahead of its flag."""


def serialise(estimate: Estimate) -> list[bytes]:
    """Return the messages in the order of OUTPUT_TYPES; a refused input has only the first two."""
    messages = [cdr.boolean(estimate.takeover), cdr.float32(estimate.risk)]
    if estimate.pose is not None:
        start = cdr.header(estimate.stamp_ns, estimate.frame_id) + estimate.pose.tobytes()
        for matrix in (estimate.covariance, estimate.aleatoric, estimate.epistemic):
            assert matrix is not None
            messages.append(start + matrix.tobytes())
    return messages


def serialise_planar(estimate: Estimate) -> bytes:
    """Return the pose with the cross terms of z, roll and pitch at zero.

    A planar filter pins those three with a tiny variance and keeps their cross terms, which
    leaves it a matrix that is not positive definite.
    """
    assert estimate.pose is not None and estimate.covariance is not None
    matrix = np.where(_PLANAR, estimate.covariance, 0)
    return cdr.header(estimate.stamp_ns, estimate.frame_id) + cdr.doubles(
        np.append(estimate.pose, matrix)
    )

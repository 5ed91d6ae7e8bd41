"""The topics that carry an estimate."""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.messages import cdr
from evidential_pose.runtime.estimates import Estimate

_PLANAR = np.outer([1, 1, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1]) + np.eye(6) > 0
OUTPUT_TYPES = {
    "takeover": cdr.BOOL,
    "risk": cdr.FLOAT32,
    "pose": cdr.POSE_WITH_COVARIANCE,
    "pose_aleatoric": cdr.POSE_WITH_COVARIANCE,
    "pose_epistemic": cdr.POSE_WITH_COVARIANCE,
    "pose_fixed": cdr.POSE_WITH_COVARIANCE,
}


def serialise(estimate: Estimate) -> dict[str, bytes]:
    """Return the messages by topic, in order: a doubtful pose never goes out ahead of its flag."""
    messages = {"takeover": cdr.boolean(estimate.takeover), "risk": cdr.float32(estimate.risk)}
    if estimate.pose is not None:
        start = _start(estimate)
        messages["pose"] = start + _bytes(estimate.covariance)
        messages["pose_aleatoric"] = start + _bytes(estimate.aleatoric)
        messages["pose_epistemic"] = start + _bytes(estimate.epistemic)
    if estimate.camera is not None:
        fixed = estimate.in_stream("fixed")
        messages["pose_fixed"] = _start(fixed) + _bytes(fixed.covariance)
    return messages


def _start(estimate: Estimate) -> bytes:
    return cdr.header(estimate.stamp_ns, estimate.frame_id) + _bytes(estimate.pose)


def _bytes(values: Floats | None) -> bytes:
    assert values is not None
    return values.tobytes()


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

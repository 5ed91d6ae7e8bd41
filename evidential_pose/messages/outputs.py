"""The topics that carry an estimate."""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry.planar import PLANE, mask_of
from evidential_pose.messages import cdr
from evidential_pose.runtime.estimates import Estimate

_PLANAR = np.outer(mask_of(PLANE), mask_of(PLANE)) | np.eye(6, dtype=bool)
OUTPUT_TYPES = {
    "takeover": cdr.BOOL,
    "risk": cdr.FLOAT32,
    "pose": cdr.POSE_WITH_COVARIANCE,
    "pose_aleatoric": cdr.POSE_WITH_COVARIANCE,
    "pose_epistemic": cdr.POSE_WITH_COVARIANCE,
    "pose_fixed": cdr.POSE_WITH_COVARIANCE,
    "pose_fusion": cdr.POSE_WITH_COVARIANCE,
    "twist": cdr.TWIST_WITH_COVARIANCE,
}


def serialise(estimate: Estimate, planar: bool = False) -> dict[str, bytes]:
    """Return the messages by topic, in order: a doubtful pose never goes out ahead of its flag.

    A planar filter pins z, roll and pitch with a tiny variance and keeps their cross terms, which
    leaves it a matrix that is not positive definite. With `planar`, what it fuses has none.
    """
    messages = {"takeover": cdr.boolean(estimate.takeover), "risk": cdr.float32(estimate.risk)}
    if estimate.pose is None:
        return messages

    def to_fuse(covariance: Floats | None) -> bytes:
        assert covariance is not None
        return _bytes(covariance * _PLANAR if planar else covariance)

    header = cdr.header(estimate.stamp_ns, estimate.frame_id)
    start = header + _bytes(estimate.pose)
    messages["pose"] = start + _bytes(estimate.covariance)
    messages["pose_aleatoric"] = start + _bytes(estimate.aleatoric)
    messages["pose_epistemic"] = start + _bytes(estimate.epistemic)
    if planar:
        messages["pose_planar"] = start + to_fuse(estimate.covariance)
    if estimate.camera is not None:
        fixed = estimate.in_stream("fixed")
        start = cdr.header(estimate.stamp_ns, fixed.frame_id) + _bytes(fixed.pose)
        messages["pose_fixed"] = start + _bytes(fixed.covariance)
    if (terms := estimate.fusion_terms) is not None:
        start = header + _bytes(estimate.fusion_pose)
        messages["pose_fusion"] = start + to_fuse(terms[0] + terms[1])
    if estimate.twist_frame_id is not None:
        start = cdr.header(estimate.stamp_ns, estimate.twist_frame_id) + _bytes(estimate.twist)
        messages["twist"] = start + to_fuse(estimate.twist_covariance)
    return messages


def _bytes(values: Floats | None) -> bytes:
    assert values is not None
    return values.tobytes()

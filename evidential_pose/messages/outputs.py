"""The topics that carry an estimate."""

from collections.abc import Container, Iterator

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.estimates import Estimate
from evidential_pose.geometry.planar import PLANE, UNMEASURED, mask_of
from evidential_pose.messages import cdr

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


def safe_to_rotate(covariance: Floats) -> Floats:
    """Give each unmeasured axis the largest measured variance of its block, if there is one.

    A filter rotates the whole 6x6 matrix into its own frame before it drops the axes that it does
    not fuse. The slightest tilt of a sensor would carry their huge variances into the others.
    """
    variances = covariance.diagonal().reshape(2, 3)
    if variances.max() < UNMEASURED:
        return covariance
    largest = np.where(variances < UNMEASURED, variances, 0).max(1, keepdims=True)
    safe = covariance.copy()
    np.fill_diagonal(safe, np.where(largest > 0, np.minimum(variances, largest), variances))
    return safe


def serialise(
    estimate: Estimate, planar: bool = False, wanted: Container[str] = OUTPUT_TYPES
) -> Iterator[tuple[str, bytes]]:
    """Yield the wanted topics' messages in order: a doubtful pose never goes out ahead of its flag.

    A planar filter pins z, roll and pitch with a tiny variance and keeps their cross terms, which
    leaves it a matrix that is not positive definite. With `planar`, what it fuses has none.
    """
    yield "takeover", cdr.boolean(bool(estimate.reason))
    if "risk" in wanted:
        yield "risk", cdr.float32(estimate.risk)
    if estimate.pose is None:
        return

    def to_fuse(covariance: Floats | None) -> bytes:
        assert covariance is not None
        return _bytes(safe_to_rotate(covariance * _PLANAR if planar else covariance))

    header = cdr.header(estimate.stamp_ns, estimate.frame_id)
    start = header + _bytes(estimate.pose)
    if "pose" in wanted:
        yield "pose", start + _bytes(estimate.covariance)
    if "pose_aleatoric" in wanted:
        yield "pose_aleatoric", start + _bytes(estimate.aleatoric)
    if "pose_epistemic" in wanted:
        yield "pose_epistemic", start + _bytes(estimate.epistemic)
    if planar and "pose_planar" in wanted:
        yield "pose_planar", start + to_fuse(estimate.covariance)
    if (terms := estimate.fixed_terms) is not None and "pose_fixed" in wanted:
        start = cdr.header(estimate.stamp_ns, estimate.fixed_frame_id) + _bytes(estimate.fixed_pose)
        yield "pose_fixed", start + _bytes(terms[0] + terms[1])
    if (terms := estimate.fusion_terms) is not None and "pose_fusion" in wanted:
        yield "pose_fusion", header + _bytes(estimate.fusion_pose) + to_fuse(terms[0] + terms[1])
    if estimate.twist_frame_id is not None and "twist" in wanted:
        start = cdr.header(estimate.stamp_ns, estimate.twist_frame_id) + _bytes(estimate.twist)
        yield "twist", start + to_fuse(estimate.twist_covariance)


def _bytes(values: Floats | None) -> bytes:
    assert values is not None
    return values.tobytes()

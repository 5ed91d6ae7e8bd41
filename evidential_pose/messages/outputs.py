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
    own, fixed = estimate.frame_id, estimate.fixed_frame_id
    for topic, frame_id, values, terms in (
        ("pose", own, estimate.pose, estimate.covariance),
        ("pose_aleatoric", own, estimate.pose, estimate.aleatoric),
        ("pose_epistemic", own, estimate.pose, estimate.epistemic),
        ("pose_planar", own, estimate.pose, estimate.covariance if planar else None),
        ("pose_fixed", fixed, estimate.fixed_pose, estimate.fixed_terms),
        ("pose_fusion", own, estimate.fusion_pose, estimate.fusion_terms),
        ("twist", estimate.twist_frame_id or "", estimate.twist, estimate.twist_covariance),
    ):
        if values is not None and terms is not None and topic in wanted:
            matrix = terms[0] + terms[1] if terms.ndim > 2 else terms
            if topic in ("pose_planar", "pose_fusion", "twist"):
                matrix = safe_to_rotate(matrix * _PLANAR if planar else matrix)
            header = cdr.header(estimate.stamp_ns, frame_id)
            yield topic, header + values.tobytes() + matrix.tobytes()

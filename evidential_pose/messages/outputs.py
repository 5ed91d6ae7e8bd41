"""The topics that carry an estimate."""

from evidential_pose.estimates import Estimate
from evidential_pose.messages import cdr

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

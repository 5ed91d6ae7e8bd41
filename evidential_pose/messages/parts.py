"""Numbers from pose messages. Messages from rclpy and from rosbags have the same fields."""

from typing import Any, NamedTuple

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.reasons import NO_REASON, Kind, Reason

LOST_VARIANCE = 9999.0
"""Odometry sources say `lost` with a variance of this size or more."""


class Part(NamedTuple):
    """One message's share of a frame."""

    stamp_ns: int | None
    values: Any
    frame_id: str = ""
    fault: Reason = NO_REASON
    child_frame_id: str = ""
    covariance: Any = None
    """The message's 36 entries."""
    twist_covariance: Any = None


def stamp_of(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return int(header.stamp.sec * NS_PER_SECOND + header.stamp.nanosec)


def _pose(
    header: Any, p: Any, q: Any, fault: Reason = NO_REASON, child: str = "", covariance: Any = None
) -> Part:
    values = p.x, p.y, p.z, q.x, q.y, q.z, q.w
    return Part(stamp_of(header), values, header.frame_id, fault, child.lstrip("/"), covariance)


def covariant_part(header: Any, pose: Any, child: str = "") -> Part:
    """Decode a PoseWithCovariance."""
    # Planar odometry marks z, roll and pitch with huge variances, so only x and y tell.
    variance = min(pose.covariance[0], pose.covariance[7])
    fault = (
        NO_REASON
        if variance < LOST_VARIANCE
        else Reason(Kind.LOST, f"the input's variance is {variance:g}")
    )
    return _pose(header, pose.pose.position, pose.pose.orientation, fault, child, pose.covariance)


def pose_part(message: Any) -> Part:
    """Decode a PoseStamped."""
    return _pose(message.header, message.pose.position, message.pose.orientation)


def covariant_pose_part(message: Any) -> Part:
    """Decode the pose of a PoseWithCovarianceStamped or an Odometry."""
    if not hasattr(message, "twist"):
        return covariant_part(message.header, message.pose)
    part = covariant_part(message.header, message.pose, message.child_frame_id)
    return part._replace(twist_covariance=message.twist.covariance)


def twist_part(message: Any) -> Part:
    """Decode the velocity and its covariance of an Odometry or a TwistWithCovarianceStamped."""
    v, w = message.twist.twist.linear, message.twist.twist.angular
    values = v.x, v.y, v.z, w.x, w.y, w.z, *message.twist.covariance.tolist()
    return Part(stamp_of(message.header), values)


def pose_and_covariance_part(message: Any) -> Part:
    """Decode the same, followed by its 36 covariance entries."""
    part = covariant_pose_part(message)
    return part._replace(values=(*part.values, *message.pose.covariance.tolist()))


def transform_part(message: Any) -> Part:
    """Decode a TransformStamped."""
    link = message.transform
    return _pose(message.header, link.translation, link.rotation, child=message.child_frame_id)

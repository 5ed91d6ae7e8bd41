"""Read numbers from a message. Messages from rclpy and from rosbags have the same fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

from evidential_pose.arrays import NS_PER_SECOND

LOST_VARIANCE = 9999.0
"""Odometry sources say `lost` with a variance of this size or more."""


class Part(NamedTuple):
    """One message's share of a frame."""

    stamp_ns: int | None
    values: Any
    frame_id: str = ""
    fault: str = ""


Decoder = Callable[[Any], Part]


def _pose(header: Any, p: Any, q: Any, fault: str = "") -> Part:
    stamp_ns = header.stamp.sec * NS_PER_SECOND + header.stamp.nanosec
    return Part(stamp_ns, (p.x, p.y, p.z, q.x, q.y, q.z, q.w), header.frame_id, fault)


def _pose_stamped(message: Any) -> Part:
    return _pose(message.header, message.pose.position, message.pose.orientation)


def _pose_with_covariance(message: Any) -> Part:
    # Planar odometry marks z, roll and pitch with huge variances, so only x and y tell.
    variance = min(message.pose.covariance[0], message.pose.covariance[7])
    fault = "" if variance < LOST_VARIANCE else f"lost: the input's variance is {variance:g}"
    return _pose(message.header, message.pose.pose.position, message.pose.pose.orientation, fault)


def _transform_stamped(message: Any) -> Part:
    return _pose(message.header, message.transform.translation, message.transform.rotation)


def _multi_array(message: Any) -> Part:
    return Part(None, message.data.tolist()[message.layout.data_offset :])


DECODERS: dict[str, dict[str, Decoder]] = {
    "pose": {
        "geometry_msgs/msg/PoseStamped": _pose_stamped,
        "geometry_msgs/msg/PoseWithCovarianceStamped": _pose_with_covariance,
        "nav_msgs/msg/Odometry": _pose_with_covariance,
        "geometry_msgs/msg/TransformStamped": _transform_stamped,
    },
    "features": {
        "std_msgs/msg/Float32MultiArray": _multi_array,
        "std_msgs/msg/Float64MultiArray": _multi_array,
    },
}
"""By role, then by message type."""

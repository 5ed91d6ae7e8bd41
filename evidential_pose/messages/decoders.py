"""Read numbers from a message. Messages from rclpy and from rosbags have the same fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.inputs.images import decode

LOST_VARIANCE = 9999.0
"""Odometry sources say `lost` with a variance of this size or more."""
ENCODINGS: dict[str, tuple[str, int, int | slice]] = {
    "mono8": ("u1", 1, 0),
    "rgb8": ("u1", 3, slice(3)),
    "bgr8": ("u1", 3, slice(2, None, -1)),
    "rgba8": ("u1", 4, slice(3)),
    "bgra8": ("u1", 4, slice(2, None, -1)),
    "16UC1": ("u2", 1, 0),
    "32FC1": ("f4", 1, 0),
}
"""The number type, the channels in a pixel, and the ones to keep."""
DEPTH_HEADER = 12
"""Bytes that compressed_depth_image_transport puts before its PNG."""


class Part(NamedTuple):
    """One message's share of a frame."""

    stamp_ns: int | None
    values: Any
    frame_id: str = ""
    fault: str = ""


Decoder = Callable[[Any], Part]


def _stamp(header: Any) -> int:
    return int(header.stamp.sec * NS_PER_SECOND + header.stamp.nanosec)


def _pose(header: Any, p: Any, q: Any, fault: str = "") -> Part:
    return Part(_stamp(header), (p.x, p.y, p.z, q.x, q.y, q.z, q.w), header.frame_id, fault)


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


def _image(message: Any) -> Part:
    stamp_ns, frame_id = _stamp(message.header), message.header.frame_id
    if message.encoding not in ENCODINGS:
        fault = f"invalid: the image encoding is {message.encoding!r}, not {', '.join(ENCODINGS)}"
        return Part(stamp_ns, None, frame_id, fault)
    code, channels, order = ENCODINGS[message.encoding]
    kind, data = (
        np.dtype((">" if message.is_bigendian else "<") + code),
        np.frombuffer(message.data, np.uint8),
    )
    used = message.width * channels * kind.itemsize
    if not 0 < used <= message.step or not 0 < message.height * message.step <= len(data):
        return Part(stamp_ns, None, frame_id, "invalid: the image's data does not fit its size")
    rows = data[: message.height * message.step].reshape(message.height, message.step)[:, :used]
    pixels = np.ascontiguousarray(rows).view(kind).reshape(message.height, message.width, channels)
    return Part(stamp_ns, pixels[..., order].astype(code, copy=False), frame_id)


def _compressed_image(message: Any) -> Part:
    stamp_ns, frame_id, data = _stamp(message.header), message.header.frame_id, bytes(message.data)
    if message.format.startswith("16UC1; compressedDepth"):
        data = data[DEPTH_HEADER:]
    try:
        return Part(stamp_ns, decode(data), frame_id)
    except OSError:
        return Part(
            stamp_ns, None, frame_id, f"invalid: cannot decode the {message.format!r} image"
        )


DECODERS: dict[str, dict[str, Decoder]] = {
    "pose": {
        "geometry_msgs/msg/PoseStamped": _pose_stamped,
        "geometry_msgs/msg/PoseWithCovarianceStamped": _pose_with_covariance,
        "nav_msgs/msg/Odometry": _pose_with_covariance,
        "geometry_msgs/msg/TransformStamped": _transform_stamped,
    },
    "image": {
        "sensor_msgs/msg/Image": _image,
        "sensor_msgs/msg/CompressedImage": _compressed_image,
    },
    "features": {
        "std_msgs/msg/Float32MultiArray": _multi_array,
        "std_msgs/msg/Float64MultiArray": _multi_array,
    },
}
"""By role, then by message type."""

"""Numbers from pose messages. Messages from rclpy and from rosbags have the same fields."""

import struct
from collections.abc import Sequence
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
    quality: Sequence[float] = ()
    """What a detector says of its detection."""


def stamp_of(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return int(header.stamp.sec * NS_PER_SECOND + header.stamp.nanosec)


def pose_part(message: Any, header: Any = None) -> Part:
    """Decode any message that wraps a Pose or a Transform, under its own header or this one."""
    header, inner = header or message.header, message
    covariance, fault = None, NO_REASON
    while hasattr(inner, "pose"):
        covariance, inner = getattr(inner, "covariance", None), inner.pose
    inner = getattr(inner, "transform", inner)
    is_pose = hasattr(inner, "position")
    p, q = (inner.position, inner.orientation) if is_pose else (inner.translation, inner.rotation)
    # Planar odometry marks z, roll and pitch with huge variances, so only x and y tell.
    if covariance is not None and not (least := min(covariance[0], covariance[7])) < LOST_VARIANCE:
        fault = Reason(Kind.LOST, f"the input's variance is {least:g}")
    return Part(
        stamp_of(header),
        (p.x, p.y, p.z, q.x, q.y, q.z, q.w),
        header.frame_id,
        fault,
        getattr(message, "child_frame_id", "").lstrip("/"),
        covariance,
        message.twist.covariance if hasattr(message, "twist") else None,
    )


def raw_pose_parts(data: bytes) -> list[Part]:
    """Decode a serialised PoseStamped in one step, as a long bag needs."""
    order, alignment = "><"[data[1] % 2], 8 if data[1] < 2 else 4  # CDR 1 or 2.
    sec, nanosec, size = struct.unpack_from(f"{order}iII", data, 4)
    values = struct.unpack_from(f"{order}7d", data, 16 + size + -(12 + size) % alignment)
    return [Part(sec * NS_PER_SECOND + nanosec, values, data[16 : 15 + size].decode())]


def twist_part(message: Any) -> Part:
    """Decode the velocity and its covariance of an Odometry or a TwistWithCovarianceStamped."""
    v, w = message.twist.twist.linear, message.twist.twist.angular
    values = v.x, v.y, v.z, w.x, w.y, w.z, *message.twist.covariance.tolist()
    return Part(stamp_of(message.header), values)


def pose_and_covariance_part(message: Any) -> Part:
    """Decode the same, followed by its 36 covariance entries."""
    part = pose_part(message)
    return part._replace(values=(*part.values, *message.pose.covariance.tolist()))

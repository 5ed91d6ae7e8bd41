"""Numbers from pose messages. Messages from rclpy and from rosbags have the same fields."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.runtime.reasons import NO_REASON, Kind, Reason

LOST_VARIANCE = 9999.0
"""Odometry sources say `lost` with a variance of this size or more."""


class Part(NamedTuple):
    """One message's share of a frame."""

    stamp_ns: int | None
    values: Any
    frame_id: str = ""
    fault: Reason = NO_REASON


def stamp_of(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return int(header.stamp.sec * NS_PER_SECOND + header.stamp.nanosec)


def _pose(header: Any, p: Any, q: Any, fault: Reason = NO_REASON) -> Part:
    return Part(stamp_of(header), (p.x, p.y, p.z, q.x, q.y, q.z, q.w), header.frame_id, fault)


def _covariant_pose(header: Any, pose: Any) -> Part:
    # Planar odometry marks z, roll and pitch with huge variances, so only x and y tell.
    variance = min(pose.covariance[0], pose.covariance[7])
    fault = (
        NO_REASON
        if variance < LOST_VARIANCE
        else Reason(Kind.LOST, f"the input's variance is {variance:g}")
    )
    return _pose(header, pose.pose.position, pose.pose.orientation, fault)


def pose_part(message: Any) -> Part:
    """Decode a PoseStamped."""
    return _pose(message.header, message.pose.position, message.pose.orientation)


def covariant_pose_part(message: Any) -> Part:
    """Decode the pose of a PoseWithCovarianceStamped or an Odometry."""
    return _covariant_pose(message.header, message.pose)


def pose_and_covariance_part(message: Any) -> Part:
    """Decode the same, followed by its 36 covariance entries."""
    part = covariant_pose_part(message)
    return part._replace(values=(*part.values, *message.pose.covariance.tolist()))


def transform_part(message: Any) -> Part:
    """Decode a TransformStamped."""
    return _pose(message.header, message.transform.translation, message.transform.rotation)


def detection_part(target: str, message: Any) -> Part:
    """Decode the best detection with this class or id; with no target there must be one class."""
    found, classes = [], set()
    for detection in message.detections:
        for result in detection.results:
            hypothesis = getattr(result, "hypothesis", result)  # Before Galactic it was flat.
            name = str(hypothesis.class_id if hypothesis is not result else result.id)
            if target in ("", name, getattr(detection, "id", "")):
                found.append((hypothesis.score, result.pose))
                classes.add(name)
    header = message.header
    if not header.frame_id and message.detections:
        header = SimpleNamespace(stamp=header.stamp, frame_id=message.detections[0].header.frame_id)
    if found and (target or len(classes) == 1):
        return _covariant_pose(header, max(found, key=lambda pair: pair[0])[1])
    fault = Reason(Kind.LOST, f"no detection of {target or 'anything'}")
    if found:
        fault = Reason(Kind.INVALID, f"choose a target among {', '.join(sorted(classes))}")
    return Part(stamp_of(header), (0.0,) * 7, header.frame_id, fault)

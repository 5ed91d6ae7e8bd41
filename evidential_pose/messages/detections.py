"""Follow objects through arrays of detections, among others that look alike."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.frames import pose_fault
from evidential_pose.messages.matching import Matcher, in_fixed_frame
from evidential_pose.messages.parts import Part, pose_part, stamp_of
from evidential_pose.reasons import Kind, Reason

DETECTIONS, POSE_ARRAY = "vision_msgs/msg/Detection3DArray", "geometry_msgs/msg/PoseArray"
NO_POSE = (0.0,) * 7
WEAK = 0.5
"""A detection with under this share of the score of the last that is wanted is taken for false."""


class Layout(NamedTuple):
    """Where an array's fields are, as paths that lead through its lists."""

    pose: str
    """Empty where the poses go to /tf."""
    label: str = ""
    quality: tuple[str, ...] = ()


_HYPOTHESES = Layout("detections.results", "detections.results", ("score",))
_APRILTAGS = Layout("detections.pose", "detections.id")
LAYOUTS = {
    POSE_ARRAY: Layout("poses"),
    DETECTIONS: _HYPOTHESES,
    "vision_msgs/msg/Detection2DArray": _HYPOTHESES,
    "apriltag_ros/msg/AprilTagDetectionArray": _APRILTAGS,
    "isaac_ros_apriltag_interfaces/msg/AprilTagDetectionArray": _APRILTAGS,
    "apriltag_msgs/msg/AprilTagDetectionArray": Layout(
        "", "detections.id", ("hamming", "decision_margin")
    ),
    "fiducial_msgs/msg/FiducialTransformArray": Layout(
        "transforms.transform",
        "transforms.fiducial_id",
        ("image_error", "object_error", "fiducial_area"),
    ),
    "aruco_msgs/msg/MarkerArray": Layout("markers.pose", "markers.id", ("confidence",)),
    "aruco_opencv_msgs/msg/ArucoDetection": Layout("markers.pose", "markers.marker_id"),
    "ros2_aruco_interfaces/msg/ArucoMarkers": Layout("poses", "marker_ids"),
}
"""By message type. The fields of quality stand beside the label."""
ARRAYS = tuple(kind for kind, layout in LAYOUTS.items() if layout.pose)


class Found(NamedTuple):
    """One detection."""

    score: float
    label: str
    id: str
    part: Part

    @property
    def is_sound(self) -> bool:
        """Whether it has a pose."""
        return not (self.part.fault or pose_fault(self.part.values))


class Array(NamedTuple):
    """One message."""

    nothing: Part
    """Its stamp and frame, with no pose."""
    found: Sequence[Found]
    """Best first."""


def class_of(target: str) -> str:
    """Return a name without the number after it."""
    return re.sub(r"_\d+$", "", target)


def _column(message: Any, path: str) -> list[Any]:
    items, _, field = path.partition(".")
    return [getattr(item, field) if field else item for item in getattr(message, items)]


def _header(message: Any) -> Any:
    """Some detectors name the frame only in each detection."""
    header, items = message.header, getattr(message, "detections", ())
    if header.frame_id or not items or not hasattr(items[0], "header"):
        return header
    return SimpleNamespace(stamp=header.stamp, frame_id=items[0].header.frame_id)


def _box(header: Any, detection: Any) -> Part:
    if hasattr(centre := detection.bbox.center, "orientation"):
        return pose_part(centre, header)
    return Part(stamp_of(header), NO_POSE, header.frame_id)


def _hypotheses(header: Any, message: Any) -> Iterator[Found]:
    """In vision_msgs a detection has several, or none, and some fill in only a box."""
    for detection in message.detections:
        name = getattr(detection, "id", "")
        if not detection.results:
            yield Found(0.0, "", name, _box(header, detection)._replace(quality=(0.0,)))
        for result in detection.results:
            hypothesis = getattr(result, "hypothesis", result)  # Before Galactic it was flat.
            label = str(hypothesis.class_id if hypothesis is not result else result.id)
            part = pose_part(result.pose, header)._replace(quality=(hypothesis.score,))
            if not any(part.values[:6]):
                part = part._replace(values=_box(header, detection).values)
            yield Found(hypothesis.score, label, name, part)


def detections_in(message: Any, layout: Layout) -> Iterator[Found]:
    """Decode an array. A bundle of tags has their ids, joined by +, as its label."""
    header = _header(message)
    if layout is _HYPOTHESES:
        yield from _hypotheses(header, message)
        return
    items, _, _ = layout.label.partition(".")
    labels = _column(message, layout.label) if layout.label else repeat("")
    poses = _column(message, layout.pose) if layout.pose else repeat(None)
    quality = (_column(message, f"{items}.{field}") for field in layout.quality)
    for label, pose, *numbers in zip(labels, poses, *quality, strict=False):
        part = pose_part(pose, header) if pose else Part(stamp_of(header), NO_POSE)
        name = "+".join(map(str, np.ravel(label)))
        yield Found(0.0, name, "", part._replace(quality=tuple(map(float, numbers))))


class ArrayFollower:
    """Gives a part for each target: an id, a class, or a class with `_` and a number after it.

    Targets of one class start with its best detections, and then keep to those by position. An
    empty target takes the only class, and any target takes what has neither class nor id.
    """

    def __init__(self, targets: Sequence[str], message_type: str) -> None:
        self._targets, self._layout = targets, LAYOUTS[message_type]
        self._matchers: dict[tuple[int, ...], Matcher] = {}
        self._classes = list(map(class_of, targets))

    def reset(self, slot: int) -> None:
        """Let a target start anew."""
        for slots, matcher in self._matchers.items():
            if slot in slots:
                matcher.forget(slots.index(slot))

    def __call__(self, message: Any) -> Sequence[Part]:
        return self.follow(self.read(message))

    def read(self, message: Any) -> Array:
        """Decode a message."""
        header, quality = _header(message), (0.0,) * len(self._layout.quality)
        found = sorted(detections_in(message, self._layout), key=lambda one: -one.score)
        return Array(Part(stamp_of(header), NO_POSE, header.frame_id, quality=quality), found)

    def candidates(self, array: Array) -> list[Found]:
        """Return every sound detection that a target may take."""
        return [one for pool in self._pools(array.found).values() for one in pool if one.is_sound]

    def follow(self, array: Array, camera: Sequence[float] | None = None) -> Sequence[Part]:
        """Return each target's part. Given the camera's pose, match in the fixed frame."""
        nothing, found = array
        if "" in self._targets and len(labels := {one.label for one in found}) > 1:
            fault = Reason(Kind.INVALID, f"choose a target among {', '.join(sorted(labels))}")
            return [nothing._replace(fault=fault)] * len(self._targets)
        parts = [
            nothing._replace(fault=Reason(Kind.LOST, f"no detection of {target or 'anything'}"))
            for target in self._targets
        ]
        unsure = nothing._replace(fault=Reason(Kind.LOST, "it cannot be told from a look-alike"))
        for slots, pool in self._pools(found).items():
            sound = [one for one in pool if one.is_sound]
            if not sound:
                parts[slots[0]] = pool[0].part
                continue
            least = sound[: len(slots)][-1].score
            sound = [one for one in sound if not one.score < min(least, WEAK * least)]
            if slots not in self._matchers:
                self._matchers[slots] = Matcher(len(slots))
            positions = in_fixed_frame([one.part.values for one in sound], camera)
            chosen = self._matchers[slots].match(nothing.stamp_ns or 0, positions)
            for slot, index in zip(slots, chosen, strict=True):
                if index is not None:
                    parts[slot] = sound[index].part
                elif len(sound) >= len(slots):
                    parts[slot] = unsure
        return parts

    def _pools(self, found: Sequence[Found]) -> dict[tuple[int, ...], list[Found]]:
        """Group the detections by the targets that may take them."""
        pools, targets = defaultdict(list), list(enumerate(self._targets))
        ids = {one.id for one in found} - {""}
        by_label = {
            label: tuple(
                slot
                for slot, target in targets
                if target not in ids
                and (not label or not target or label in (target, self._classes[slot]))
            )
            for label in {one.label for one in found}
        }
        for one in found:
            is_named = one.id in ids and one.id in self._targets
            if slots := (self._targets.index(one.id),) if is_named else by_label[one.label]:
                pools[slots].append(one)
        return pools

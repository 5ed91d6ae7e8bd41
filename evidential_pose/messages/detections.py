"""Follow objects through Detection3DArray and PoseArray messages, among others that look alike."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from evidential_pose.frames import pose_fault
from evidential_pose.messages.matching import Matcher
from evidential_pose.messages.parts import Part, covariant_part, pose_part, stamp_of
from evidential_pose.reasons import Kind, Reason

DETECTIONS, POSE_ARRAY = "vision_msgs/msg/Detection3DArray", "geometry_msgs/msg/PoseArray"
ARRAYS = (DETECTIONS, POSE_ARRAY)
WEAK = 0.5
"""A detection with under this share of the score of the last that is wanted is taken for false."""


class _Found(NamedTuple):
    score: float
    label: str
    id: str
    part: Part


def _found(header: Any, message: Any) -> Iterator[_Found]:
    for pose in getattr(message, "poses", ()):
        yield _Found(0.0, "", "", pose_part(SimpleNamespace(header=header, pose=pose)))
    for detection in getattr(message, "detections", ()):
        name, box = (
            getattr(detection, "id", ""),
            SimpleNamespace(header=header, pose=detection.bbox.center),
        )
        if not detection.results:
            yield _Found(0.0, "", name, pose_part(box))
        for result in detection.results:
            hypothesis = getattr(result, "hypothesis", result)  # Before Galactic it was flat.
            label = str(hypothesis.class_id if hypothesis is not result else result.id)
            part = covariant_part(header, result.pose)
            if not any(part.values[:6]):  # Some detectors fill in only the box.
                part = part._replace(values=pose_part(box).values)
            yield _Found(hypothesis.score, label, name, part)


class ArrayFollower:
    """Gives a part for each target: an id, a class, or a class with `_` and a number after it.

    Targets of one class start with its best detections, and then keep to those by position. An
    empty target takes the only class, and any target takes what has neither class nor id.
    """

    def __init__(self, targets: Sequence[str]) -> None:
        self._targets = targets
        self._matchers: dict[tuple[int, ...], Matcher] = {}
        self._classes = [re.sub(r"_\d+$", "", target) for target in targets]

    def reset(self, slot: int) -> None:
        """Let a target start anew."""
        for slots, matcher in self._matchers.items():
            if slot in slots:
                matcher.forget(slots.index(slot))

    def __call__(self, message: Any) -> Sequence[Part]:
        header = message.header
        if not header.frame_id and getattr(message, "detections", None):
            frame_id = message.detections[0].header.frame_id
            header = SimpleNamespace(stamp=header.stamp, frame_id=frame_id)
        found = sorted(_found(header, message), key=lambda one: -one.score)
        nothing = Part(stamp_of(header), (0.0,) * 7, header.frame_id)
        if "" in self._targets and len(labels := {one.label for one in found}) > 1:
            fault = Reason(Kind.INVALID, f"choose a target among {', '.join(sorted(labels))}")
            return [nothing._replace(fault=fault)] * len(self._targets)
        parts = [
            nothing._replace(fault=Reason(Kind.LOST, f"no detection of {target or 'anything'}"))
            for target in self._targets
        ]
        unsure = nothing._replace(fault=Reason(Kind.LOST, "it cannot be told from a look-alike"))
        for slots, pool in self._pools(found).items():
            sound = [one for one in pool if not (one.part.fault or pose_fault(one.part.values))]
            if not sound:
                parts[slots[0]] = pool[0].part
                continue
            least = sound[: len(slots)][-1].score
            sound = [one for one in sound if not one.score < min(least, WEAK * least)]
            if slots not in self._matchers:
                self._matchers[slots] = Matcher(len(slots))
            positions = [one.part.values[:3] for one in sound]
            chosen = self._matchers[slots].match(stamp_of(header), positions)
            for slot, index in zip(slots, chosen, strict=True):
                if index is not None:
                    parts[slot] = sound[index].part
                elif len(sound) >= len(slots):
                    parts[slot] = unsure
        return parts

    def _pools(self, found: Sequence[_Found]) -> dict[tuple[int, ...], list[_Found]]:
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

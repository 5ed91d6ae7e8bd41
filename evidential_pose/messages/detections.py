"""Follow one object through Detection3DArray messages, among others that look like it."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from evidential_pose.messages.parts import Part, covariant_part, stamp_of
from evidential_pose.runtime.reasons import Kind, Reason
from evidential_pose.runtime.screen import pose_fault

DETECTIONS = "vision_msgs/msg/Detection3DArray"
WEAK = 0.5
"""A detection with under this share of the best score is taken for a false one."""
SAME_OBJECT = 0.02
"""Metres. Two detections so near are of one object."""
LOYALTY_NS = 1_000_000_000
"""For this long a look-alike does not stand in for the object that was followed."""


class DetectionFollower:
    """Starts with the best detection of a class or id, and then keeps to that object."""

    def __init__(self, target: str) -> None:
        """With no target there must be one class."""
        self._target = target
        self.reset()

    def reset(self) -> None:
        """Start anew with the best detection."""
        self._last: Part | None = None
        self._others: list[Part] = []

    def __call__(self, message: Any) -> Sequence[Part]:
        header, found, classes = message.header, [], set()
        if not header.frame_id and message.detections:
            frame_id = message.detections[0].header.frame_id
            header = SimpleNamespace(stamp=header.stamp, frame_id=frame_id)
        for detection in message.detections:
            for result in detection.results:
                hypothesis = getattr(result, "hypothesis", result)  # Before Galactic it was flat.
                name = str(hypothesis.class_id if hypothesis is not result else result.id)
                if self._target in ("", name, getattr(detection, "id", "")):
                    found.append((hypothesis.score, covariant_part(header, result.pose)))
                    classes.add(name)
        fault = Reason(Kind.LOST, f"no detection of {self._target or 'anything'}")
        if len(classes) > 1 and not self._target:
            fault = Reason(Kind.INVALID, f"choose a target among {', '.join(sorted(classes))}")
        elif found:
            found.sort(key=lambda pair: -pair[0])
            least = min(found[0][0], WEAK * found[0][0])
            if part := self._follow([part for score, part in found if not score < least]):
                return [part]
            fault = Reason(Kind.LOST, "only a look-alike of the followed object is detected")
        return [Part(stamp_of(header), (0.0,) * 7, header.frame_id, fault)]

    def _follow(self, parts: list[Part]) -> Part | None:
        """Return the followed object's part, of some that come best first."""
        sound = [part for part in parts if not (part.fault or pose_fault(part.values))]
        if not sound:
            return parts[0]
        last, chosen = self._last, sound[0]
        if last and abs((chosen.stamp_ns or 0) - (last.stamp_ns or 0)) <= LOYALTY_NS:
            own = [
                part
                for part in sound
                if all(_apart(part, last) <= _apart(part, other) for other in self._others)
            ]
            if not own:
                return None
            chosen = min(own, key=lambda part: _apart(part, last))
        else:
            self._others = []
        self._last = chosen
        self._others = [p for p in sound if _apart(p, chosen) > SAME_OBJECT] or self._others
        return chosen


def _apart(a: Part, b: Part) -> float:
    return math.dist(a.values[:3], b.values[:3])

"""What a planner takes from the node: each pose together with the verdict on it."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from evidential_pose.arrays import Floats
from evidential_pose.estimates import Estimate
from evidential_pose.messages import cdr

DIAGNOSTIC_ARRAY = "diagnostic_msgs/msg/DiagnosticArray"
LEVELS = {"go": 0, "idle": 0, "look_again": 1, "call_person": 2}
"""DiagnosticStatus's OK, WARN and ERROR."""
_JUDGED = ("stamp_ns", "frame_id", "pose", "covariance", "fixed_frame_id", "fixed_pose")


class Tracked(NamedTuple):
    """One object of an array."""

    id: str
    label: str
    estimate: Estimate
    """Its latest pose, with the verdict as it stands."""


class Entry(NamedTuple):
    """A DiagnosticStatus. Its level follows from the `action` among its values."""

    name: str
    message: str
    hardware_id: str
    values: Mapping[str, Any]


def placed(estimate: Estimate) -> tuple[str, Floats, Floats]:
    """Return the frame, pose and covariance: in the fixed frame, where there is one."""
    if estimate.fixed_pose is not None and estimate.fixed_terms is not None:
        return estimate.fixed_frame_id, estimate.fixed_pose, estimate.fixed_terms.sum(0)
    assert estimate.pose is not None
    assert estimate.covariance is not None
    return estimate.frame_id, estimate.pose, estimate.covariance


def accepted(estimate: Estimate) -> bytes:
    """Return a PoseStamped."""
    frame_id, pose, _ = placed(estimate)
    return cdr.header(estimate.stamp_ns, frame_id) + cdr.doubles(pose)


def transform(estimate: Estimate, child: str) -> bytes:
    """Return a TFMessage."""
    (frame_id, pose, _), data = placed(estimate), cdr.Writer()
    data.put("I", 1)
    data.header(estimate.stamp_ns, frame_id)
    data.text(child)
    data.doubles(pose)
    return data.message()


def diagnostic_array(stamp_ns: int, frame_id: str, entries: Sequence[Entry]) -> bytes:
    """Return a DiagnosticArray."""
    data = cdr.Writer()
    data.header(stamp_ns, frame_id)
    data.put("I", len(entries))
    for *words, values in entries:
        data.put("B", LEVELS[values["action"]])
        data.text(*words)
        data.put("I", len(values))
        data.text(*map(str, chain(*values.items())))
    return data.message()


def status(name: str, estimate: Estimate, objects: Sequence[Tracked]) -> bytes:
    """Return a DiagnosticArray under the input's stamp. Each object has an entry, by its id."""
    entries = [
        Entry(entry, one.action, "", {"action": one.action, "reason": one.reason, "risk": one.risk})
        for entry, _, one in (Tracked(name, "", estimate), *objects)
    ]
    return diagnostic_array(estimate.stamp_ns, estimate.frame_id, entries)


def detections(stamp_ns: int, frame_id: str, objects: Sequence[Tracked]) -> bytes:
    """Return a Detection3DArray, with the safest object first."""
    data = cdr.Writer()
    data.header(stamp_ns, placed(objects[0].estimate)[0] if objects else frame_id)
    data.put("I", len(objects))
    for one in sorted(objects, key=lambda one: (one.estimate.takeover, one.estimate.risk)):
        frame_id, pose, covariance = placed(one.estimate)
        data.header(one.estimate.stamp_ns, frame_id)
        data.put("I", 1)
        data.text(one.label)
        # The score, the pose and its covariance; then a box around that pose, of no size.
        data.doubles([1 - one.estimate.risk], pose, covariance, pose, (0, 0, 0))
        data.text(one.id)
    return data.message()


def answer_json(judged: Estimate, **answer: Any) -> str:
    """Return an answer with the estimate that it is about. Without a pose, all of that is null."""
    about = {name: None if judged.pose is None else getattr(judged, name) for name in _JUDGED}
    return json.dumps({**answer, **about}, default=lambda values: values.tolist())

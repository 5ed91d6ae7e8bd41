"""Follow a pair of frames through /tf, causally, as the messages come."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from transforms3d.quaternions import qconjugate, qmult, rotate_vector

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import SettingsError
from evidential_pose.inputs.stream import LOOP_NS, pose_fault
from evidential_pose.messages.parts import Part, transform_part

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STATIC_TOPIC = "/tf_static"
MAX_GAP = 0.25
"""Seconds. A link is not interpolated across a longer gap."""
KEPT = 1000


def frame_pair(selector: str) -> tuple[str, str]:
    """Return the frames of `PARENT:CHILD`."""
    parent, _, child = selector.partition(":")
    if not parent or not child or parent == child:
        raise SettingsError(f"name two frames as /tf:PARENT:CHILD, not {selector!r}")
    return parent.lstrip("/"), child.lstrip("/")


def ancestors(parents: Mapping[str, str], frame: str) -> list[str]:
    """Return the frame, its parent, and so on up to the root."""
    line = [frame]
    while line[-1] in parents and parents[line[-1]] not in line:
        line.append(parents[line[-1]])
    return line


def chain(parents: Mapping[str, str], parent: str, child: str) -> list[tuple[str, bool]] | None:
    """Return the links from parent to child, as (the link's child frame, whether to invert)."""
    up, down = ancestors(parents, parent), ancestors(parents, child)
    shared = next((frame for frame in up if frame in down), None)
    if shared is None:
        return None
    inverted = [(frame, True) for frame in up[: up.index(shared)]]
    return inverted + [(frame, False) for frame in reversed(down[: down.index(shared)])]


def missing_link(parents: Mapping[str, str], parent: str, child: str) -> str:
    """Say where the chain between two frames breaks."""
    known = {*parents, *parents.values()}
    if absent := [frame for frame in (parent, child) if frame not in known]:
        return f"no frame {absent[0]!r} among {', '.join(sorted(known)[:30]) or 'none'}"
    tops = [ancestors(parents, frame)[-1] for frame in (parent, child)]
    return f"no link joins {tops[0]!r}, the root of {parent!r}, and {tops[1]!r}, that of {child!r}"


class TransformFollower:
    """Gives poses at the stamps of the moving link that is nearest to the child frame."""

    def __init__(self, selector: str) -> None:
        self._parent, self._child = frame_pair(selector)
        self._parents: dict[str, str] = {}
        self._fixed: dict[str, Sequence[float]] = {}
        self._moving: dict[str, deque[Part]] = defaultdict(lambda: deque(maxlen=KEPT))
        self._given_ns: int | None = None

    def problem(self) -> str:
        """Say why there is no pose, if the chain is at fault."""
        whole = chain(self._parents, self._parent, self._child)
        return "" if whole else missing_link(self._parents, self._parent, self._child)

    def add_static(self, message: Any) -> None:
        """Take a message of /tf_static."""
        for transform in message.transforms:
            name, part = self._note(transform)
            self._fixed[name] = part.values

    def _note(self, transform: Any) -> tuple[str, Part]:
        name, part = transform.child_frame_id.lstrip("/"), transform_part(transform)
        self._parents[name] = part.frame_id.lstrip("/")
        return name, part

    def __call__(self, message: Any) -> Part | None:
        updated = dict(map(self._note, message.transforms))
        for name, part in updated.items():
            history = self._moving[name]
            behind = _time(history[-1]) - _time(part) if history else 0
            if behind > LOOP_NS:
                history.clear()
            if not 0 < behind <= LOOP_NS:
                history.append(part)
        links = chain(self._parents, self._parent, self._child) or []
        lead = next((name for name, _ in reversed(links) if name in self._moving), None)
        if lead is None:
            return None
        if links == [(lead, False)]:
            return updated[lead]._replace(frame_id=self._parent) if lead in updated else None
        # As tf2 does, wait until every link can be interpolated, and never extrapolate.
        ready = min(_time(self._moving[name][-1]) for name, _ in links if name in self._moving)
        index = bisect_right(self._moving[lead], ready, key=_time)
        if not index or (stamp_ns := _time(self._moving[lead][index - 1])) == self._given_ns:
            return None
        self._given_ns = stamp_ns
        position, turn = np.zeros(3), np.array([1.0, 0, 0, 0])
        for name, inverted in links:
            pose = self._lookup(name, stamp_ns)
            fault = "stale: it has no transform for this time" if pose is None else pose_fault(pose)
            if pose is None or fault:
                return Part(stamp_ns, (0.0,) * 7, self._parent, f"{fault} (the link to {name})")
            step = np.array([pose[6], *pose[3:6]]) / np.linalg.norm(pose[3:])
            if inverted:
                turn = qmult(turn, qconjugate(step))
                position = position - rotate_vector(pose[:3], turn)
            else:
                position, turn = position + rotate_vector(pose[:3], turn), qmult(turn, step)
        return Part(stamp_ns, (*position, *turn[1:], turn[0]), self._parent)

    def _lookup(self, name: str, stamp_ns: int) -> Sequence[float] | None:
        if name not in self._moving:
            return self._fixed[name]
        history = self._moving[name]
        index = bisect_left(history, stamp_ns, key=_time)
        before, after = history[max(index - 1, 0)], history[index]
        if _time(after) == stamp_ns or pose_fault(after.values):
            return list(after.values)
        if not 0 < _time(after) - _time(before) <= MAX_GAP * NS_PER_SECOND or pose_fault(
            before.values
        ):
            return None
        start, end = np.array(before.values), np.array(after.values)
        end[3:] *= np.copysign(1, start[3:] @ end[3:])
        return list(
            start + (end - start) * (stamp_ns - _time(before)) / (_time(after) - _time(before))
        )


def _time(part: Part) -> int:
    return part.stamp_ns or 0

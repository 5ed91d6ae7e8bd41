"""Follow a pair of frames through /tf, causally, as the messages come."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from evidential_pose.geometry.tf import (
    Step,
    Transform,
    TransformBuffer,
    Unknown,
    chain,
    frame_pair,
    missing_link,
)
from evidential_pose.limits import LOOP_NS
from evidential_pose.messages.parts import Part, transform_part
from evidential_pose.runtime.reasons import Kind, Reason

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STATIC_TOPIC = "/tf_static"


def transforms_of(message: Any, *, static: bool) -> Iterator[Transform]:
    """Decode a TFMessage."""
    for link in message.transforms:
        part = transform_part(link)
        frames = part.frame_id.lstrip("/"), part.child_frame_id
        yield Transform(*frames, part.stamp_ns or 0, part.values, static)


class TransformFollower:
    """Gives poses at the stamps of the moving link that is nearest to the child frame."""

    def __init__(self, selector: str) -> None:
        self._parent, self._child = frame_pair(selector)
        self._buffer = TransformBuffer()
        self._given_ns: int | None = None

    def delay(self) -> float:
        """Return the seconds for which a slow link may hold a pose back."""
        return self._buffer.delay(chain(self._buffer.parents, self._parent, self._child) or [])

    def problem(self) -> str:
        """Say why there is no pose, if the chain is at fault."""
        way = self._buffer.parents, self._parent, self._child
        return "" if chain(*way) else missing_link(*way)

    def add_static(self, message: Any) -> None:
        """Take a message of /tf_static."""
        for transform in transforms_of(message, static=True):
            self._buffer.add(transform)

    def __call__(self, message: Any) -> Sequence[Part]:
        buffer, updated = self._buffer, list(transforms_of(message, static=False))
        for transform in updated:
            buffer.add(transform)
        steps = chain(buffer.parents, self._parent, self._child) or []
        if not (moving := buffer.moving(steps)):
            return []
        if steps == [Step(moving[-1], inverted=False)]:  # The screen judges it as it came.
            own = (transform for transform in updated if transform.child == moving[-1])
            return [Part(link.stamp_ns, link.values, self._parent) for link in own]
        stamps, given = buffer.stamps(moving[-1]), self._given_ns
        if not (end := bisect_right(stamps, buffer.newest(steps))):
            return []
        is_new_run = given is None or given - stamps[end - 1] > LOOP_NS
        ready = stamps[end - 1 if is_new_run else bisect_right(stamps, given or 0) : end]
        self._given_ns = ready[-1] if ready else given
        return [self._part(steps, stamp_ns) for stamp_ns in ready]

    def _part(self, steps: Sequence[Step], stamp_ns: int) -> Part:
        pose = self._buffer.lookup(steps, stamp_ns)
        if isinstance(pose, Unknown):
            fault = Reason(Kind.LOST, f"the link to {pose.link} has no pose for this time")
            return Part(stamp_ns, (0.0,) * 7, self._parent, fault)
        return Part(stamp_ns, pose, self._parent)

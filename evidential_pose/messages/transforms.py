"""Follow a pair of frames through /tf, causally, as the messages come."""

from bisect import bisect_right
from collections.abc import Iterator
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
from evidential_pose.messages.parts import Part, transform_part
from evidential_pose.runtime.reasons import Kind, Reason

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STATIC_TOPIC = "/tf_static"


def transforms_of(message: Any, *, static: bool) -> Iterator[Transform]:
    """Decode a TFMessage."""
    for link in message.transforms:
        part = transform_part(link)
        frames = part.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
        yield Transform(*frames, part.stamp_ns or 0, part.values, static)


class TransformFollower:
    """Gives poses at the stamps of the moving link that is nearest to the child frame."""

    def __init__(self, selector: str) -> None:
        self._parent, self._child = frame_pair(selector)
        self._buffer = TransformBuffer()
        self._given_ns: int | None = None

    def problem(self) -> str:
        """Say why there is no pose, if the chain is at fault."""
        way = self._buffer.parents, self._parent, self._child
        return "" if chain(*way) else missing_link(*way)

    def add_static(self, message: Any) -> None:
        """Take a message of /tf_static."""
        for transform in transforms_of(message, static=True):
            self._buffer.add(transform)

    def __call__(self, message: Any) -> Part | None:
        buffer, updated = self._buffer, {t.child: t for t in transforms_of(message, static=False)}
        for transform in updated.values():
            buffer.add(transform)
        steps = chain(buffer.parents, self._parent, self._child) or []
        if not (moving := buffer.moving(steps)):
            return None
        if steps == [Step(moving[-1], inverted=False)]:  # The screen judges it as it came.
            own = updated.get(moving[-1])
            return own and Part(own.stamp_ns, own.values, self._parent)
        stamps = buffer.stamps(moving[-1])
        index = bisect_right(stamps, buffer.newest(steps))
        if not index or stamps[index - 1] == self._given_ns:
            return None
        self._given_ns = stamps[index - 1]
        pose = buffer.lookup(steps, self._given_ns)
        if isinstance(pose, Unknown):
            fault = Reason(Kind.LOST, f"the link to {pose.link} has no pose for this time")
            return Part(self._given_ns, (0.0,) * 7, self._parent, fault)
        return Part(self._given_ns, pose, self._parent)

"""Follow a pair of frames through /tf, causally, as the messages come."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evidential_pose.geometry.tf import (
    Conflicts,
    Transform,
    TransformBuffer,
    Unknown,
    chain,
    frame_pair,
    missing_link,
)
from evidential_pose.limits import LOOP_NS
from evidential_pose.messages.parts import Part, pose_part
from evidential_pose.reasons import Kind, Reason

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STATIC_TOPIC = "/tf_static"


def static_topics(topic: str) -> list[str]:
    """Return where the static links of a topic such as /r1/tf may be. The first goes first."""
    return list(dict.fromkeys([f"{topic}_static", STATIC_TOPIC]))


def transforms_of(message: Any, *, static: bool) -> Iterator[Transform]:
    """Decode a TFMessage."""
    for link in message.transforms:
        part = pose_part(link)
        frames = part.frame_id.lstrip("/"), part.child_frame_id
        yield Transform(*frames, part.stamp_ns or 0, part.values, static)


class StaticLinks:
    """Feeds a buffer. A namespace's own links overrule the global ones, whichever come first."""

    def __init__(self, buffer: TransformBuffer) -> None:
        self._buffer = buffer
        self._links: dict[bool, dict[tuple[str, str], Transform]] = {False: {}, True: {}}

    def add(self, is_own: bool, message: Any) -> None:
        """Take a TFMessage."""
        found, shared = list(transforms_of(message, static=True)), self._links[False]
        own = {child for _, child in self._links[True]} | {t.child for t in found if is_own}
        if overruled := [pair for pair in shared if pair[1] in own]:
            self._buffer.conflicts = Conflicts()  # Those that are real show again.
            for pair in overruled:
                del shared[pair]
            for link in (*shared.values(), *self._links[True].values()):
                self._buffer.conflicts.add(link)
        for link in found:
            if is_own or link.child not in own:
                self._links[is_own][link.parent, link.child] = link
                self._buffer.add(link)


class TransformFollower:
    """Gives poses at the stamps of the moving link that is nearest to the child frame."""

    def __init__(self, selector: str) -> None:
        self._parent, self._child = frame_pair(selector)
        self.buffer = TransformBuffer()
        self._given_ns: int | None = None

    def delay(self) -> float:
        """Return the seconds for which a slow link may hold a pose back."""
        return self.buffer.delay(chain(self.buffer.parents, self._parent, self._child) or [])

    def problem(self) -> str:
        """Say why there is no pose, if the chain is at fault."""
        way = self.buffer.parents, self._parent, self._child
        conflict = self.buffer.conflicts.between(self._parent, self._child)
        return conflict or ("" if chain(*way) else missing_link(*way))

    def add_static(self, transforms: Iterable[Transform]) -> None:
        """Take those of /tf_static."""
        for transform in transforms:
            self.buffer.add(transform)

    def __call__(self, message: Any) -> Sequence[Part]:
        buffer, updated = self.buffer, list(transforms_of(message, static=False))
        for transform in updated:
            buffer.add(transform)
        steps = chain(buffer.parents, self._parent, self._child) or []
        if not (moving := buffer.moving(steps)):
            return []
        own = [transform for transform in updated if transform.child == moving[-1]]
        stamps, given = buffer.stamps(moving[-1]), self._given_ns
        end = bisect_right(stamps, buffer.newest(steps))
        if given is not None and given - stamps[-1] > LOOP_NS:
            given = None
        start = bisect_left(stamps, buffer.oldest(steps) if given is None else given + 1)
        ready = list(stamps[start:end])
        self._given_ns = ready[-1] if ready else given
        # The validator judges the pair's own link as it came.
        direct = {t.stamp_ns: t for t in own if (t.parent, t.child) == (self._parent, self._child)}
        # A straggler is passed on too, so that the validator counts it.
        late = [link.stamp_ns for link in own if given is not None and link.stamp_ns <= given]
        if conflict := buffer.conflicts.between(self._parent, self._child):
            fault = Reason(Kind.INVALID, conflict)
            return [Part(stamp, (0.0,) * 7, self._parent, fault) for stamp in late + ready]
        return [self._part(stamp, direct.get(stamp)) for stamp in late + ready]

    def _part(self, stamp_ns: int, direct: Transform | None) -> Part:
        if direct:
            return Part(stamp_ns, direct.values, self._parent)
        steps = self.buffer.chain(self._parent, self._child, stamp_ns)
        pose = self.buffer.lookup(steps, stamp_ns) if steps else Unknown(self._child)
        if isinstance(pose, Unknown):
            fault = Reason(Kind.LOST, f"the link to {pose.link} has no pose for this time")
            return Part(stamp_ns, (0.0,) * 7, self._parent, fault)
        return Part(stamp_ns, pose, self._parent)

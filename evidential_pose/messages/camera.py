"""Give each frame the camera's pose at its stamp. Bags and the live node share this."""

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.frames import Frame
from evidential_pose.geometry import poses
from evidential_pose.geometry.tf import MAX_GAP, Transform, Unknown, frame_pair, missing_link
from evidential_pose.messages.join import Join
from evidential_pose.messages.parts import Part
from evidential_pose.reasons import Kind, Reason

OWN_LINK = "the camera "
"""The child frame of a source that is not on /tf, before the name that the source gives it, if any.
No real frame has a space in its name."""


def own_transform(part: Part) -> Transform:
    """Return a message of a plain topic, or a row of a file, as a link."""
    values = (0.0,) * 7 if part.fault else part.values
    return Transform(part.frame_id, OWN_LINK + part.child_frame_id, part.stamp_ns or 0, values)


class CameraJoin(Join):
    """Holds frames back, in order, until the camera has reached their stamps or is overdue."""

    def __init__(self, selector: str = "") -> None:
        """`selector` is the `PARENT:CHILD` to follow, unless a plain topic speaks."""
        super().__init__()
        self._pair = frame_pair(selector) if selector else None
        self.delay = 0.0
        """Seconds for which a slow link may hold a frame back, beyond the usual."""

    def frames_for(self, frame_id: str) -> tuple[str, str] | None:
        """Return the fixed frame, and the frame whose pose in it is wanted.

        A user may name a camera's body where the poses are in its optical frame, so the poses' own
        frame is taken wherever /tf has it.
        """
        parents, seen = self.buffer.parents, frame_id.lstrip("/")
        if own := [name for name in parents if name.startswith(OWN_LINK)]:
            link = OWN_LINK + seen if OWN_LINK + seen in own else own[-1]
            return parents[link], link
        if self._pair and (seen in parents or seen == self._pair[0]):
            return self._pair[0], seen
        return self._pair

    def _joined(self, frame: Frame, waited: float) -> Frame | None:
        """A camera pose that comes too late to be interpolated is not waited for."""
        overdue = waited > MAX_GAP
        buffer, pair = self.buffer, self.frames_for(frame.frame_id)
        if pair and (conflict := buffer.conflicts.between(*pair)):
            return frame._replace(fault=Reason(Kind.INVALID, conflict))
        if not pair or (steps := buffer.chain(*pair, frame.stamp_ns)) is None:
            problem = missing_link(buffer.parents, *pair) if pair else "none has come"
        elif isinstance(pose := buffer.lookup(steps, frame.stamp_ns), Unknown):
            behind = (frame.stamp_ns - buffer.newest(steps)) / NS_PER_SECOND
            self.delay = buffer.delay(steps)
            # Once it has passed this stamp, waiting is of no use.
            overdue = behind < 0 or waited > MAX_GAP + self.delay
            problem = f"the newest is {behind:.3g} s older"
            if behind < 0:
                problem = f"{pose.link} has a gap there, or starts later"
        else:
            return self._mounted(frame._replace(fixed_frame_id=pair[0]), pose, pair[1], overdue)
        if not overdue:
            return None
        return frame._replace(fault=Reason(Kind.CAMERA, f"no pose at this stamp; {problem}"))

    def _mounted(self, frame: Frame, pose: list[float], link: str, overdue: bool) -> Frame | None:
        """A topic may give the pose of the body that carries the camera, as Odometry does."""
        buffer, seen = self.buffer, frame.frame_id.lstrip("/")
        body = link.removeprefix(OWN_LINK)
        if not link.startswith(OWN_LINK) or not (body and seen) or body == seen:
            return frame._replace(camera=pose)
        conflict = buffer.conflicts.between(body, seen)
        steps = None if conflict else buffer.chain(body, seen, frame.stamp_ns)
        if steps and not isinstance(mount := buffer.lookup(steps, frame.stamp_ns), Unknown):
            return frame._replace(camera=poses.compose(pose, mount).tolist())
        detail = (
            f"the camera's source gives the pose of {body!r}, but the poses are in {seen!r}; "
            "take the camera from /tf, or for the node, join the two on /tf_static"
        )
        return frame._replace(fault=Reason(Kind.INVALID, conflict or detail)) if overdue else None

"""The one buffer of transforms between frames, for bags and for the live node."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import SettingsError
from evidential_pose.geometry.interpolation import SAME_TIME_NS
from evidential_pose.geometry.rotations import NO_ROTATION, Pose, between, compose, inverse
from evidential_pose.limits import LOOP_NS, MAX_POSITION, NEAR_ORIGIN, QUATERNION_SLACK

MAX_GAP, INTERVALS, SLOWEST = 0.25, 2.5, 10.0
"""A link is interpolated across so many seconds, or so many of its usual intervals, up to the
length of tf2's cache. Any longer gap is a dropout, in which the link may have gone anywhere."""
NEIGHBOURS = 8
"""Intervals that show what is usual."""
LIVE_SAMPLES = 2000
"""Kept of each link at the least, and so are tf2's 10 s."""
SAME_POSE = 1e-3
"""Metres, and the distance between quaternions."""
TOGETHER_NS = 2 * NS_PER_SECOND
"""Static poses of a link that are stamped so close are of two publishers. A later one is news."""
_STILL = (0.0, 0.0, 0.0), NO_ROTATION


class Transform(NamedTuple):
    """The child frame's pose in its parent."""

    parent: str
    child: str
    stamp_ns: int
    values: Sequence[float]
    static: bool = False


class Step(NamedTuple):
    """One link of a chain, by its child frame."""

    link: str
    inverted: bool


class Unknown(NamedTuple):
    """The link for which a lookup failed."""

    link: str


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


def chain(parents: Mapping[str, str], parent: str, child: str) -> list[Step] | None:
    """Return the links from parent to child, if there is a way."""
    up, down = ancestors(parents, parent), ancestors(parents, child)
    shared = next((frame for frame in up if frame in down), None)
    if shared is None:
        return None
    inverted = [Step(frame, True) for frame in up[: up.index(shared)]]
    return inverted + [Step(frame, False) for frame in reversed(down[: down.index(shared)])]


def missing_link(parents: Mapping[str, str], parent: str, child: str) -> str:
    """Say where the chain between two frames breaks."""
    known = {*parents, *parents.values()}
    if absent := [frame for frame in (parent, child) if frame not in known]:
        return f"no frame {absent[0]!r} among {', '.join(sorted(known)[:30]) or 'none'}"
    tops = [ancestors(parents, frame)[-1] for frame in (parent, child)]
    return f"no link joins {tops[0]!r}, the root of {parent!r}, and {tops[1]!r}, that of {child!r}"


def _differ(a: Transform, b: Transform) -> bool:
    flipped = *b.values[:3], *(-value for value in b.values[3:])
    apart = min(math.dist(a.values, b.values), math.dist(a.values, flipped))
    return a.parent != b.parent or apart > SAME_POSE


class Conflicts:
    """Finds the frames that are placed in two ways at once. tf2 takes whichever came last."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        """What is wrong now, by child frame."""
        self._parents: dict[str, str] = {}
        self._static: dict[str, Transform] = {}
        self._left: dict[str, Transform] = {}
        """The last of each moving frame under its former parent."""
        self._moving: dict[str, Transform] = {}
        self._until_ns: dict[str, float] = {}

    def add(self, new: Transform) -> None:
        """Take a transform."""
        child, static = new.child, self._static.get(new.child)
        if new.stamp_ns > self._until_ns.get(child, math.inf):
            del self.found[child], self._until_ns[child]
        if new.static:
            self._add_static(new, static or new)
        else:
            self._add_moving(new, static)
        if self._parents.get(child) != new.parent:
            self._parents[child] = new.parent
            if self._parents.get((line := ancestors(self._parents, child))[-1]) == child:
                for frame in line:
                    self._note(frame, f"is in the loop {' < '.join([*line, child])}")

    def _add_static(self, new: Transform, last: Transform) -> None:
        if last.parent != new.parent:
            self._note(new.child, f"has two static parents, {last.parent!r} and {new.parent!r}")
        elif abs(new.stamp_ns - last.stamp_ns) < TOGETHER_NS and _differ(last, new):
            self._note(new.child, "has two static poses", new.stamp_ns + TOGETHER_NS)
        self._static[new.child] = new

    def _add_moving(self, new: Transform, static: Transform | None) -> None:
        child, last = new.child, self._moving.get(new.child, new)
        until_ns = new.stamp_ns + SLOWEST * NS_PER_SECOND
        if static and _differ(static, new):
            self._note(child, "has one pose on /tf and another on /tf_static", until_ns)
        elif last.parent != new.parent:
            left, self._left[child] = self._left.get(child, last), last
            away = abs(new.stamp_ns - left.stamp_ns) / NS_PER_SECOND
            if left.parent == new.parent and away < MAX_GAP:
                self._note(child, f"has two parents, {last.parent!r} and {new.parent!r}", until_ns)
        self._moving[child] = new

    def _note(self, child: str, text: str, until_ns: float = math.inf) -> None:
        if until_ns >= self._until_ns.get(child, until_ns):
            self.found[child] = f"TF contradicts itself: {child!r} {text}; publish it once"
            self._until_ns[child] = until_ns

    def between(self, parent: str, child: str) -> str:
        """Say what is wrong on the way between two frames, or above them if there is no way."""
        if not self.found:
            return ""
        up, down = (ancestors(self._parents, frame) for frame in (parent, child))
        shared = set(up) & set(down) if up[-1] not in self._parents else set()
        links = (frame for frame in (*up, *down) if frame not in shared)
        return next(filter(None, map(self.found.get, links)), "")


class _Link:
    """One frame's poses and parents in order of stamp. A sample that is no pose is None."""

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.poses: list[Pose | None] = []
        self.parents: list[str] = []
        self.static, self._far = False, False

    def add(self, transform: Transform, kept: int | None) -> None:
        stamps, stamp_ns = self.stamps, transform.stamp_ns
        looped = kept and stamps and stamps[-1] - stamp_ns > LOOP_NS
        # Live, a static link's last pose holds for all times. A bag has each from its stamp on.
        if transform.static != self.static or (transform.static and kept) or looped:
            self._forget(len(stamps))
        elif kept and len(stamps) > 2 * kept and stamp_ns - stamps[kept] > SLOWEST * NS_PER_SECOND:
            self._forget(kept)
        self.static = transform.static
        place = bisect_left(stamps, stamp_ns)
        same = slice(place, place + (place < len(stamps) and stamps[place] == stamp_ns))
        stamps[same], self.poses[same] = [stamp_ns], [self._usable(transform.values)]
        self.parents[same] = [transform.parent]

    def _forget(self, count: int) -> None:
        del self.stamps[:count], self.poses[:count], self.parents[:count]

    def before(self, stamp_ns: int) -> int:
        """Return the index of the last sample up to a stamp, or else of the first."""
        return max(bisect_right(self.stamps, stamp_ns + SAME_TIME_NS) - 1, 0)

    def _usable(self, values: Sequence[float]) -> Pose | None:
        x, y, z, qx, qy, qz, qw = map(float, values)
        distance, length = math.hypot(x, y, z), math.hypot(qx, qy, qz, qw)
        occluded = not distance and self._far and not self.static
        if occluded or not (distance < MAX_POSITION and abs(length - 1) < QUATERNION_SLACK):
            return None
        self._far = distance > NEAR_ORIGIN
        return (x, y, z), (qx / length, qy / length, qz / length, qw / length)

    def longest_gap(self, index: int) -> float:
        """Return the seconds that may be bridged before the sample with this index."""
        near = self.stamps[max(index - NEIGHBOURS, 0) : index + 1]
        usual = median_low([b - a for a, b in pairwise(near)] or [0]) / NS_PER_SECOND
        return min(max(INTERVALS * usual, MAX_GAP), SLOWEST)

    def at(self, stamp_ns: int) -> Pose | None:
        stamps = self.stamps
        if self.static:
            return self.poses[self.before(stamp_ns)]
        after = bisect_left(stamps, stamp_ns - SAME_TIME_NS)
        if after == len(stamps):
            return None
        end = self.poses[after]
        if stamps[after] - stamp_ns <= SAME_TIME_NS:
            return end
        start, gap = self.poses[after - 1], stamps[after] - stamps[after - 1]
        if not after or not start or not end:
            return None
        if gap > MAX_GAP * NS_PER_SECOND and gap > self.longest_gap(after) * NS_PER_SECOND:
            return None
        if self.parents[after - 1] != self.parents[after]:
            return start
        return between(start, end, (stamp_ns - stamps[after - 1]) / gap)


class TransformBuffer:
    """As tf2 does, it interpolates each link, however slow, and never extrapolates.

    A frame keeps its parent and its pose from one sample until the next that names another parent.
    """

    def __init__(self, kept: int | None = LIVE_SAMPLES) -> None:
        """With `kept` None it forgets nothing, not even when time runs backwards."""
        self.parents: dict[str, str] = {}
        """The latest."""
        self._moved: set[str] = set()
        self._links: dict[str, _Link] = {}
        self._kept, self.conflicts = kept, Conflicts()
        # Compiling later would stall a node.
        compose(between(_STILL, _STILL, 0.5), inverse(_STILL))

    def add(self, transform: Transform) -> None:
        """Take a transform."""
        child = transform.child
        self.conflicts.add(transform)
        if child not in self._links:
            self._links[child] = _Link()
        elif self.parents[child] != transform.parent:
            self._moved.add(child)
        self._links[child].add(transform, self._kept)
        self.parents[child] = self._links[child].parents[-1]

    def chain(self, parent: str, child: str, stamp_ns: int) -> list[Step] | None:
        """Return the links between two frames as they stood at a stamp."""
        links = ((name, self._links[name]) for name in self._moved)
        then = {name: link.parents[link.before(stamp_ns)] for name, link in links}
        return chain(self.parents | then if then else self.parents, parent, child)

    def moving(self, steps: Sequence[Step]) -> list[str]:
        """Return the chain's links that are not static."""
        return [link for link, _ in steps if not self._links[link].static]

    def stamps(self, link: str) -> Sequence[int]:
        """Return the stamps of a link, in order."""
        return self._links[link].stamps

    def newest(self, steps: Sequence[Step]) -> float:
        """Return the latest stamp that every link has reached."""
        return min((self.stamps(link)[-1] for link in self.moving(steps)), default=math.inf)

    def oldest(self, steps: Sequence[Step]) -> int:
        """Return the first stamp by which every link had begun."""
        return max(self.stamps(link)[0] for link in self.moving(steps))

    def delay(self, steps: Sequence[Step]) -> float:
        """Return the seconds beyond MAX_GAP that the chain's slowest link may take."""
        links = (self._links[link] for link in self.moving(steps))
        return max((one.longest_gap(len(one.stamps) - 1) - MAX_GAP for one in links), default=0.0)

    def lookup(self, steps: Sequence[Step], stamp_ns: int) -> list[float] | Unknown:
        """Return the chain's pose at a stamp."""
        result: Pose | None = None
        for link, inverted in steps:
            if not (pose := self._links[link].at(stamp_ns)):
                return Unknown(link)
            pose = inverse(pose) if inverted else pose
            result = compose(result, pose) if result else pose
        position, rotation = result or _STILL
        return [*position, *rotation]

"""Every transform of a recording, kept compactly until it is known which links are wanted."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from evidential_pose.errors import RecordingError
from evidential_pose.geometry import tf
from evidential_pose.geometry.tf import Step, Transform, TransformBuffer, frame_pair
from evidential_pose.messages.parts import Part
from evidential_pose.messages.transforms import TF_MESSAGE, transforms_of
from evidential_pose.recordings.series import Series, SeriesBuilder


def _fastest(buffer: TransformBuffer, steps: tuple[Step, ...]) -> set[int]:
    """Return the stamps of the chain's link that has the most."""
    links = buffer.moving(steps) or [steps[-1].link]
    return max((set(buffer.stamps(link)) for link in links), key=len)


class TfLog:
    """The messages of /tf and /tf_static."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self._earlier: dict[str, set[str]] = {}
        self._links: dict[tuple[str, bool], SeriesBuilder] = {}
        """By child frame, and whether it is static."""
        self._conflicts = tf.Conflicts()
        self.conflicts: dict[str, str] = {}
        """The first of each child frame."""

    @property
    def static(self) -> set[str]:
        """The links that never move."""
        return {link for link in self.parents if (link, False) not in self._links}

    def links(self) -> list[tuple[str, str]]:
        """Return each frame's latest parent and its name, from the roots down."""
        children = sorted(self.parents, key=lambda name: tf.ancestors(self.parents, name)[::-1])
        return [(self.parents[child], child) for child in children]

    def count(self, link: str) -> int:
        """Return the number of a link's transforms."""
        return sum(len(self._links.get((link, static), ())) for static in (True, False))

    def add(self, arrival_ns: int, message: Any, *, static: bool) -> None:
        """Take a TFMessage."""
        for transform in transforms_of(message, static=static):
            parent, child, stamp_ns, values, _ = transform
            self.parents[child] = parent
            self._earlier.setdefault(child, set()).add(parent)
            if (child, static) not in self._links:
                self._links[child, static] = SeriesBuilder(child, TF_MESSAGE)
            self._links[child, static].add(arrival_ns, Part(stamp_ns, values, parent))
            self._conflicts.add(transform)
            self.conflicts = self._conflicts.found | self.conflicts

    def above(self, frames: Iterable[str]) -> list[str]:
        """Return the links that these frames have hung from, at any time."""
        found, waiting = set[str](), [frame.lstrip("/") for frame in frames]
        while waiting:
            if (frame := waiting.pop()) in self._earlier and frame not in found:
                found.add(frame)
                waiting += self._earlier[frame]
        return sorted(found)

    def check(self, name: str, selector: str) -> None:
        """Say where the chain of `PARENT:CHILD` breaks, if it never holds."""
        pair = frame_pair(selector)
        up, down = (
            {end, *(p for link in self.above([end]) for p in self._earlier[link])} for end in pair
        )
        if not up & down:
            raise RecordingError(f"{name}: {tf.missing_link(self.parents, *pair)}")

    def replay(self, frames: Iterable[str]) -> Iterator[tuple[int, Transform]]:
        """Yield the transforms above these frames, with their arrivals. Static ones come first."""
        still, links = self.static, self.above(frames)

        def of(link: str, static: bool) -> Iterator[tuple[int, Transform]]:
            for row, (arrival_ns, part) in enumerate(self._links[link, static].build().parts()):
                transform = Transform(part.frame_id, link, part.stamp_ns or 0, part.values, static)
                yield 0 if link in still and not row else arrival_ns, transform

        found = (of(*key) for key in product(links, (True, False)) if key in self._links)
        return heapq.merge(*found, key=lambda event: event[0])

    def series(self, name: str, selector: str) -> Series:
        """Return the pair's pose at the stamps of its fastest link; NaN where a link is unknown."""
        self.check(name, selector)
        pair, buffer = frame_pair(selector), TransformBuffer(kept=None)
        for _, transform in self.replay(pair):
            buffer.add(transform)
        # Each way that the two were joined has a fastest link of its own.
        fastest, values, stamps = cache(partial(_fastest, buffer)), [], []
        for stamp_ns in sorted(
            {stamp for link in self.above(pair) for stamp in buffer.stamps(link)}
        ):
            steps = tuple(buffer.chain(*pair, stamp_ns) or ())
            if wrong := [self.conflicts[link] for link, _ in steps if link in self.conflicts]:
                raise RecordingError(f"{name}: {wrong[0]}")
            if steps and stamp_ns in fastest(steps):
                pose = buffer.lookup(steps, stamp_ns)
                values.append([np.nan] * 7 if isinstance(pose, tf.Unknown) else pose)
                stamps.append(stamp_ns)
        if not stamps:
            raise RecordingError(f"{name}: the two frames are never joined")
        moving = buffer.moving(buffer.chain(*pair, stamps[0]) or ()) or np.ptp(values, 0).any()
        times = np.array(stamps)
        series = Series(name, TF_MESSAGE, times, times, np.array(values))
        return replace(series, frame_ids=[pair[0]] * len(stamps), is_constant=not moving)

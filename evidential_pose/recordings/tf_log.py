"""Every transform of a recording, kept compactly until it is known which links are wanted."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from evidential_pose.errors import RecordingError
from evidential_pose.geometry.tf import (
    Step,
    Transform,
    TransformBuffer,
    Unknown,
    chain,
    frame_pair,
    missing_link,
)
from evidential_pose.messages.parts import Part
from evidential_pose.messages.transforms import TF_MESSAGE, transforms_of
from evidential_pose.recordings.series import Series, SeriesBuilder


class TfLog:
    """The messages of /tf and /tf_static."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self.static: set[str] = set()
        self.links: dict[str, SeriesBuilder] = {}

    def add(self, arrival_ns: int, message: Any, *, static: bool) -> None:
        """Take a TFMessage."""
        for parent, child, stamp_ns, values, _ in transforms_of(message, static=static):
            self.parents[child] = parent
            if child not in self.links:
                self.links[child] = SeriesBuilder(child, TF_MESSAGE)
            self.links[child].add(arrival_ns, Part(stamp_ns, values))
            if static:
                self.static.add(child)

    def steps(self, name: str, selector: str) -> list[Step]:
        """Return the chain of `PARENT:CHILD`, or say where it breaks."""
        way = self.parents, *frame_pair(selector)
        if (steps := chain(*way)) is None:
            raise RecordingError(f"{name}: {missing_link(*way)}")
        return steps

    def replay(self, links: Iterable[str]) -> Iterator[tuple[int, Transform]]:
        """Yield these links' transforms with their times of arrival. Static ones come first."""

        def of(link: str) -> Iterator[tuple[int, Transform]]:
            static = link in self.static
            for arrival_ns, part in self.links[link].build().parts():
                transform = Transform(
                    self.parents[link], link, part.stamp_ns or 0, part.values, static
                )
                yield 0 if static else arrival_ns, transform

        return heapq.merge(*map(of, links), key=lambda event: event[0])

    def series(self, name: str, selector: str) -> Series:
        """Return the pair's pose at the stamps of its fastest link; NaN where a link is unknown."""
        steps, buffer = self.steps(name, selector), TransformBuffer(kept=None)
        for _, transform in self.replay(link for link, _ in steps):
            buffer.add(transform)
        moving = buffer.moving(steps)
        stamps = max(map(buffer.stamps, moving or [steps[0].link]), key=len)
        found = (buffer.lookup(steps, stamp_ns) for stamp_ns in stamps)
        values = np.array([[np.nan] * 7 if isinstance(pose, Unknown) else pose for pose in found])
        times, frames = np.array(stamps), [frame_pair(selector)[0]] * len(stamps)
        return Series(
            name, TF_MESSAGE, times, times, values, frame_ids=frames, is_constant=not moving
        )

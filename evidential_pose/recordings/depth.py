"""Add the depth images to a recording's frames, as the node would have."""

import heapq
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from evidential_pose.arrays import Ints
from evidential_pose.errors import RecordingError
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.tf import Transform
from evidential_pose.messages.depth import SKEW_NS, DepthJoin, Shot
from evidential_pose.messages.parts import stamp_of
from evidential_pose.messages.transforms import STATIC_TOPIC, TF_MESSAGE
from evidential_pose.recordings.bag import Bag, ImageReader
from evidential_pose.recordings.text.folder import TextFolder, arrival_times, read_image
from evidential_pose.recordings.tf_log import TfLog

REGISTERED = re.compile("aligned|registered", re.I)
Event = tuple[int, Transform | Shot | Frame]
"""With its time of arrival."""


def depth_sources(container: Bag | TextFolder) -> list[str]:
    """Return what may be the depth. Images that are registered to the colour's go before others."""
    if isinstance(container, TextFolder):
        return list(filter(None, [container.default("depth", {})]))
    topics = [topic for topic in container.candidates("image") if "depth" in topic.lower()]
    topics = [topic for topic in topics if topic.rpartition("/")[0] not in topics]  # Transports.
    return list(filter(REGISTERED.search, topics)) or topics


def with_depth(frames: Frames, arrivals_ns: Ints, container: Bag | TextFolder, name: str) -> Frames:
    """Return the frames with their depth, which is read only when it is needed."""
    join, events = DepthJoin(), list[Iterator[Event]]()
    join.lens = container.lens(name)
    if not join.lens:
        where = "topic beside it" if isinstance(container, Bag) else "camera_info.yaml"
        raise RecordingError(
            f"{container.path}: {name} needs the camera's intrinsics, in a {where}"
        )
    if isinstance(container, Bag):
        shots = _in_bag(container, name)
        if len(ends := {*(frames.frame_ids or ()), *(shot.frame_id for _, shot in shots)}) > 1:
            events.append(_transforms(container, ends))
    else:
        shots = _in_folder(container, name)
    bare = Frames(frames.stamps_ns, frame_ids=frames.frame_ids, faults=frames.faults)
    events += [iter(shots), zip(arrivals_ns.tolist(), bare, strict=True)]
    joined: list[Frame] = []
    for now_ns, event in heapq.merge(*events, key=lambda event: event[0]):
        joined += join.ready(now_ns)  # What was overdue before this message came.
        if isinstance(event, Transform):
            join.buffer.add(event)
        elif isinstance(event, Shot):
            join.shots.append(event)
        else:
            join.waiting.append((now_ns, event))
        joined += join.ready(now_ns)
    joined += join.ready(math.inf)
    if not any(frame.depth for frame in joined):
        causes = (
            one.fault for one, was in zip(joined, bare, strict=True) if one.fault != was.fault
        )
        cause = next(causes, f"none came in time with a stamp within {SKEW_NS / 1e6:g} ms")
        container.notes.append(f"no pose has an image of {name}: {cause}")
    return replace(
        frames,
        faults=[frame.fault for frame in joined],
        depths=[frame.depth for frame in joined],
        camera_matrices=[frame.camera_matrix for frame in joined],
        depth_cameras=[frame.depth_camera for frame in joined],
    )


def _in_folder(folder: TextFolder, name: str) -> list[tuple[int, Shot]]:
    (stamps, files), read = folder.image_files(name), lru_cache(1)(read_image)
    rows = zip(arrival_times(stamps).tolist(), stamps.tolist(), files, strict=True)
    return [(at, Shot(stamp, "", partial(read, stamp, file))) for at, stamp, file in rows]


def _in_bag(bag: Bag, name: str) -> list[tuple[int, Shot]]:
    if (topic := bag.topic(name) or "") not in bag.candidates("image"):
        raise RecordingError(f"{bag.path}: {name} holds no depth; {bag.choices('image')}")
    shots: list[tuple[int, Shot]] = []
    read = lru_cache(1)(ImageReader(bag.path, topic).part)

    def note(arrival_ns: int, message: Any) -> None:
        shot = Shot(stamp_of(message.header), message.header.frame_id, partial(read, len(shots)))
        shots.append((arrival_ns, shot))

    bag.visit([(topic, note)])
    return shots


def _transforms(bag: Bag, frames: set[str]) -> Iterator[Event]:
    log, topics = TfLog(), [topic for topic, kind in bag.types.items() if kind == TF_MESSAGE]
    bag.visit([(t, partial(log.add, static=t.endswith(STATIC_TOPIC[1:]))) for t in topics])
    return log.replay(log.above(frame.lstrip("/") for frame in frames))

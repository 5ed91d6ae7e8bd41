"""Add the camera's poses to a recording's frames, as the node would have."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Ints
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.tf import Transform
from evidential_pose.messages.camera import CameraJoin, own_transform
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.tf_log import TfLog


def with_cameras(
    frames: Frames, arrivals_ns: Ints, source: Series | TfLog, selector: str
) -> Frames:
    """Return the frames with their cameras, or with the reason that one has none."""
    if isinstance(source, TfLog):
        ends = {end.lstrip("/") for end in (*selector.split(":"), *set(frames.frame_ids or ()))}
        join, transforms = CameraJoin(selector), source.replay(source.above(ends))
    else:
        join, transforms = CameraJoin(), ((at, own_transform(part)) for at, part in source.parts())
    bare = Frames(frames.stamps_ns, frame_ids=frames.frame_ids, faults=frames.faults)
    cameras, faults, fixed = np.full((len(frames), 7), np.nan), [], []
    for row, frame in enumerate(
        _joined(join, transforms, zip(arrivals_ns.tolist(), bare, strict=True))
    ):
        faults.append(frame.fault)
        fixed.append(frame.fixed_frame_id)
        if frame.camera is not None:
            cameras[row] = frame.camera
    return replace(frames, cameras=cameras, faults=faults, fixed_frame_ids=fixed)


def _joined(
    join: CameraJoin,
    transforms: Iterator[tuple[int, Transform]],
    frames: Iterator[tuple[int, Frame]],
) -> Iterator[Frame]:
    events: Iterator[tuple[int, Transform | Frame]]
    events = heapq.merge(transforms, frames, key=lambda event: event[0])
    for now_ns, event in events:
        yield from join.ready(now_ns)  # What was overdue before this message came.
        if isinstance(event, Transform):
            join.buffer.add(event)
        else:
            join.waiting.append((now_ns, event))
        yield from join.ready(now_ns)
    yield from join.ready(math.inf)

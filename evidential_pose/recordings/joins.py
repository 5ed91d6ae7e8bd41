"""Join a recording's streams into frames, in their order of arrival, as the node would have."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Ints
from evidential_pose.errors import RecordingError
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.tf import Transform
from evidential_pose.messages.camera import CameraJoin, own_transform
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.depth import SKEW_NS, DepthJoin, Shot
from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.messages.parts import Part
from evidential_pose.reasons import NO_REASON
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.series import Series, period_of
from evidential_pose.recordings.text.folder import TextFolder

Container = Bag | TextFolder
Events = Iterable[tuple[int, Transform | Shot | Frame]]
"""Each with its time of arrival."""


def paired(streams: Mapping[str, Series]) -> Frames:
    """Return a frame for each row of the first stream, with the other streams' rows for it."""
    lead, values = next(iter(streams.values())), {role: s.values for role, s in streams.items()}
    faults = [NO_REASON] * len(lead.values)
    if all(np.array_equal(series.stamps_ns, lead.stamps_ns) for series in streams.values()):  # type: ignore[arg-type]
        for series in reversed(list(streams.values())):
            for row, fault in series.faults.items():
                faults[row] = fault
    else:
        pairing = Pairing(list(streams), skew_for(period_of(lead.times_ns) or 1.0))
        rows = {role: np.zeros(len(faults), np.int64) for role in streams}
        for index, group in enumerate(_groups(pairing, streams)):
            faults[index] = pairing.fault(group)
            for role, arrival in group.items():
                rows[role][index] = arrival.part.values
        values = {role: values[role][rows[role]] for role in streams}
    return Frames(
        lead.times_ns,
        values.get("pose"),
        values.get("features"),
        lead.frame_ids,
        faults,
        images=values.get("image"),
        child_frame_ids=lead.child_frame_ids,
        covariances=lead.covariances,
        twist_covariances=lead.twist_covariances,
    )


def _groups(pairing: Pairing, streams: Mapping[str, Series]) -> Iterator[dict[str, Arrival]]:
    """Feed row numbers to the pairing in order of arrival; on a tie, partners come first."""
    lead, *partners = streams
    rows = [(role, row) for role in (*partners, lead) for row in range(len(streams[role].values))]
    times = np.concatenate([streams[role].arrivals_ns for role in (*partners, lead)])
    for index in np.argsort(times, kind="stable"):
        role, row = rows[index]
        series = streams[role]
        stamp_ns = None if series.stamps_ns is None else int(series.stamps_ns[row])
        part = Part(stamp_ns, row, fault=series.faults.get(row, NO_REASON))
        yield from pairing.add(role, Arrival(int(times[index]), part))
    yield from pairing.flush()


def _replayed(
    join: CameraJoin | DepthJoin, frames: Frames, arrivals_ns: Ints, *others: Events
) -> Iterator[Frame]:
    bare = Frames(frames.stamps_ns, frame_ids=frames.frame_ids, faults=frames.faults)
    own = zip(arrivals_ns.tolist(), bare, strict=True)
    for now_ns, event in heapq.merge(*others, own, key=lambda event: event[0]):
        yield from join.ready(now_ns)  # What was overdue before this message came.
        if isinstance(event, Transform):
            join.buffer.add(event)
        elif isinstance(event, Frame):
            join.waiting.append((now_ns, event))
        elif isinstance(join, DepthJoin):
            join.shots.append(event)
        yield from join.ready(now_ns)
    yield from join.ready(math.inf)


def _links(container: Container, frames: set[str]) -> list[Events]:
    """Return the transforms that may join these frames."""
    logs = container.tf_logs() if isinstance(container, Bag) and len(frames - {""}) > 1 else {}
    return [log.replay(frames) for log in logs.values()]


def with_cameras(
    frames: Frames, arrivals_ns: Ints, container: Container, source: Series | str
) -> Frames:
    """Return the frames with their cameras, from a series or /tf, or else with a fault."""
    seen = set(frames.frame_ids or ())
    if isinstance(source, Series):
        own = ((arrival_ns, own_transform(part)) for arrival_ns, part in source.parts())
        join, events = (
            CameraJoin(),
            [*_links(container, {*seen, *(source.child_frame_ids or ())}), own],
        )
    else:
        assert isinstance(container, Bag)
        selector, log = split_source(source)[1], container.tf_log(source)
        log.check(f"{container.path}: {source}", selector)
        join, events = CameraJoin(selector), [log.replay({*seen, *selector.split(":")})]
    cameras, faults, fixed = np.full((len(frames), 7), np.nan), [], []
    for row, frame in enumerate(_replayed(join, frames, arrivals_ns, *events)):
        faults.append(frame.fault)
        fixed.append(frame.fixed_frame_id)
        if frame.camera is not None:
            cameras[row] = frame.camera
    return replace(frames, cameras=cameras, faults=faults, fixed_frame_ids=fixed)


def with_depth(frames: Frames, arrivals_ns: Ints, container: Container, name: str) -> Frames:
    """Return the frames with their depth, which is read only when it is needed."""
    join, shots = DepthJoin(), list(container.shots(name))
    join.lens = container.lens(name)
    if not join.lens:
        where = "topic beside it" if isinstance(container, Bag) else "camera_info.yaml"
        raise RecordingError(f"{container.path}: {name} needs its intrinsics, in a {where}")
    links = _links(container, {*(frames.frame_ids or ()), *(shot.frame_id for _, shot in shots)})
    joined = list(_replayed(join, frames, arrivals_ns, *links, shots))
    if not any(frame.depth for frame in joined):
        known = set(frames.faults or ())
        causes = (frame.fault for frame in joined if frame.fault not in known)
        cause = next(causes, f"none came in time with a stamp within {SKEW_NS / 1e6:g} ms")
        container.notes.append(f"no pose has an image of {name}: {cause}")
    return replace(
        frames,
        faults=[frame.fault for frame in joined],
        depths=[frame.depth for frame in joined],
        camera_matrices=[frame.camera_matrix for frame in joined],
        depth_cameras=[frame.depth_camera for frame in joined],
    )

"""A recording as serialised messages, to publish or to write as a bag."""

import heapq
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from evidential_pose.errors import RecordingError
from evidential_pose.messages import cdr
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.messages.depth import info_topic, serialise_lens
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.model.images import Lens
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.joins import Container
from evidential_pose.recordings.series import Series

TICK_NS = 10_000_000
LONGEST_PAUSE_NS = 3600 * 10**9
Messages = Iterator[tuple[str, int, bytes]]
"""(topic, time, CDR bytes), in order of time."""


class Playback(NamedTuple):
    """Message types by topic, and the messages."""

    types: dict[str, str]
    messages: Messages


def play_series(streams: dict[str, Series], frame_ids: Mapping[str, str]) -> Playback:
    """Return streams of poses or features, by topic, as PoseStamped or Float64MultiArray."""

    def messages(topic: str, series: Series) -> Messages:
        for arrival, (stamp, row, *_) in series.parts():
            if series.message_type in DECODERS["features"]:
                yield topic, arrival, cdr.float64_array(row)
            else:
                yield topic, arrival, cdr.header(stamp or 0, frame_ids[topic]) + cdr.doubles(row)

    merged = heapq.merge(*map(messages, streams, streams.values()), key=lambda message: message[1])
    return Playback({topic: series.message_type for topic, series in streams.items()}, merged)


def play(
    container: Container, topics: dict[str, str], frame_id: str, fixed_frame_id: str
) -> Playback:
    """Return a bag's topics as recorded, or a folder's files on the topics given by role."""
    if isinstance(container, Bag):
        return Playback(container.types, container.serialised())
    names = {role: name for role in topics if (name := container.default(role, {}))}
    lists = {role: names.pop(role) for role in ("depth", "image") if role in names}
    streams = {topics[role]: series for role, series in container.read(names).items()}
    frame_ids = {topics[role]: fixed_frame_id if role == "camera" else frame_id for role in names}
    (types, messages), pictures = play_series(streams, frame_ids), []
    for role, name in lists.items():
        lens = container.lens(name) if role == "depth" else None
        types[topics[role]] = cdr.COMPRESSED_IMAGE
        types |= {info_topic(topics[role]): CAMERA_INFO} if lens else {}
        pictures.append(_play_images(topics[role], container.image_files(name), frame_id, lens))
    return Playback(types, heapq.merge(*pictures, messages, key=lambda message: message[1]))


def _play_images(topic: str, files: Series, frame_id: str, lens: Lens | None) -> Messages:
    for stamp, file in zip(files.times_ns.tolist(), files.values, strict=True):
        if lens:
            yield info_topic(topic), stamp, serialise_lens(lens, stamp, frame_id)
        try:
            data = file.read_bytes()
        except OSError as error:
            raise RecordingError(f"cannot read the image {file}: {error.strerror}") from error
        yield topic, stamp, cdr.compressed_image(stamp, frame_id, file.suffix[1:], data)


def with_clock(playback: Playback) -> Playback:
    """Add /clock, a hundred times in each recorded second, unless the recording has its own."""

    def messages() -> Messages:
        tick = None
        for message in playback.messages:
            if tick is None or message[1] - tick > LONGEST_PAUSE_NS:
                tick = message[1]
            while tick <= message[1]:
                yield "/clock", tick, cdr.clock(tick)
                tick += TICK_NS
            yield message

    if "/clock" in playback.types:
        return playback
    return Playback(playback.types | {"/clock": cdr.CLOCK}, messages())

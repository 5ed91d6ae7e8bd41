"""A recording as serialised messages, to publish or to write as a bag."""

import heapq
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from evidential_pose.arrays import Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import MAX_IMAGE_SIDE
from evidential_pose.messages import cdr
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.messages.depth import info_topic, serialise_lens
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.model.images import Lens
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.text.folder import TextFolder

TICK_NS = 10_000_000
LONGEST_PAUSE_NS = 3600 * 10**9


class Playback(NamedTuple):
    """Message types by topic, and (topic, time, CDR bytes) in order of time."""

    types: dict[str, str]
    messages: Iterator[tuple[str, int, bytes]]


def play_series(streams: dict[str, Series], frame_ids: Mapping[str, str]) -> Playback:
    """Return streams of poses or features, by topic, as PoseStamped or Float64MultiArray."""

    def messages(topic: str, series: Series) -> Iterator[tuple[str, int, bytes]]:
        for arrival, stamp, row in zip(
            series.arrivals_ns.tolist(), series.times_ns.tolist(), series.values, strict=True
        ):
            if series.message_type in DECODERS["features"]:
                yield topic, arrival, cdr.float64_array(row)
            else:
                yield topic, arrival, cdr.header(stamp, frame_ids[topic]) + cdr.doubles(row)

    merged = heapq.merge(*map(messages, streams, streams.values()), key=lambda message: message[1])
    return Playback({topic: series.message_type for topic, series in streams.items()}, merged)


def play(
    container: Bag | TextFolder, topics: dict[str, str], frame_id: str, fixed_frame_id: str
) -> Playback:
    """Return a bag's topics as recorded, or a folder's files on the topics given by role."""
    if isinstance(container, Bag):
        return Playback(container.types, container.serialised())
    names = {role: name for role in topics if (name := container.default(role, {}))}
    lists = {role: names.pop(role) for role in ("depth", "image") if role in names}
    streams = container.read(names, MAX_IMAGE_SIDE)
    frame_ids = {topics[role]: fixed_frame_id if role == "camera" else frame_id for role in streams}
    types, messages = play_series({topics[role]: v for role, v in streams.items()}, frame_ids)
    pictures = []
    for role, name in lists.items():
        lens = container.lens(name) if role == "depth" else None
        types[topics[role]] = cdr.COMPRESSED_IMAGE
        types |= {info_topic(topics[role]): CAMERA_INFO} if lens else {}
        pictures.append(_play_images(topics[role], *container.image_files(name), frame_id, lens))
    return Playback(types, heapq.merge(*pictures, messages, key=lambda message: message[1]))


def _play_images(
    topic: str, stamps_ns: Ints, files: list[Path], frame_id: str, lens: Lens | None
) -> Iterator[tuple[str, int, bytes]]:
    for stamp, file in zip(stamps_ns.tolist(), files, strict=True):
        if lens:
            yield info_topic(topic), stamp, serialise_lens(lens, stamp, frame_id)
        yield topic, stamp, cdr.compressed_image(stamp, frame_id, file.suffix[1:], _bytes(file))


def with_clock(playback: Playback) -> Playback:
    """Add /clock, a hundred times in each recorded second, unless the recording has its own."""

    def messages() -> Iterator[tuple[str, int, bytes]]:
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


def _bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise RecordingError(f"cannot read the image {file}: {error.strerror}") from error

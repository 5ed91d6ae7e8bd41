"""A recording as serialised messages, to publish or to write as a bag."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from evidential_pose.messages import cdr
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.text import TextFolder
from evidential_pose.recordings.track import Track


class Playback(NamedTuple):
    """Message types by topic, and (topic, time, CDR bytes) in order of time."""

    types: dict[str, str]
    messages: Iterator[tuple[str, int, bytes]]


def play_tracks(tracks: dict[str, Track], frame_id: str) -> Playback:
    """Return tracks of poses or features, by topic, as PoseStamped or Float64MultiArray."""

    def messages(topic: str, track: Track) -> Iterator[tuple[str, int, bytes]]:
        for arrival, stamp, row in zip(
            track.arrivals_ns.tolist(), track.times_ns.tolist(), track.values, strict=True
        ):
            if track.message_type in DECODERS["features"]:
                yield topic, arrival, cdr.float64_array(row)
            else:
                yield topic, arrival, cdr.header(stamp, frame_id) + cdr.doubles(row)

    merged = heapq.merge(*map(messages, tracks, tracks.values()), key=lambda message: message[1])
    return Playback({topic: track.message_type for topic, track in tracks.items()}, merged)


def play(container: Bag | TextFolder, topics: dict[str, str], frame_id: str) -> Playback:
    """Return a bag's topics as recorded, or a folder's files on the topics given by role."""
    if isinstance(container, Bag):
        return Playback(container.types, container.serialised())
    names = {role: name for role in topics if (name := container.default(role, {}))}
    return play_tracks({topics[role]: t for role, t in container.read(names).items()}, frame_id)

"""A recording as a ROS bag."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from evidential_pose.errors import RecordingError
from evidential_pose.inputs.images import ImageFormat
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.recordings.track import ImageTrackBuilder, Track, TrackBuilder

REFERENCE_NAMES = re.compile(
    r"reference|ground_?truth|mocap|vicon|optitrack|(\b|_)(gt|truth)(\b|_)", re.I
)


def is_bag(path: Path) -> bool:
    """Say whether the path is a bag, not a folder of text files."""
    return path.is_file() or (path / "metadata.yaml").exists()


class Bag:
    """Offers the topics of a bag as tracks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        with self._open() as reader:
            self.types = {c.topic: c.msgtype for c in reader.connections if c.msgcount}

    @contextmanager
    def _open(self) -> Iterator[AnyReader]:
        try:
            with AnyReader([self.path], default_typestore=get_typestore(Stores.LATEST)) as reader:
                yield reader
        except RecordingError:
            raise
        except Exception as error:  # A damaged file raises from zstd, SQLite and struct alike.
            raise RecordingError(f"cannot read {self.path} as a bag: {error}") from error

    def _topics_for(self, role: str) -> list[str]:
        decoders = DECODERS["pose" if role == "reference" else role]
        return sorted(topic for topic, kind in self.types.items() if kind in decoders)

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the one topic that can serve a role; several are an error."""
        topics = [topic for topic in self._topics_for(role) if topic not in taken.values()]
        if role in ("pose", "reference"):
            topics = [t for t in topics if bool(REFERENCE_NAMES.search(t)) == (role == "reference")]
        if len(topics) > 1:
            raise RecordingError(f"{self.path}: choose one of {', '.join(topics)} with --{role}")
        return next(iter(topics), None)

    def has(self, name: str) -> bool:
        """Say whether there are messages on such a topic."""
        return name in self.types

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        return f"its {role} topics are {', '.join(self._topics_for(role)) or 'none'}"

    def read(self, names: Mapping[str, str], image_size: ImageFormat | int) -> dict[str, Track]:
        """Read a track for each role, decoding only their topics."""
        for role, topic in names.items():
            if topic not in self._topics_for(role):
                raise RecordingError(
                    f"{self.path}: {topic} is a {self.types[topic]}; {self.choices(role)}"
                )
        builders = {
            role: ImageTrackBuilder(topic, self.types[topic], image_size)
            if role == "image"
            else TrackBuilder(topic, self.types[topic])
            for role, topic in names.items()
        }
        with self._open() as reader:
            wanted = [c for c in reader.connections if c.topic in names.values()]
            for connection, arrival_ns, data in reader.messages(wanted):
                message = reader.deserialize(data, connection.msgtype)
                for role, topic in names.items():
                    if topic == connection.topic:
                        decoder = DECODERS["pose" if role == "reference" else role][
                            connection.msgtype
                        ]
                        builders[role].add(arrival_ns, decoder(message))
        return {role: builder.build() for role, builder in builders.items()}

    def serialised(self) -> Iterator[tuple[str, int, bytes]]:
        """Yield every message as (topic, log time, CDR bytes)."""
        with self._open() as reader:
            for connection, arrival_ns, data in reader.messages():
                if not reader.is2:
                    data = bytes(reader.typestore.ros1_to_cdr(data, connection.msgtype))
                yield connection.topic, arrival_ns, data

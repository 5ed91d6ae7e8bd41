"""A recording as a ROS bag."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evidential_pose.errors import EvidentialPoseError, RecordingError
from evidential_pose.messages.decoders import (
    DECODERS,
    POSE_ROLES,
    Decoder,
    decoder_for,
    quality_fields,
    split_source,
)
from evidential_pose.messages.depth import lens_of
from evidential_pose.messages.detections import ARRAYS, DETECTIONS, POSE_ARRAY
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.messages.parts import Part
from evidential_pose.messages.transforms import (
    TF_MESSAGE,
    TransformFollower,
    static_topics,
    transforms_of,
)
from evidential_pose.model.images import ImageFormat, Lens, Pixels
from evidential_pose.recordings.definitions import converter, deserialiser
from evidential_pose.recordings.series import ImageSeriesBuilder, Series, SeriesBuilder
from evidential_pose.recordings.storage import Storage
from evidential_pose.recordings.tf_log import TfLog

REFERENCE_NAMES = re.compile(
    r"reference|ground_?truth|mocap|vicon|optitrack|(\b|_)(gt|truth)(\b|_)", re.I
)
Listener = Callable[[int, Any], object]


class Bag:
    """Offers the topics of a bag as streams."""

    def __init__(self, path: Path) -> None:
        self.path, self.storage = path, Storage(path)
        self.notes = self.storage.notes
        self._logs: dict[str | None, TfLog] = {}
        self.types = {name: t.message_type for name, t in self.storage.topics.items() if t.messages}

    def close(self) -> None:
        """Close the bag's files."""
        self.storage.close()

    def candidates(self, role: str) -> list[str]:
        """Return the topics whose type can serve a role."""
        kinds = {*DECODERS[role], *ARRAYS * (role in POSE_ROLES)}
        return sorted(topic for topic, kind in self.types.items() if kind in kinds)

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the one topic that can serve a role; several are an error."""
        if role == "camera":  # Nothing tells it from any other pose, so it has to be named.
            return None
        used = {split_source(name)[0] for name in taken.values()}
        topics = [topic for topic in self.candidates(role) if topic not in used]
        if role in ("pose", "reference"):
            topics = [t for t in topics if bool(REFERENCE_NAMES.search(t)) == (role == "reference")]
        topics = [t for t in topics if self.rank(t) == min(map(self.rank, topics))]
        if role == "features" and not topics and (topic := self.topic(taken.get("pose", ""))):
            # A model of Detection3DArray also serves plain poses, so its score has to be asked for.
            kind = self.types[topic]
            return taken["pose"] if quality_fields(kind) and kind != DETECTIONS else None
        if len(topics) > 1:
            raise RecordingError(f"{self.path}: choose one of {', '.join(topics)} with --{role}")
        return next(iter(topics), None)

    def rank(self, topic: str) -> int:
        """Return 0 for the likeliest poses. Tags may be landmarks, and a PoseArray particles."""
        kind = self.types[topic]
        return (kind in ARRAYS and kind != DETECTIONS) + (kind == POSE_ARRAY)

    def topic(self, name: str) -> str | None:
        """Return a source's topic as the bag spells it."""
        topic = split_source(name)[0]
        return next((t for t in (topic, f"/{topic}", topic.lstrip("/")) if t in self.types), None)

    def static_topic(self, topic: str) -> str | None:
        """Return the topic that has the static links of one such as /tf."""
        return next(filter(None, map(self.topic, static_topics(topic))), None)

    def has(self, name: str) -> bool:
        """Say whether the source's topic has messages."""
        return self.topic(name) is not None

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        names = self.candidates(role)
        if role == "features":
            names += [f"{t}:TARGET" for t, kind in self.types.items() if quality_fields(kind)]
        if role in POSE_ROLES and TF_MESSAGE in self.types.values():
            names.append("/tf:PARENT:CHILD")
        return f"its topics for the {role} are {', '.join(names) or 'none'}"

    def read(self, names: Mapping[str, str], image_size: ImageFormat | int) -> dict[str, Series]:
        """Read a series for each key, in one pass. A key is `ROLE` or `ROLE TAG`.

        A camera on /tf is no series: `tf_log` then returns its transforms.
        """
        listeners: list[tuple[str | None, Listener]] = []
        finishers: dict[str, Callable[[], Series]] = {}
        for key, name in names.items():
            role, topic, selector = key.split()[0], self.topic(name), split_source(name)[1]
            kind = self.types[topic or ""]
            static = self.static_topic(topic or "")
            decoder = decoder_for(role, kind, selector)
            if decoder is None:
                raise RecordingError(f"{self.path}: {name} is a {kind}; {self.choices(role)}")
            if role in ("reference", "camera") and kind == TF_MESSAGE:
                if topic not in self._logs:
                    log = self._logs[topic] = TfLog()
                    listeners += [
                        (t, partial(log.add, static=t == static)) for t in {topic, static}
                    ]
                if role == "reference":
                    finishers[key] = partial(self._logs[topic].series, name, selector)
                continue
            builder = (
                ImageSeriesBuilder(name, kind, image_size, ImageReader(self.path, topic or ""))
                if role == "image"
                else SeriesBuilder(name, kind)
            )
            listeners.append((topic, partial(_collect, decoder, builder)))
            if isinstance(decoder, TransformFollower):
                listeners.append((static, partial(_collect_static, decoder)))
            columns = quality_fields(kind, selector) if role == "features" else ()
            finishers[key] = partial(_finish, decoder, builder, columns)
        try:
            self.visit(listeners)
            return {key: finish() for key, finish in finishers.items()}
        except EvidentialPoseError as error:
            where = "" if str(self.path) in str(error) else f"{self.path}: "
            raise RecordingError(f"{where}{error}") from error

    def lens(self, images: str) -> Lens | None:
        """Return the first intrinsics that are published beside these images."""
        topic, storage = self.topic(images) or "", self.storage
        topics = [name for name, kind in self.types.items() if kind == CAMERA_INFO]
        beside = [name for name in topics if topic.startswith(name.rpartition("/")[0] + "/")]
        if not (topics := beside or topics * (len(topics) == 1)):
            return None
        read = deserialiser(storage.topics[name := max(topics, key=len)], storage.is_ros1)
        with storage.errors():
            found = (lens_of(read(data), topic) for *_, data in storage.messages([name]))
            return next(filter(None, found), None)

    def tf_log(self, name: str) -> TfLog:
        """Return the transforms that `read` collected for a source, if they join its frames."""
        log = self._logs[self.topic(name)]
        log.check(f"{self.path}: {name}", split_source(name)[1])
        return log

    def visit(self, listeners: list[tuple[str | None, Listener]]) -> None:
        """Decode each message of the named topics once, and pass it to their listeners."""
        by_topic: dict[str, list[Listener]] = {}
        for topic, listener in listeners:
            if topic is not None:
                by_topic.setdefault(topic, []).append(listener)
        storage = self.storage
        readers = {
            topic: deserialiser(storage.topics[topic], storage.is_ros1) for topic in by_topic
        }
        with storage.errors():
            for topic, arrival_ns, data in storage.messages(by_topic):
                message = readers[topic](data)
                for listener in by_topic[topic]:
                    listener(arrival_ns, message)

    def serialised(self) -> Iterator[tuple[str, int, bytes]]:
        """Yield every message as (topic, log time, CDR bytes)."""
        for topic, arrival_ns, data in self.storage.messages(self.types):
            is_old = self.storage.is_ros1
            yield topic, arrival_ns, converter(self.storage.topics[topic])(data) if is_old else data


class ImageReader:
    """Reads a topic's images again by their rows, which mostly come in order."""

    def __init__(self, path: Path, topic: str) -> None:
        self._path, self._topic, self._row = path, topic, math.inf
        self._messages: Iterator[Callable[[], Part]] = iter(())

    def __call__(self, row: int) -> Pixels:
        return np.asarray(self.part(row).values)

    def part(self, row: int) -> Part:
        """Return a row's image, or its fault."""
        if row < self._row:
            self._messages, self._row = _image_messages(self._path, self._topic), -1
        while self._row < row:
            self._decode, self._row = next(self._messages), self._row + 1
        return self._decode()


def _image_messages(path: Path, topic: str) -> Iterator[Callable[[], Part]]:
    with closing(Storage(path)) as storage:
        read = deserialiser(storage.topics[topic], storage.is_ros1)
        decode = DECODERS["image"][storage.topics[topic].message_type]
        for _, _, data in storage.messages([topic]):
            yield partial(lambda data: decode(read(data)), data)


def _collect(decoder: Decoder, builder: SeriesBuilder, arrival_ns: int, message: Any) -> None:
    for part in decoder(message):
        builder.add(arrival_ns, part)


def _collect_static(follower: TransformFollower, _: int, message: Any) -> None:
    follower.add_static(transforms_of(message, static=True))


def _finish(decoder: Decoder, builder: SeriesBuilder, columns: tuple[str, ...]) -> Series:
    series = replace(builder.build(), columns=columns)
    if not len(series.values):
        problem = decoder.problem() if isinstance(decoder, TransformFollower) else ""
        raise RecordingError(f"{series.name} gives no pose: {problem or 'no link of it moves'}")
    return series

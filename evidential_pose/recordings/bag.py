"""A recording as a ROS bag."""

import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from evidential_pose.arrays import Floats
from evidential_pose.errors import EvidentialPoseError, RecordingError
from evidential_pose.messages.decoders import (
    DECODERS,
    POSE_ROLES,
    Decoder,
    decoder_for,
    quality_fields,
    split_source,
)
from evidential_pose.messages.depth import Shot, lens_of
from evidential_pose.messages.detections import ARRAYS, DETECTIONS, POSE_ARRAY, ArrayFollower
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.messages.parts import Part, raw_pose_parts, stamp_of
from evidential_pose.messages.transforms import (
    TF_MESSAGE,
    TransformFollower,
    static_topics,
    transforms_of,
)
from evidential_pose.model.images import Lens
from evidential_pose.model.inputs import POSE_STAMPED
from evidential_pose.recordings.definitions import converter
from evidential_pose.recordings.series import Series, SeriesBuilder
from evidential_pose.recordings.storage import Storage
from evidential_pose.recordings.text.folder import TextFolder
from evidential_pose.recordings.tf_log import TfLog

REFERENCE_NAMES = re.compile(
    r"reference|ground_?truth|mocap|vicon|optitrack|(\b|_)(gt|truth)(\b|_)", re.I
)
REGISTERED = re.compile("aligned|registered", re.I)
Listener = Callable[[int, Any], object]


class Bag(Storage):
    """Offers the topics of a bag as streams."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.types = {name: t.message_type for name, t in self.topics.items() if t.messages}
        self.files = TextFolder(path, self.notes)
        """Serves the sources that are no topics."""
        self._logs: dict[str, TfLog] = {}

    def candidates(self, role: str) -> list[str]:
        """Return the topics whose type can serve a role."""
        if role == "depth":  # Images that are registered to the colour's go before others.
            topics = [topic for topic in self.candidates("image") if "depth" in topic.lower()]
            topics = [t for t in topics if t.rpartition("/")[0] not in topics]  # Transports.
            return list(filter(REGISTERED.search, topics)) or topics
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

    def _static_topic(self, topic: str) -> str | None:
        """Return the topic that has the static links of one such as /tf."""
        return next(filter(None, map(self.topic, static_topics(topic))), None)

    def has(self, name: str) -> bool:
        """Say whether the source's topic has messages."""
        return self.topic(name) is not None

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        names = self.candidates("image" if role == "depth" else role)
        if role == "features":
            names += [f"{t}:TARGET" for t, kind in self.types.items() if quality_fields(kind)]
        if role in POSE_ROLES and TF_MESSAGE in self.types.values():
            names.append("/tf:PARENT:CHILD")
        return f"its topics for the {role} are {', '.join(names) or 'none'}"

    def read(self, names: Mapping[str, str], cameras: Floats | None = None) -> dict[str, Series]:
        """Read a series of numbers for each key, in one pass. A key is `ROLE` or `ROLE TAG`.

        A camera on /tf is no series: `tf_log` then has its transforms. Given the camera's (n, 7)
        pose at each of an array's messages, its detections are matched in the fixed frame.
        """
        listeners: list[tuple[str | None, Listener]] = []
        finishers: dict[str, Callable[[], Series]] = {}
        raw = {t for t, kind in self.types.items() if kind == POSE_STAMPED and not self.is_ros1}
        raw -= {self.topic(name) or "" for key, name in names.items() if key not in POSE_ROLES}
        for key, name in names.items():
            role, topic, selector = key.split()[0], self.topic(name), split_source(name)[1]
            if not topic:
                finishers[key] = partial(self.files.series, role, name)
            elif role in ("reference", "camera") and self.types[topic] == TF_MESSAGE:
                listeners += self._tf_listeners(topic)
                if role == "reference":
                    finishers[key] = partial(self._logs[topic].series, name, selector)
            elif decoder := decoder_for(role, kind := self.types[topic], selector):
                if cameras is not None and kind in ARRAYS:
                    decoder = _seen_from(cameras, ArrayFollower([selector], kind), role)
                decoder = raw_pose_parts if topic in raw else decoder
                builder = SeriesBuilder(name, kind)
                listeners.append((topic, partial(_collect, decoder, builder)))
                if isinstance(decoder, TransformFollower):
                    listeners.append((self._static_topic(topic), partial(_collect_static, decoder)))
                columns = quality_fields(kind, selector) if role == "features" else ()
                finishers[key] = partial(_finish, decoder, builder, columns)
            else:
                raise self._unfit(role, name)
        try:
            self.visit(listeners, raw)
            return {key: finish() for key, finish in finishers.items()}
        except EvidentialPoseError as error:
            where = "" if str(self.path) in str(error) else f"{self.path}: "
            raise RecordingError(f"{where}{error}") from error

    def _unfit(self, role: str, name: str) -> RecordingError:
        kind = self.types[self.topic(name) or ""]
        return RecordingError(f"{self.path}: {name} is a {kind}; {self.choices(role)}")

    def shots(self, name: str) -> Iterator[tuple[int, Shot]]:
        """Yield a source's images with their times of arrival. They outlast the bag's closing."""
        if not (topic := self.topic(name)):
            yield from self.files.shots(name)
            return
        if not (decode := DECODERS["image"].get(self.types[topic])):
            raise self._unfit("image", name)
        cursor, row = _Cursor(self.path, topic), 0
        part_at = lru_cache(1)(lambda row: decode(cursor.seek(row)[1]))
        while found := cursor.seek(row):
            header = found[1].header
            yield found[0], Shot(stamp_of(header), header.frame_id, partial(part_at, row))
            row += 1

    def lens(self, images: str) -> Lens | None:
        """Return the first intrinsics that are published beside these images."""
        if not (topic := self.topic(images)):
            return self.files.lens(images)
        topics = [name for name, kind in self.types.items() if kind == CAMERA_INFO]
        beside = [name for name in topics if topic.startswith(name.rpartition("/")[0] + "/")]
        nearest = sorted(beside or topics * (len(topics) == 1), key=len)[-1:]
        return next(filter(None, (lens_of(m, topic) for *_, m in self.decoded(nearest))), None)

    def _tf_listeners(self, topic: str) -> list[tuple[str | None, Listener]]:
        if topic in self._logs:
            return []
        log, names = self._logs.setdefault(topic, TfLog()), {self._static_topic(topic) or topic}
        return [(n, partial(log.add, static=n.endswith("_static"))) for n in names | {topic}]

    def tf_log(self, name: str) -> TfLog:
        """Return the transforms of a source such as /tf, with its static ones."""
        self.visit(self._tf_listeners(topic := self.topic(name) or ""))
        return self._logs[topic]

    def tf_logs(self) -> dict[str, TfLog]:
        """Robots in namespaces may use the same frames, so each topic has a tree of its own."""
        topics = sorted((name for name, kind in self.types.items() if kind == TF_MESSAGE), key=len)
        moving = [name for name in topics if not name.endswith("_static")]
        return {name: self.tf_log(name) for name in moving or topics}

    def visit(self, listeners: list[tuple[str | None, Listener]], raw: Container[str] = ()) -> None:
        """Decode each message of the named topics once, and pass it to their listeners."""
        by_topic = {t: [one for own, one in listeners if own == t] for t, _ in listeners if t}
        with self.errors():
            for topic, arrival_ns, message in self.decoded(by_topic, raw):
                for listener in by_topic[topic]:
                    listener(arrival_ns, message)

    def serialised(self) -> Iterator[tuple[str, int, bytes]]:
        """Yield every message as (topic, log time, CDR bytes)."""
        for topic, arrival_ns, data in self.messages(self.types):
            yield topic, arrival_ns, converter(self.topics[topic])(data) if self.is_ros1 else data


class _Cursor:
    """Reads a topic's messages by their rows, which mostly come in order."""

    def __init__(self, path: Path, topic: str) -> None:
        self._path, self._topic, self._row = path, topic, math.inf

    def _messages(self) -> Iterator[tuple[int, Any]]:
        with closing(Storage(self._path)) as storage:
            yield from (found[1:] for found in storage.decoded([self._topic]))

    def seek(self, row: int) -> Any:
        """Return a row's log time and message; None after the last."""
        if row < self._row:
            self._rest, self._row = self._messages(), -1
        while self._row < row:
            self._found, self._row = next(self._rest, None), self._row + 1
        return self._found


def _seen_from(cameras: Floats, follower: ArrayFollower, role: str) -> Decoder:
    """An array whose camera is not known is not matched, and will be refused for that."""
    rows = iter(cameras.tolist())

    def decode(message: Any) -> list[Part]:
        array, camera = follower.read(message), next(rows)
        is_blind = array.found and math.isnan(camera[0])
        [part] = [array.nothing] if is_blind else follower.follow(array, camera)
        return [part._replace(values=part.quality) if role == "features" else part]

    return decode


def _collect(decoder: Decoder, builder: SeriesBuilder, arrival_ns: int, message: Any) -> None:
    for part in decoder(message):
        builder.add(arrival_ns, part)


def _collect_static(follower: TransformFollower, _: int, message: Any) -> None:
    follower.add_static(transforms_of(message, static=True))


def _finish(decoder: Decoder, builder: SeriesBuilder, columns: tuple[str, ...]) -> Series:
    if not len((series := builder.build()).values):
        problem = decoder.problem() if isinstance(decoder, TransformFollower) else ""
        raise RecordingError(f"{series.name} gives no pose: {problem or 'no link of it moves'}")
    return replace(series, columns=columns)

"""The node's subscriptions, joined into frames."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import EvidentialPoseError, SettingsError
from evidential_pose.frames import Frame
from evidential_pose.messages.decoders import Decoder, decoder_for, split_source
from evidential_pose.messages.detections import ARRAYS, POSE_ARRAY, Array, ArrayFollower
from evidential_pose.messages.images import CAMERA_INFO, camera_intrinsics
from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.messages.parts import Part
from evidential_pose.messages.transforms import TF_MESSAGE, TransformFollower
from evidential_pose.model.images import Intrinsics
from evidential_pose.model.inputs import InputDescription
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.ros.backlog import Backlog
from evidential_pose.ros.camera import camera_input
from evidential_pose.ros.depth import DepthInput
from evidential_pose.ros.objects import Seen
from evidential_pose.ros.parameters import declare_fixed, declare_source
from evidential_pose.ros.runtime import listen_to_static, message_class, subscribe, take
from evidential_pose.ros.travel import travel_input
from evidential_pose.takeover.freshness import LEAST_TIMEOUT

DEPTHS = {"pose": 200, "features": 200, "image": 4}
CATCH_UP = 0.01
"""Seconds for which a backlog is worked off before the executor, and the heartbeat, get a turn."""
SELECTORS = {
    "pose": ("pose_target", "PARENT:CHILD on /tf, or a detection's class or id; else the model's."),
    "features": (
        "feature_fields",
        "Field paths joined by commas, or a tag's id; else the model's.",
    ),
}


class Unmatched(NamedTuple):
    """An array, and what will choose among its detections."""

    follower: ArrayFollower
    array: Array


class Inputs:
    """Subscribes to the streams that a model takes."""

    def __init__(
        self,
        node: Node,
        trained: InputDescription,
        names: Sequence[str],
        has_mesh: bool,
        deliver: Callable[[Sequence[Frame], Sequence[Seen] | None], None],
        missed: Callable[[int], None],
    ) -> None:
        """`deliver` gets a frame for each name, and from an array all detections that fit one."""
        self._node, self._deliver, self._missed = node, deliver, missed
        self._names = names
        self._numbers: dict[str, int] = {}
        self._decoders: dict[str, Decoder] = {}
        self._types = dict(trained.types)
        self._selectors = {"image": ""}
        self._sources = {role: declare_source(node, role) for role in (*DEPTHS, "camera_info")}
        for role, (name, meaning) in SELECTORS.items():
            remembered = split_source(getattr(trained.sources, role) or "")[1]
            if role == "pose" and trained.types.get(role) not in (TF_MESSAGE, *ARRAYS):
                remembered = ""  # It chose a body in a file.
            given = declare_fixed(node, name, "", meaning)
            self._selectors[role] = self._sources[role].selector or given or remembered
        if (
            "pose" in self._types
            and ":" in self._selectors["pose"]
            and self._types["pose"] not in ARRAYS
        ):
            self._types["pose"] = TF_MESSAGE
        is_shared = "features" in self._types and trained.sources.features == trained.sources.pose
        self._takes_quality = is_shared and self._types.get("pose") in ARRAYS
        """The features come in the detection that has the pose."""
        if self._takes_quality:
            del self._types["features"]
        if names and list(self._types) != ["pose"]:
            raise SettingsError("object_names needs a model that takes only poses or detections")
        if names and self._types["pose"] not in ARRAYS:
            self._types["pose"] = POSE_ARRAY
        # Within a node, DDS allows one type for a topic. The role that comes first sets it.
        first: dict[str, str] = {}
        for role, kind in self._types.items():
            self._types[role] = first.setdefault(self._sources[role].topic, kind)
        self._pairing = Pairing(list(self._types), skew_for(trained.period))
        self._follower: TransformFollower | None = None
        self._heard_ns = dict.fromkeys(self._types, 0)
        self._backlogs = {role: Backlog() for role in self._types}
        self._arrays: deque[Unmatched | None] = deque()
        """For each frame that waits for its camera or its depth."""
        self._depth: DepthInput | None = None
        self._placed: Callable[[Frame], None] = self._spread
        if (depth := declare_source(node, "depth")).is_named and not has_mesh:
            raise SettingsError("depth_topic checks the poses against the part's mesh; set mesh")
        if has_mesh:  # With a crop, input/camera_info is the colour image's.
            info = None if trained.crop else self._sources["camera_info"]
            self._depth = DepthInput(node, depth.topic, info, self._spread)
            self._placed = self._depth.add
        self.camera = camera_input(node, trained, self._placed)
        self._travel = travel_input(node)
        self._intrinsics: Intrinsics | None = None
        if trained.crop:
            qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            subscribe(node, CAMERA_INFO, self._sources["camera_info"].topic, qos, self._on_info)
        self._subscriptions = {role: self._subscribe(role) for role in self._types}

    def _on_info(self, message: Any, _: Any) -> None:
        self._intrinsics = camera_intrinsics(message, self._sources["image"].topic)

    @property
    def target(self) -> str:
        """The class or id that is followed, if one is set."""
        return self._selectors["pose"]

    @property
    def frames_read(self) -> list[str]:
        """The pair that is followed on /tf, if there is one."""
        return self._selectors["pose"].split(":") if self._follower else []

    def silence(self) -> str:
        """Say which topic has been silent longest."""
        role = min(self._heard_ns, key=self._heard_ns.__getitem__)
        problem = self._follower.problem() if self._follower and role == "pose" else ""
        return f"no input on {self._subscriptions[role].topic_name}" + (problem and f" ({problem})")

    def have_publishers(self) -> bool:
        """Say whether every topic still has one. On /tf, the node's own do not count."""
        node, topics = self._node, [one.topic_name for one in self._subscriptions.values()]
        own = [publisher.topic_name for publisher in node.publishers]
        return all(node.count_publishers(topic) > own.count(topic) for topic in topics)

    def has_stood(self, stride: Floats | None) -> bool:
        """Say whether the robot is known to have stayed within a stride since the last input."""
        return bool(self._travel and stride is not None and self._travel.is_within(stride))

    def delay(self) -> float:
        """Return the seconds for which slow links on /tf may hold a frame back."""
        return sum(source.delay() for source in (self._follower, self.camera) if source)

    def reset(self, slot: int) -> None:
        """Forget which of an array's objects was followed for this name."""
        if isinstance(decoder := self._decoders.get("pose"), ArrayFollower):
            decoder.reset(slot)

    def tick(self) -> None:
        """Release overdue frames, and look for other types on topics that are silent."""
        for backlog in self._backlogs.values():
            backlog.note_awake()
        if self.camera:
            self.camera.tick()
        if self._depth:
            self._depth.tick()
        if time.monotonic_ns() - min(self._heard_ns.values()) > LEAST_TIMEOUT * NS_PER_SECOND:
            self._follow_publishers()

    def _follow_publishers(self) -> None:
        """Switch a subscription to another usable type, if only that is being published."""
        changes, topics = {}, {role: s.topic_name for role, s in self._subscriptions.items()}
        for role, topic in topics.items():
            sharing = [name for name in topics if topics[name] == topic]
            kinds = [p.topic_type for p in self._node.get_publishers_info_by_topic(topic)]
            offered = [
                kind for kind in kinds if all(self._can_take(name, kind) for name in sharing)
            ]
            if offered and self._types[role] not in offered:
                changes[role] = min(offered)
        for role in changes:
            self._node.destroy_subscription(self._subscriptions.pop(role))
        self._types |= changes
        self._subscriptions |= {role: self._subscribe(role) for role in changes}

    def _can_take(self, role: str, kind: str) -> bool:
        try:
            return bool(message_class(kind) and self._decoder(role, kind))
        except EvidentialPoseError:
            return False

    def _decoder(self, role: str, kind: str) -> Decoder | None:
        if self._names:
            return ArrayFollower(self._names, kind) if kind in ARRAYS else None
        plain = role == "pose" and kind not in (TF_MESSAGE, *ARRAYS)
        return decoder_for(role, kind, "" if plain else self._selectors[role])

    def _subscribe(self, role: str) -> Subscription:
        kind, (topic, _, is_named) = self._types[role], self._sources[role]
        decoder = self._decoder(role, kind)
        if decoder is None:
            raise SettingsError(f"a {kind} cannot give the {role}; remap it, or set feature_fields")
        if isinstance(decoder, TransformFollower):
            self._follower = decoder
            topic = topic if is_named else "/tf"
            listen_to_static(self._node, topic, decoder.buffer)
        qos = QoSProfile(depth=DEPTHS[role], reliability=ReliabilityPolicy.BEST_EFFORT)
        self._decoders[role] = decoder
        return subscribe(self._node, kind, topic, qos, partial(self._wake, role))

    def _wake(self, role: str, message: Any, info: dict[str, Any]) -> None:
        self._receive(role, message, info)
        # A round through the executor costs half as much again as the frame's own work.
        deadline = time.monotonic() + CATCH_UP
        while self._take_waiting() and time.monotonic() < deadline:
            pass

    def _take_waiting(self) -> bool:
        """Take one message from each queue that has any, and say whether one had."""
        found = False
        for role, subscription in self._subscriptions.items():
            if taken := take(subscription):
                found = True
                self._receive(role, *taken)
        return found

    def _receive(self, role: str, message: Any, info: dict[str, Any]) -> None:
        decoder = self._decoders[role]
        # Sequence numbers belong to one publisher, and /tf has many.
        if (number := info.get("publication_sequence_number")) and decoder is not self._follower:
            if (skipped := number - self._numbers.get(role, number) - 1) > 0:
                self._missed(skipped)
            self._numbers[role] = number
        try:
            if isinstance(decoder, ArrayFollower):  # It is matched once its camera is known.
                array = decoder.read(message)
                parts: Sequence[Part] = [array.nothing._replace(values=Unmatched(decoder, array))]
            else:
                parts = decoder(message)
        except SettingsError as error:
            parts = [Part(None, (), fault=Reason(Kind.INVALID, str(error)))]
        for part in parts:
            self._heard_ns[role] = sent_ns = self._backlogs[role].sent_ns(info)
            # The time of reception still pairs messages that waited in a queue.
            self._pair(
                role, Arrival(info.get("received_timestamp") or time.time_ns(), part, sent_ns)
            )

    def _pair(self, role: str, arrival: Arrival) -> None:
        for group in self._pairing.add(role, arrival):
            lead = next(iter(group.values()))
            values = {name: member.part.values for name, member in group.items()}
            stamp_ns, part = lead.part.stamp_ns, lead.part
            frame = Frame(
                self._node.get_clock().now().nanoseconds if stamp_ns is None else stamp_ns,
                pose=values.get("pose"),
                features=values.get("features"),
                frame_id=part.frame_id,
                fault=self._pairing.fault(group),
                image=values.get("image"),
                child_frame_id=part.child_frame_id,
                covariance=part.covariance,
                twist_covariance=part.twist_covariance,
                intrinsics=self._intrinsics,
                sent_ns=lead.sent_ns,
            )
            is_array = isinstance(part.values, Unmatched)
            self._arrays.append(part.values if is_array else None)
            if self.camera:
                self.camera.add(lead.time_ns, frame)
            else:
                self._placed(frame)

    def _spread(self, frame: Frame) -> None:
        """Deliver a frame that has its camera. An array gives one for each name."""
        if self._travel:
            self._travel.start()
        if not (waiting := self._arrays.popleft()):
            self._deliver([frame], None)
            return
        follower, array = waiting
        fault = frame.fault if array.found else NO_REASON

        def member(part: Part) -> Frame:
            return frame._replace(
                pose=part.values,
                features=part.quality if self._takes_quality else frame.features,
                fault=fault or part.fault,
                covariance=part.covariance,
            )

        parts = follower.follow(array._replace(found=[]) if fault else array, frame.camera)
        seen = [Seen(one.label, member(one.part)) for one in follower.candidates(array)]
        self._deliver(list(map(member, parts)), seen if len(self._types) == 1 else None)

"""The node's subscriptions, joined into frames."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evidential_pose.arrays import NS_PER_SECOND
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
from evidential_pose.ros.runtime import FAST, Listener, Paced, listen_to_static, subscribe
from evidential_pose.ros.travel import Travel
from evidential_pose.takeover.freshness import LEAST_TIMEOUT

DEPTHS = {"pose": 200, "features": 200, "image": 4}
SELECTORS = {
    "pose": ("pose_target", "PARENT:CHILD on /tf, or a detection's class or id; else the model's."),
    "features": ("feature_fields", "Paths joined by commas, or a tag's id; else the model's."),
}


class Inputs:
    """Subscribes to the streams that a model takes. Roles on one topic share a subscription."""

    def __init__(
        self, node: Node, trained: InputDescription, names: Sequence[str], has_mesh: bool
    ) -> None:
        self._node, self._names = node, names
        sources = {role: declare_source(node, role) for role in (*DEPTHS, "camera_info")}
        self.selectors = {"image": ""}
        """By role. That of the pose is the class, the id or the pair of frames that is followed."""
        for role, (name, meaning) in SELECTORS.items():
            remembered = split_source(getattr(trained.sources, role) or "")[1]
            if role == "pose" and trained.types.get(role) not in (TF_MESSAGE, *ARRAYS):
                remembered = ""  # It chose a body in a file.
            given = declare_fixed(node, name, "", meaning)
            self.selectors[role] = sources[role].selector or given or remembered
        self._types = types = self._types_for(trained)
        self._pairing, self._paired = Pairing(list(types), skew_for(trained.period)), list[Frame]()

        if (depth := declare_source(node, "depth")).is_named and not has_mesh:
            raise SettingsError("depth_topic checks the poses against the part's mesh; set mesh")
        info = sources["camera_info"]  # With a crop, it is the colour image's.
        own_info = None if trained.crop else info
        self._depth = DepthInput(node, depth.topic, own_info) if has_mesh else None
        self._camera, self._cameras = camera_input(node, trained)
        self._joins = list(filter(None, (self._camera, self._depth.join if self._depth else None)))
        odometry = declare_source(node, "odometry")
        self.travel = Travel(node, odometry.topic) if odometry.is_named else None
        self._intrinsics: Intrinsics | None = None
        if trained.crop:
            on_info = partial(self._on_info, sources["image"].topic)
            subscribe(node, CAMERA_INFO, info.topic, FAST, on_info)

        self._roles: dict[str, list[str]] = defaultdict(list)
        for role, kind in types.items():
            is_tf = kind == TF_MESSAGE and not sources[role].is_named
            self._roles["/tf" if is_tf else sources[role].topic].append(role)
        self._backlogs = {topic: Backlog() for topic in self._roles}
        self._decoders: dict[str, Decoder] = {}
        self._listeners = []
        for topic, (role, *_) in self._roles.items():
            qos = QoSProfile(depth=DEPTHS[role], reliability=ReliabilityPolicy.BEST_EFFORT)
            callback_for = partial(self._callback_for, topic)
            self._listeners.append(Listener(node, types[role], topic, qos, callback_for))

    def _types_for(self, trained: InputDescription) -> dict[str, str]:
        """Return the roles that come in messages, each with the type that it starts with."""
        types = dict(trained.types)
        if "pose" in types and ":" in self.selectors["pose"] and types["pose"] not in ARRAYS:
            types["pose"] = TF_MESSAGE
        is_shared = "features" in types and trained.sources.features == trained.sources.pose
        self._takes_quality = is_shared and types.get("pose") in ARRAYS
        """The features come in the detection that has the pose."""
        if self._takes_quality:
            del types["features"]
        if self._names and list(types) != ["pose"]:
            raise SettingsError("object_names needs a model that takes only poses or detections")
        if self._names and types["pose"] not in ARRAYS:
            types["pose"] = POSE_ARRAY
        return types

    @property
    def follower(self) -> TransformFollower | None:
        """What follows the pose on /tf, if it is there."""
        decoder = self._decoders.get("pose")
        return decoder if isinstance(decoder, TransformFollower) else None

    @property
    def frames_read(self) -> list[str]:
        """The pair that is followed on /tf, if there is one."""
        return self.selectors["pose"].split(":") if self.follower else []

    @property
    def missed(self) -> int:
        """How many messages a full queue or the transport has dropped. /tf's cannot be counted."""
        return 0 if self.follower else sum(one.missed for one in self._backlogs.values())

    def silence(self) -> str:
        """Say which topic has been silent longest."""
        topic = min(self._roles, key=lambda topic: self._backlogs[topic].heard_ns)
        problem = self.follower.problem() if self.follower and "pose" in self._roles[topic] else ""
        return f"no input on {topic}" + (problem and f" ({problem})")

    def have_publishers(self) -> bool:
        """Say whether every topic still has one. On /tf, the node's own do not count."""
        own = [publisher.topic_name for publisher in self._node.publishers]
        return all(self._node.count_publishers(topic) > own.count(topic) for topic in self._roles)

    def delay(self) -> float:
        """Return the seconds for which slow links on /tf may hold a frame back."""
        of_camera = self._camera.delay if self._camera else 0.0
        return of_camera + (self.follower.delay() if self.follower else 0.0)

    def reset(self, slot: int) -> None:
        """Forget which of an array's objects was followed for this name."""
        if isinstance(decoder := self._decoders.get("pose"), ArrayFollower):
            decoder.reset(slot)

    def follow_publishers(self) -> None:
        """Look for other types on topics that may be silent."""
        since_ns = time.monotonic_ns() - LEAST_TIMEOUT * NS_PER_SECOND
        silent = (one for one in self._listeners if self._backlogs[one.topic].heard_ns < since_ns)
        for one in filter(None, (*silent, *self._cameras, self._depth)):
            one.follow()

    def frames(self, as_of_ns: int) -> Iterator[tuple[list[Frame], list[Seen] | None]]:
        """Yield a frame for each name, and from an array all the detections that fit one.

        Every camera pose and depth image that came before `as_of_ns` must have been taken.
        """
        frames, self._paired = self._paired, []
        for join in self._joins:
            join.waiting.extend((time.monotonic_ns(), frame) for frame in frames)
            frames = list(join.ready(as_of_ns))
        for frame in frames:
            if self._depth:
                self._depth.watch(frame)
            if self.travel:
                self.travel.start()
            array: object = frame.pose
            yield self._spread(frame, array) if isinstance(array, Array) else ([frame], None)

    def _on_info(self, image_topic: str, message: Any) -> None:
        self._intrinsics = camera_intrinsics(message, image_topic)

    def _decoder(self, role: str, kind: str) -> Decoder | None:
        if self._names:
            return ArrayFollower(self._names, kind) if kind in ARRAYS else None
        plain = role == "pose" and kind not in (TF_MESSAGE, *ARRAYS)
        return decoder_for(role, kind, "" if plain else self.selectors[role])

    def _callback_for(self, topic: str, kind: str) -> Paced | None:
        """Put the decoders for a type in force, if it can serve all the roles of its topic."""
        roles = self._roles[topic]
        try:
            decoders = {role: one for role in roles if (one := self._decoder(role, kind))}
        except EvidentialPoseError:
            if roles[0] not in self._decoders:
                raise
            return None
        if len(decoders) < len(roles):
            return None
        self._decoders |= decoders
        if "pose" in roles and self.follower:
            listen_to_static(self._node, topic, self.follower.buffer)
        return Paced(self._receive, decoders, self._backlogs[topic])

    def _receive(
        self, decoders: dict[str, Decoder], backlog: Backlog, message: Any, info: dict[str, Any]
    ) -> None:
        backlog.count(info)
        # The time of reception still pairs messages that waited in a queue.
        arrival_ns = info["received_timestamp"] or time.time_ns()
        for role, decoder in decoders.items():
            try:
                if isinstance(decoder, ArrayFollower):  # It is matched once its camera is known.
                    array = decoder.read(message)
                    parts: Sequence[Part] = [array.nothing._replace(values=array)]
                else:
                    parts = decoder(message)
            except SettingsError as error:
                parts = [Part(None, (), fault=Reason(Kind.INVALID, str(error)))]
            for part in parts:
                groups = self._pairing.add(role, Arrival(arrival_ns, part, backlog.sent_ns(info)))
                self._paired += map(self._frame_of, groups)

    def _frame_of(self, group: dict[str, Arrival]) -> Frame:
        _, part, sent_ns = next(iter(group.values()))
        values = {role: member.part.values for role, member in group.items()}
        return Frame(
            self._node.get_clock().now().nanoseconds if part.stamp_ns is None else part.stamp_ns,
            pose=values.get("pose"),
            features=values.get("features"),
            frame_id=part.frame_id,
            fault=self._pairing.fault(group),
            image=values.get("image"),
            child_frame_id=part.child_frame_id,
            covariance=part.covariance,
            twist_covariance=part.twist_covariance,
            intrinsics=self._intrinsics,
            sent_ns=sent_ns,
        )

    def _spread(self, frame: Frame, array: Array) -> tuple[list[Frame], list[Seen] | None]:
        follower, fault = self._decoders["pose"], frame.fault if array.found else NO_REASON
        assert isinstance(follower, ArrayFollower)

        def member(part: Part) -> Frame:
            return frame._replace(
                pose=part.values,
                features=part.quality if self._takes_quality else frame.features,
                fault=fault or part.fault,
                covariance=part.covariance,
            )

        parts = follower.follow(array._replace(found=[]) if fault else array, frame.camera)
        seen = [Seen(one.label, member(one.part)) for one in follower.candidates(array)]
        return list(map(member, parts)), seen if len(self._types) == 1 else None

"""The parts' meshes, and the depth images on `input/depth`, live."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evidential_pose.errors import SettingsError
from evidential_pose.frames import Frame
from evidential_pose.messages.decoders import DECODERS
from evidential_pose.messages.depth import DepthJoin, Shot, info_topic, lens_of
from evidential_pose.messages.detections import class_of
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.messages.parts import stamp_of
from evidential_pose.messages.transforms import TF_MESSAGE, transforms_of
from evidential_pose.model.inputs import IMAGE
from evidential_pose.predictor import Predictor
from evidential_pose.ros.camera import QOS as TF_QOS
from evidential_pose.ros.parameters import Source, declare_fixed
from evidential_pose.ros.runtime import (
    is_installed,
    listen_to_static,
    message_class,
    subscribe,
    take,
)

QOS = QoSProfile(depth=30, reliability=ReliabilityPolicy.BEST_EFFORT)
SILENCE = 5.0
"""Seconds of poses without depth, after which that is logged."""


class Meshes:
    """A predictor for each mesh, whose siblings follow the objects of that shape."""

    def __init__(self, node: Node, plain: Predictor) -> None:
        meaning = "The part's PLY, OBJ or STL file; or NAME=FILE for each object or class."
        given = declare_fixed(node, "mesh", "", meaning)
        scale = declare_fixed(node, "mesh_scale", "1.0", "Metres in one of the mesh's units.")
        try:
            self._files = {"": given} if given else {}
            if "=" in given:
                pairs = (item.split("=", 1) for item in given.split(","))
                self._files = {name.strip(): file.strip() for name, file in pairs}
            mesh_scale = float(scale)
        except ValueError:
            raise SettingsError(
                "mesh must be FILE or NAME=FILE,NAME=FILE, and mesh_scale a number"
            ) from None
        if self._files and plain.model.manifest.inputs.is_relative:
            raise SettingsError("a model of odometry has no part, so it takes no mesh")
        self._plain = plain
        self._shaped = {file: plain.with_mesh(file, mesh_scale) for file in self._files.values()}

    def __bool__(self) -> bool:
        return bool(self._files)

    def predictor_for(self, name: str) -> Predictor:
        """Return a new one for an object: with its own mesh, its class's, the only one, or none."""
        files = filter(None, map(self._files.get, (name, class_of(name), "")))
        return self._shaped.get(next(files, ""), self._plain).sibling()

    def acknowledge(self) -> None:
        """Forget what the depth has shown of the set-up."""
        for predictor in self._shaped.values():
            predictor.acknowledge()


class DepthInput:
    """Passes frames on once they have their depth, or must do without."""

    def __init__(
        self, node: Node, topic: str, info: Source | None, deliver: Callable[[Frame], None]
    ) -> None:
        """The intrinsics come from `info` if that is named, or else from beside the images."""
        self._node, self._topic, self._deliver, self._join = node, topic, deliver, DepthJoin()
        self._paired_at, self._may_follow_tf = time.monotonic(), is_installed(TF_MESSAGE)
        self._feeds: dict[Any, Callable[[Any], None]] = {}
        self._info = info.topic if info and info.is_named else info_topic(topic)
        self._subscribe(CAMERA_INFO, self._info, QOS, self._on_info)
        feed, self._is_settled = partial(self._on_image, IMAGE), False
        self._first = node.create_subscription(message_class(IMAGE), topic, feed, QOS)
        """It serves until a publisher is known."""
        self._feeds[self._first] = feed
        if self._may_follow_tf:
            listen_to_static(node, "/tf", self._join.buffer)

    def add(self, frame: Frame) -> None:
        """Take a frame that lacks only its depth."""
        self._join.waiting.append((time.monotonic_ns(), frame))
        self._release()

    def tick(self) -> None:
        """Give up on overdue images, and subscribe as the publishers offer."""
        self._release()
        if self._is_settled:
            self._drop_first()
            return
        offers = self._node.get_publishers_info_by_topic(self._topic)
        if kinds := DECODERS["image"].keys() & {one.topic_type for one in offers}:
            self._is_settled, qos = True, QOS
            # Best effort loses an image with any of its many fragments.
            if all(one.qos_profile.reliability == ReliabilityPolicy.RELIABLE for one in offers):
                qos = QoSProfile(depth=QOS.depth)
            if IMAGE not in kinds:  # Within a node, DDS allows one type for a topic.
                self._drop_first()
            kind = max(kinds)
            self._subscribe(kind, self._topic, qos, partial(self._on_image, kind))

    def _drop_first(self) -> None:
        if self._feeds.pop(self._first, None):
            self._node.destroy_subscription(self._first)

    def _on_info(self, message: Any) -> None:
        self._join.lens = lens_of(message, self._topic)

    def _on_image(self, kind: str, message: Any) -> None:
        decode = cache(partial(DECODERS["image"][kind], message))
        self._join.shots.append(Shot(stamp_of(message.header), message.header.frame_id, decode))

    def _on_tf(self, message: Any) -> None:
        for transform in transforms_of(message, static=False):
            self._join.buffer.add(transform)

    def _subscribe(
        self, kind: str, topic: str, qos: QoSProfile, feed: Callable[[Any], None]
    ) -> None:
        def wake(message: Any, _: Any) -> None:
            feed(message)
            self._release()

        self._feeds[subscribe(self._node, kind, topic, qos, wake)] = feed

    def _release(self) -> None:
        """An image that waits in a queue has come in time, so the queues are emptied first."""
        if not self._join.waiting:
            return
        for subscription, feed in self._feeds.items():
            for _ in range(TF_QOS.depth):
                if not (taken := take(subscription)):
                    break
                feed(taken[0])
        for frame in self._join.ready(time.monotonic_ns()):
            self._watch(frame)
            self._deliver(frame)

    def _watch(self, frame: Frame) -> None:
        if self._join.lacks_link and self._may_follow_tf:  # Most cells need no moving link.
            self._may_follow_tf = False
            self._subscribe(TF_MESSAGE, "/tf", TF_QOS, self._on_tf)
        if frame.depth is not None:
            self._paired_at = time.monotonic()
        elif not frame.fault and time.monotonic() - self._paired_at > SILENCE:
            text = f"no image on {self._topic} has the poses' stamps, so they go unchecked"
            self._node.get_logger().warning(text, throttle_duration_sec=60.0)

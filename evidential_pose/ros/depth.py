"""The parts' meshes, and the depth images on `input/depth`, live."""

import time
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
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import IMAGE
from evidential_pose.predictor import Predictor
from evidential_pose.ros.parameters import Source, declare_fixed
from evidential_pose.ros.runtime import (
    is_installed,
    listen_to_static,
    listen_to_tf,
    message_class,
    subscribe,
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


class DepthInput:
    """Feeds a join with the depth images, their intrinsics and their links in TF."""

    def __init__(self, node: Node, topic: str, info: Source | None) -> None:
        """The intrinsics come from `info` if that is named, or else from beside the images."""
        self._node, self._topic, self.join, self._is_settled = node, topic, DepthJoin(), False
        self._paired_at, self._may_follow_tf = time.monotonic(), is_installed(TF_MESSAGE)
        named = info.topic if info and info.is_named else info_topic(topic)
        subscribe(node, CAMERA_INFO, named, QOS, self._on_info)
        feed = partial(self._on_image, IMAGE)
        self._first = node.create_subscription(message_class(IMAGE), topic, feed, QOS)
        """It serves until a publisher is known."""
        if self._may_follow_tf:
            listen_to_static(node, "/tf", self.join.buffer)

    def follow(self) -> None:
        """Subscribe as the first publishers offer."""
        if self._is_settled:
            self._node.destroy_subscription(self._first)
            return
        offers = self._node.get_publishers_info_by_topic(self._topic)
        if kinds := DECODERS["image"].keys() & {one.topic_type for one in offers}:
            self._is_settled, kind, qos = True, max(kinds), QOS
            # Best effort loses an image with any of its many fragments.
            if all(one.qos_profile.reliability == ReliabilityPolicy.RELIABLE for one in offers):
                qos = QoSProfile(depth=QOS.depth)
            if kind != IMAGE:  # Within a node, DDS allows one type for a topic.
                self._node.destroy_subscription(self._first)
            subscribe(self._node, kind, self._topic, qos, partial(self._on_image, kind))

    def watch(self, frame: Frame) -> None:
        """See what a frame has got from the join."""
        if self.join.lacks_link and self._may_follow_tf:  # Most cells need no moving link.
            self._may_follow_tf = False
            listen_to_tf(self._node, "/tf", self.join.buffer)
        if frame.depth is not None:
            self._paired_at = time.monotonic()
        elif not frame.fault and time.monotonic() - self._paired_at > SILENCE:
            text = f"no image on {self._topic} has the poses' stamps, so they go unchecked"
            self._node.get_logger().warning(text, throttle_duration_sec=60.0)

    def _on_info(self, message: Any) -> None:
        self.join.lens = lens_of(message, self._topic)

    def _on_image(self, kind: str, message: Any) -> None:
        decode = cache(partial(DECODERS["image"][kind], message))
        self.join.shots.append(Shot(stamp_of(message.header), message.header.frame_id, decode))

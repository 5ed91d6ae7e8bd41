"""The camera's pose, live: from `input/camera`, or from /tf."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from evidential_pose.errors import RosError, SettingsError
from evidential_pose.frames import Frame
from evidential_pose.messages.camera import CameraJoin, own_transform
from evidential_pose.messages.decoders import DECODERS, split_source
from evidential_pose.messages.transforms import TF_MESSAGE, transforms_of
from evidential_pose.model.inputs import POSE_STAMPED, InputDescription
from evidential_pose.ros.parameters import declare_fixed, declare_source
from evidential_pose.ros.runtime import is_installed, listen_to_static, subscribe, take

PLAIN_TYPES = set(DECODERS["camera"])
QOS = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""A second of a fast arm's poses, so that none is lost while the node is busy."""


def camera_input(
    node: Node, trained: InputDescription, deliver: Callable[[Frame], None]
) -> "CameraInput | None":
    """Return the input if the model needs one, or takes one and its source is named."""
    source = declare_source(node, "camera")
    target = declare_fixed(node, "camera_target", "", "FIXED:CAMERA on /tf; else the model's.")
    target = source.selector or target
    wanted = trained.camera_type or (trained.is_untrained and (target or source.is_named))
    return CameraInput(node, trained, source.topic, target, deliver) if wanted else None


class CameraInput:
    """Passes frames on once they have their camera. A plain topic, if it speaks, overrules /tf."""

    def __init__(
        self,
        node: Node,
        trained: InputDescription,
        topic: str,
        target: str,
        deliver: Callable[[Frame], None],
    ) -> None:
        self._node, self._topic, self._deliver = node, topic, deliver
        remembered = split_source(trained.sources.camera or "")[1]
        selector = target or (remembered if trained.camera_type == TF_MESSAGE else "")
        self._join = CameraJoin(selector)
        self._feeds: dict[Any, Callable[[Any], None]] = {}
        self._plain: Any = None
        self._has_spoken = False
        is_tf = topic.rpartition("/")[2] == "tf"
        if not is_tf:
            self._listen(
                trained.camera_type if trained.camera_type in PLAIN_TYPES else POSE_STAMPED
            )
        elif not selector:
            raise SettingsError(
                f"the camera's topic is {topic}, so set camera_target to FIXED:CAMERA"
            )
        try:
            if selector:
                self._listen_to_tf(topic if is_tf else "/tf")
            elif is_installed(TF_MESSAGE):  # For the mount, if the topic's poses are a body's.
                listen_to_static(node, "/tf", self._join.buffer)
        except RosError as error:
            if target or is_tf:
                raise
            node.get_logger().warning(f"{error}, or publish the camera's pose on {topic}")

    def add(self, arrival_ns: int, frame: Frame) -> None:
        """Take a frame that lacks only its camera."""
        self._join.waiting.append((arrival_ns, frame))
        self._release(arrival_ns)

    def delay(self) -> float:
        """Return the seconds for which a slow link may hold a frame back."""
        return self._join.delay

    def tick(self) -> None:
        """Give up on overdue frames, and switch to another usable type if only that is offered."""
        self._release(time.time_ns())
        is_silent, self._has_spoken = not self._has_spoken, False
        if self._plain and is_silent:
            publishers = self._node.get_publishers_info_by_topic(self._plain.topic_name)
            offered = PLAIN_TYPES & {publisher.topic_type for publisher in publishers}
            if offered and self._kind not in offered:
                del self._feeds[self._plain]
                self._node.destroy_subscription(self._plain)
                self._listen(min(offered))

    def _listen(self, kind: str) -> None:
        decode, buffer = DECODERS["camera"][kind], self._join.buffer

        def feed(message: Any) -> None:
            self._has_spoken = True
            buffer.add(own_transform(decode(message)))

        self._kind, self._plain = kind, self._subscribe(kind, self._topic, QOS, feed)

    def _listen_to_tf(self, topic: str) -> None:
        def feed(message: Any) -> None:
            for transform in transforms_of(message, static=False):
                self._join.buffer.add(transform)

        self._subscribe(TF_MESSAGE, topic, QOS, feed)
        listen_to_static(self._node, topic, self._join.buffer)

    def _subscribe(
        self, kind: str, topic: str, qos: QoSProfile, feed: Callable[[Any], None]
    ) -> Any:
        def wake(message: Any, _: Any) -> None:
            feed(message)
            self._release(0)

        subscription = subscribe(self._node, kind, topic, qos, wake)
        self._feeds[subscription] = feed
        return subscription

    def _release(self, now_ns: int) -> None:
        """A camera pose that waits in a queue has come in time, so the queues are emptied first."""
        if self._join.waiting:
            for subscription, feed in self._feeds.items():
                for _ in range(QOS.depth):
                    if not (taken := take(subscription)):
                        break
                    feed(taken[0])
            for frame in self._join.ready(now_ns):
                self._deliver(frame)

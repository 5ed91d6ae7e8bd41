"""Start and stop rclpy, and open topics."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from importlib import import_module
from typing import Any

import rclpy
from rclpy.exceptions import NameValidationException, ParameterException
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription

from evidential_pose.errors import RosError, SettingsError
from evidential_pose.geometry.tf import TransformBuffer
from evidential_pose.messages.readers import READERS, Reader
from evidential_pose.messages.transforms import (
    TF_MESSAGE,
    StaticLinks,
    static_topics,
    transforms_of,
)

HEARTBEAT = 0.1
OUTPUT = QoSProfile(depth=100)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FAST = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
"""A second of a fast arm's poses, so that none is lost while the node is busy."""
OVERRIDABLE = QoSOverridingOptions(
    [QoSPolicyKind[name] for name in ("HISTORY", "DEPTH", "RELIABILITY", "DURABILITY")]
)


class Paced(partial[None]):
    """A callback that gets one message in a round, with its info. Any other gets all that wait."""


@contextmanager
def ros_context(args: Sequence[str] = ()) -> Iterator[None]:
    """Run rclpy without its signal handlers, which would cut off the last messages."""
    try:
        rclpy.init(args=list(args), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise RosError(f"cannot start ROS 2: {' '.join(str(error).split())}") from error
    try:
        yield
    finally:
        rclpy.shutdown()


@contextmanager
def own_node(name: str) -> Iterator[Node]:
    """Run a node of its own. One that is left to Python's exit can crash Fast DDS."""
    with ros_context():
        node = Node(name, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()


def message_class(name: str) -> Any:
    """Return the class of a type such as `nav_msgs/msg/Odometry`."""
    module, _, kind = name.replace("/", ".").rpartition(".")
    try:
        return getattr(import_module(module), kind)
    except (ImportError, AttributeError) as error:
        raise RosError(f"the message type {name} is not installed; install its package") from error


def is_installed(name: str) -> bool:
    """Say whether a message type is."""
    with suppress(RosError):
        return bool(message_class(name))
    return False


def _opened(create: Callable[..., Any], kind: str, topic: str, qos: QoSProfile, **more: Any) -> Any:
    """rclpy writes `qos_overrides.*` into the profile, so it gets a copy."""
    more |= {"qos_profile": copy(qos), "qos_overriding_options": OVERRIDABLE}
    try:
        return create(message_class(kind), topic, **more)
    except (RuntimeError, ValueError, ParameterException, NameValidationException) as error:
        raise SettingsError(f"cannot open {topic}: {' '.join(str(error).split())}") from error


def advertise(node: Node, kind: str, topic: str, qos: QoSProfile = OUTPUT) -> Publisher:
    """Return a publisher that obeys `qos_overrides.*`."""
    return _opened(node.create_publisher, kind, topic, qos)


def subscribe(
    node: Node, kind: str, topic: str, qos: QoSProfile, callback: Callable[..., None]
) -> Subscription:
    """Return a subscription that obeys `qos_overrides.*`."""
    if not (read := READERS.get(kind)):
        return _opened(node.create_subscription, kind, topic, qos, callback=callback)
    marked = Paced if isinstance(callback, Paced) else partial
    on_bytes = marked(lambda data, *info: callback(read(Reader(data)), *info))
    return _opened(node.create_subscription, kind, topic, qos, callback=on_bytes, raw=True)


class Listener:
    """A subscription that can change its type. `callback_for` has None for one it cannot take."""

    def __init__(
        self,
        node: Node,
        kind: str,
        topic: str,
        qos: QoSProfile,
        callback_for: Callable[[str], Callable[..., None] | None],
    ) -> None:
        self._node, self.topic, self._qos, self._callback_for = node, topic, qos, callback_for
        if not (callback := callback_for(kind)):
            raise SettingsError(f"{topic} cannot be a {kind}; remap it, or set feature_fields")
        self._kind, self._subscription = kind, subscribe(node, kind, topic, qos, callback)

    def follow(self) -> None:
        """Switch to another usable type, if only that is being published."""
        offered = {one.topic_type for one in self._node.get_publishers_info_by_topic(self.topic)}
        for kind in [] if self._kind in offered else sorted(filter(is_installed, offered)):
            if callback := self._callback_for(kind):
                self._node.destroy_subscription(self._subscription)
                self._subscription = subscribe(self._node, kind, self.topic, self._qos, callback)
                self._kind = kind
                return


def listen_to_tf(node: Node, topic: str, buffer: TransformBuffer) -> None:
    """Follow the moving links of a /tf topic."""

    def feed(message: Any) -> None:
        for transform in transforms_of(message, static=False):
            buffer.add(transform)

    subscribe(node, TF_MESSAGE, topic, FAST, feed)


def listen_to_static(node: Node, topic: str, buffer: TransformBuffer) -> None:
    """Follow the static links of a /tf topic."""
    links = StaticLinks(buffer)
    for index, name in enumerate(static_topics(node.resolve_topic_name(topic))):
        receive = partial(links.add, not index)
        node.create_subscription(message_class(TF_MESSAGE), name, receive, STATIC)

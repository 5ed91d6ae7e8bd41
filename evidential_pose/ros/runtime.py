"""Start and stop rclpy, and hide what differs between its releases."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from importlib import import_module
from typing import Any, cast

import rclpy
from rclpy.exceptions import NameValidationException, ParameterException
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription

from evidential_pose.errors import RosError, SettingsError
from evidential_pose.geometry.tf import TransformBuffer
from evidential_pose.messages.transforms import TF_MESSAGE, StaticLinks, static_topics

try:
    from rclpy.event_handler import PublisherEventCallbacks
except ImportError:  # Humble.
    from rclpy.qos_event import PublisherEventCallbacks

HAS_INFO = hasattr(Subscription, "CallbackType")
"""Whether a callback can be told a message's times. On Humble it cannot."""
HEARTBEAT = 0.1
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
OVERRIDABLE = QoSOverridingOptions(
    [QoSPolicyKind[name] for name in ("HISTORY", "DEPTH", "RELIABILITY", "DURABILITY")]
)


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


def message_class(name: str) -> Any:
    """Return the class of a type such as `nav_msgs/msg/Odometry`."""
    module, _, kind = name.replace("/", ".").rpartition(".")
    try:
        return getattr(import_module(module), kind)
    except (ImportError, AttributeError) as error:
        raise RosError(f"the message type {name} is not installed; install its package") from error


@contextmanager
def _overridable(topic: str, qos: QoSProfile | int) -> Iterator[dict[str, Any]]:
    """Yield the options that obey `qos_overrides.*`. rclpy writes those into the profile."""
    profile = QoSProfile(depth=qos) if isinstance(qos, int) else copy(qos)
    try:
        yield {"qos_profile": profile, "qos_overriding_options": OVERRIDABLE}
    except (RuntimeError, ValueError, ParameterException, NameValidationException) as error:
        raise SettingsError(f"cannot open {topic}: {' '.join(str(error).split())}") from error


def is_installed(name: str) -> bool:
    """Say whether a message type is."""
    with suppress(RosError):
        return bool(message_class(name))
    return False


def lean_publisher(node: Node, kind: str, topic: str, qos: QoSProfile | int) -> Publisher:
    """Return a publisher without rclpy's default event handlers, which every spin would poll."""
    events = PublisherEventCallbacks(use_default_callbacks=False)
    with _overridable(topic, qos) as options:
        return node.create_publisher(message_class(kind), topic, event_callbacks=events, **options)


def subscribe(
    node: Node,
    kind: str,
    topic: str,
    qos: QoSProfile,
    receive: Callable[[Any, dict[str, Any]], None],
) -> Subscription:
    """Subscribe with a callback that takes a message and its info, which may be empty."""
    callback = receive if HAS_INFO else lambda message: receive(message, {})
    with _overridable(topic, qos) as options:
        return node.create_subscription(message_class(kind), topic, callback, **options)


def listen_to_static(node: Node, topic: str, buffer: TransformBuffer) -> None:
    """Follow the static links of a /tf topic."""
    links = StaticLinks(buffer)
    for index, name in enumerate(static_topics(node.resolve_topic_name(topic))):
        receive = partial(links.add, not index)
        node.create_subscription(message_class(TF_MESSAGE), name, receive, STATIC)


def take(subscription: Any) -> tuple[Any, dict[str, Any]] | None:
    """Return a waiting message and its info, without a round through the executor.

    This is the one call outside rclpy's documented API. Every release's executor makes it, and on
    Humble nothing else tells how long a message has waited.
    """
    with subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, False)
    return cast("tuple[Any, dict[str, Any]] | None", taken)

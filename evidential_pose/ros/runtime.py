"""Start and stop rclpy, and find message classes by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, cast

import rclpy
from rclpy.event_handler import PublisherEventCallbacks
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from evidential_pose.errors import RosError

HEARTBEAT = 0.1
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
STATIC = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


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


def lean_publisher(node: Node, kind: str, topic: str, qos: QoSProfile | int) -> Publisher:
    """Return a publisher without rclpy's default event handlers, which every spin would poll."""
    events = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(message_class(kind), topic, qos, event_callbacks=events)


def take(subscription: Any) -> tuple[Any, dict[str, Any]] | None:
    """Return a waiting message and its info, without a round through the executor."""
    with subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, False)
    return cast("tuple[Any, dict[str, Any]] | None", taken)

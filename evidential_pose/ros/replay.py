"""Publish a recording on live topics."""

import logging
import re
import time

from rclpy.duration import Duration
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.publisher import Publisher

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import RosError
from evidential_pose.recordings.playback import LONGEST_PAUSE_NS, Playback
from evidential_pose.ros.runtime import STATIC, message_class, own_node

SETTLE = 0.5
"""Seconds for a listener's remaining topics to match after its first."""

logger = logging.getLogger("evidential_pose")


def replay_alone(playback: Playback, rate: float, wait: float) -> int:
    """Wait up to `wait` seconds for a listener, publish, and return the number of messages."""
    with own_node("evidential_pose_replay") as node:
        publishers = _publishers(node, playback)
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            if any(p.get_subscription_count() for to, p in publishers.items() if to != "/clock"):
                time.sleep(SETTLE)
                break
            time.sleep(0.05)
        count, due, previous_ns = 0, time.monotonic(), None
        for topic, time_ns, data in playback.messages:
            if topic in publishers:
                if previous_ns is not None and 0 < time_ns - previous_ns < LONGEST_PAUSE_NS:
                    due += (time_ns - previous_ns) / NS_PER_SECOND / rate
                time.sleep(max(due - time.monotonic(), 0))
                publishers[topic].publish(data)
                count, previous_ns = count + 1, time_ns
        for publisher in publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=1))
        time.sleep(0.1)  # Best-effort listeners acknowledge nothing.
    return count


def _publishers(node: Node, playback: Playback) -> dict[str, Publisher]:
    publishers = {}
    for topic, kind in playback.types.items():
        try:
            qos = STATIC if topic.endswith(("tf_static", "/takeover")) else 100
            legal = re.sub(r"[^\w/~]", "_", topic)  # ROS 1 allowed more.
            publishers[topic] = node.create_publisher(message_class(kind), legal, qos)
            if legal != topic:
                logger.warning("%s is published as %s", topic, legal)
        except (RosError, InvalidTopicNameException) as error:
            logger.warning("%s is left out: %s", topic, error)
    if not publishers:
        raise RosError("the recording has nothing that can be published; see `inspect`")
    return publishers

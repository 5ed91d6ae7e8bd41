"""The node's subscriptions, joined into frames."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from evidential_pose.frames import Frame
from evidential_pose.inputs.description import InputDescription
from evidential_pose.messages.decoders import DECODERS, Decoder
from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.ros.runtime import message_class

DEPTHS = {"pose": 64, "features": 64, "image": 4}


class Inputs:
    """Subscribes to the streams that a model takes."""

    def __init__(
        self, node: Node, trained: InputDescription, deliver: Callable[[Frame], None]
    ) -> None:
        self._node, self._trained, self._deliver = node, trained, deliver
        self._types = dict(trained.types)
        self._pairing = Pairing(list(self._types), skew_for(trained.period))
        self._subscriptions = {role: self._subscribe(role) for role in self._types}
        self._heard_ns = dict.fromkeys(self._types, 0)

    def quietest_topic(self) -> str:
        """Return the topic that has been silent longest."""
        role = min(self._heard_ns, key=self._heard_ns.__getitem__)
        return str(self._subscriptions[role].topic_name)

    def follow_publishers(self) -> None:
        """Switch a subscription to another supported type, if only that is being published."""
        for role, subscription in self._subscriptions.items():
            publishers = self._node.get_publishers_info_by_topic(subscription.topic_name)
            offered = [p.topic_type for p in publishers if p.topic_type in DECODERS[role]]
            if offered and self._types[role] not in offered:
                self._node.destroy_subscription(subscription)
                self._types[role] = offered[0]
                self._subscriptions[role] = self._subscribe(role)

    def _subscribe(self, role: str) -> Subscription:
        kind = self._types[role]
        callback = partial(self._receive, role, DECODERS[role][kind])
        qos = QoSProfile(depth=DEPTHS[role], reliability=ReliabilityPolicy.BEST_EFFORT)
        return self._node.create_subscription(message_class(kind), f"input/{role}", callback, qos)

    def _receive(self, role: str, decoder: Decoder, message: Any) -> None:
        self._heard_ns[role] = now_ns = time.monotonic_ns()
        for group in self._pairing.add(role, Arrival(now_ns, decoder(message))):
            stamp_ns, _, frame_id, _ = next(iter(group.values())).part
            values = {role: arrival.part.values for role, arrival in group.items()}
            self._deliver(
                Frame(
                    self._node.get_clock().now().nanoseconds if stamp_ns is None else stamp_ns,
                    values.get("pose"),
                    values.get("features"),
                    frame_id,
                    self._pairing.fault(group),
                    values.get("image"),
                )
            )

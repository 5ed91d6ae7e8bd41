"""Take a node's messages and requests. rclpy's executor spends as long on each as a frame takes.

Only here does the package leave rclpy's documented API, for calls that every release's executor
makes. On Humble nothing else tells how long a message has waited.
"""

from functools import partial
from itertools import islice

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.ros.runtime import FAST, Paced


class Executor:
    """Serves subscriptions and services, from one thread."""

    def __init__(self, node: Node) -> None:
        self._node, self._services = node, list(node.services)

    def take(self, seconds: float) -> bool:
        """Wait so long for anything, and call the subscriptions back. Say if a `Paced` one was."""
        subscriptions, is_busy = list(self._node.subscriptions), False
        self._waited = waited = rclpy_implementation.WaitSet(
            len(subscriptions), 0, 0, 0, len(self._services), 0, self._node.context.handle
        )
        for subscription in subscriptions:
            waited.add_subscription(subscription.handle)
        for service in self._services:
            waited.add_service(service.handle)
        waited.wait(round(max(seconds, 0) * NS_PER_SECOND))
        for index, one in enumerate(subscriptions):
            if waited.is_ready("subscription", index):
                take = partial(one.handle.take_message, one.msg_type, one.raw)
                if not isinstance(one.callback, Paced):
                    for message, _ in islice(iter(take, None), FAST.depth):
                        one.callback(message)
                elif taken := take():
                    one.callback(*taken)
                    is_busy = True
        return is_busy

    def answer(self) -> None:
        """Answer the requests that the last wait found."""
        for index, one in enumerate(self._services):
            if self._waited.is_ready("service", index):
                take = partial(one.handle.service_take_request, one.srv_type.Request)
                for request, header in islice(iter(take, (None, None)), one.qos_profile.depth):
                    one.send_response(one.callback(request, one.srv_type.Response()), header)

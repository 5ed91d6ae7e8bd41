"""A planner's line to the node."""

import json
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.messages.parts import pose_and_covariance_part
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED
from evidential_pose.runtime.reasons import Action, Kind, Reason, action_for
from evidential_pose.settings import Tolerance


class Answer(NamedTuple):
    """The node's word on the latest estimate, under the tolerance that was asked about."""

    action: Action
    risk: float
    reason: Reason


def _call(client: Any, request: Any, deadline: float) -> Any:
    """Return the service's response, or None if there is none in time."""
    if not client.wait_for_service(max(0, deadline - time.monotonic())):
        return None
    future, replied = client.call_async(request), threading.Event()
    future.add_done_callback(lambda _: replied.set())
    if replied.wait(max(0, deadline - time.monotonic())):
        return future.result()
    client.remove_pending_request(future)
    return None


class PlannerClient:
    """Listens on a thread of its own, so that its calls may block anywhere, callbacks included."""

    def __init__(
        self, node: Node, target: str = "evidential_pose", silence: float = 2 * HEARTBEAT
    ) -> None:
        self._target, self._silence = node.resolve_topic_name(target), silence
        self._node = Node(
            f"{node.get_name()}_{self._target.strip('/').replace('/', '_')}_client",
            context=node.context,
            use_global_arguments=False,
            start_parameter_services=False,
        )
        self._flag = (True, 0.0)
        self._latest: Any = None
        self._node.create_subscription(Bool, f"{self._target}/takeover", self._on_flag, LATCHED)
        self._node.create_subscription(
            PoseWithCovarianceStamped, f"{self._target}/pose", self._on_pose, 1
        )
        self._setter = self._node.create_client(
            SetParametersAtomically, f"{self._target}/set_parameters_atomically"
        )
        self._verdict = self._node.create_client(Trigger, f"{self._target}/verdict")
        self._closed = False
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop listening."""
        self._closed = True
        self._thread.join()
        self._node.destroy_node()

    @property
    def takeover(self) -> bool:
        """Whether to stop. Silence counts as takeover."""
        up, heard = self._flag
        return up or time.monotonic() - heard > self._silence

    def estimate(self) -> tuple[Floats, Floats] | None:
        """Return the latest pose and its 6x6 covariance, as `rank_grasps` takes them."""
        if self._latest is None:
            return None
        values = np.array(pose_and_covariance_part(self._latest).values)
        return values[:7], values[7:].reshape(6, 6)

    def ask(self, tolerance: Tolerance, timeout: float = 2.0) -> Answer:
        """Put a tolerance in force and return the verdict. No reply means call a person.

        Settings that the tolerance leaves at their default, unstated, stay as the node has them.
        """
        stated = tolerance.model_dump(
            include={*tolerance.model_fields_set, "half_widths", "grasp_pose"}
        )
        parameters = [
            Parameter(
                f"tolerance.{name}", value=list(value) if isinstance(value, tuple) else value
            ).to_parameter_msg()
            for name, value in stated.items()
        ]
        deadline = time.monotonic() + timeout
        reply = _call(
            self._setter, SetParametersAtomically.Request(parameters=parameters), deadline
        )
        if reply and not reply.result.successful:
            raise SettingsError(reply.result.reason)
        if not (reply := reply and _call(self._verdict, Trigger.Request(), deadline)):
            return Answer("call_person", 1.0, Reason(Kind.STALE, f"{self._target} does not answer"))
        verdict = json.loads(reply.message)
        self._flag = (not reply.success, time.monotonic())
        reason = Reason.of(verdict["reason"])
        return Answer(action_for(reason), verdict["risk"], reason)

    def _on_flag(self, message: Any) -> None:
        self._flag = (message.data, time.monotonic())

    def _on_pose(self, message: Any) -> None:
        self._latest = message

    def _spin(self) -> None:
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        with suppress(ExternalShutdownException):
            while not self._closed and self._node.context.ok():
                executor.spin_once(HEARTBEAT)

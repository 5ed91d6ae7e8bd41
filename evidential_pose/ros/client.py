"""A planner's line to the node."""

import json
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Bool
from std_srvs.srv import SetBool

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.messages.parts import pose_and_covariance_part
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.patience import Patience
from evidential_pose.takeover.supervisor import Answer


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
        self._flag, self._lock = (True, 0.0), threading.Lock()
        self._request: Any = None
        self._pending: Any = None
        self._asked_at, self._is_behind = 0.0, False
        self._latest: Any = None
        self._node.create_subscription(Bool, f"{self._target}/takeover", self._on_flag, LATCHED)
        self._node.create_subscription(
            PoseWithCovarianceStamped, f"{self._target}/pose", self._on_pose, 1
        )
        self._asking = self._node.create_client(SetParametersAtomically, f"{self._target}/ask")
        self._coasting = self._node.create_client(SetParametersAtomically, f"{self._target}/coast")
        self._reporting = self._node.create_client(SetBool, f"{self._target}/outcome")
        self._patience, self._closed = Patience(), False
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop listening."""
        self._closed = True
        self._thread.join()
        self._node.destroy_node()

    @property
    def takeover(self) -> bool:
        """Whether to stop, under the tolerance last asked about. Silence counts as takeover."""
        up, heard = self._flag
        return up or time.monotonic() - heard > self._silence

    def estimate(self) -> tuple[Floats, Floats] | None:
        """Return the latest pose and its 6x6 covariance, as `rank_grasps` takes them."""
        if self._latest is None:
            return None
        values = np.array(pose_and_covariance_part(self._latest).values)
        return values[:7], values[7:].reshape(6, 6)

    def ask(self, tolerance: Tolerance, timeout: float = 2.0) -> Answer:
        """Return the verdict under a tolerance, and follow it. No reply means call a person.

        Nothing in the node changes. Settings that the tolerance leaves unstated are the node's.
        """
        reported = tolerance.model_dump(
            include={*tolerance.model_fields_set, "half_widths", "grasp_pose"}
        )
        parameters = [
            Parameter(
                f"tolerance.{name}", value=list(value) if isinstance(value, tuple) else value
            ).to_parameter_msg()
            for name, value in reported.items()
        ]
        request = SetParametersAtomically.Request(parameters=parameters)
        reply = _call(self._asking, request, time.monotonic() + timeout)
        answer = Answer("call_person", 1.0, Reason(Kind.STALE, f"{self._target} does not answer"))
        with self._lock:
            answer = self._read(reply) if reply else answer
            self._request, self._flag = request, (bool(answer.reason), time.monotonic())
        return answer

    def report(self, success: bool, timeout: float = 2.0) -> bool:
        """Say whether the last accepted grasp worked. Return whether the node has heard."""
        request = SetBool.Request(data=bool(success))
        return bool(_call(self._reporting, request, time.monotonic() + timeout))

    def coast(self, seconds: float, timeout: float = 2.0) -> bool:
        """Ask that the flag stay down for so long while the object is hidden. Say if it will."""
        parameters = [Parameter("seconds", value=float(seconds)).to_parameter_msg()]
        request = SetParametersAtomically.Request(parameters=parameters)
        reply = _call(self._coasting, request, time.monotonic() + timeout)
        return bool(reply and reply.result.successful)

    def _read(self, reply: Any) -> Answer:
        """The node keeps nothing of a client, so its patience runs out here."""
        found = json.loads(reply.result.reason)
        if "error" in found:
            raise SettingsError(found["error"])
        reason, action = Reason.of(found["reason"]), found["action"]
        if action != "look_again" or reason.kind is Kind.STARTING:
            self._patience.reset()
        else:  # As text, a pause in the input would read as one that needs a person.
            action = self._patience.note(
                Reason(Kind.NOISY, ""), found["patience"], time.monotonic_ns()
            )
        return Answer(action, found["risk"], reason)

    def _on_flag(self, message: Any) -> None:
        """The node sends its flag on every frame and heartbeat, so that is when to ask again."""
        with self._lock:
            if self._request is None:
                self._flag = (message.data, time.monotonic())
                return
        self._is_behind = True
        if self._pending and time.monotonic() - self._asked_at > self._silence:
            self._asking.remove_pending_request(self._pending)
            self._pending = None
        self._ask_again()

    def _ask_again(self) -> None:
        if self._is_behind and not self._pending:
            request, self._asked_at, self._is_behind = self._request, time.monotonic(), False
            self._pending = self._asking.call_async(request)
            self._pending.add_done_callback(partial(self._on_answer, request))

    def _on_answer(self, request: Any, future: Any) -> None:
        if future is self._pending:
            self._pending = None
        with self._lock:
            if request is self._request:
                self._flag = (bool(self._read(future.result()).reason), time.monotonic())
        self._ask_again()

    def _on_pose(self, message: Any) -> None:
        self._latest = message

    def _spin(self) -> None:
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        with suppress(ExternalShutdownException):
            while not self._closed and self._node.context.ok():
                executor.spin_once(HEARTBEAT)

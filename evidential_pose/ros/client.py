"""A planner's line to the node."""

import json
import threading
import time
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Bool
from std_srvs.srv import SetBool, Trigger

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.reasons import Action, Kind, Reason
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.patience import Patience
from evidential_pose.takeover.supervisor import Answer

SERVICES = dict.fromkeys(("ask", "coast", "reset_object"), SetParametersAtomically)
SERVICES |= {"reset": Trigger, "outcome": SetBool}
REPLY = 2.0
"""Seconds that the node may take over a request."""


class Pick(NamedTuple):
    """How the wait for `go` ended. Any other action has no pose."""

    action: Action
    risk: float
    reason: Reason
    move: tuple[float, ...] | None = None
    """A unit vector in the input's frame, along which a move of the camera would help."""
    pose: Floats | None = None
    """The very one that was accepted: in the fixed frame, where there is one."""
    frame_id: str = ""
    stamp_ns: int = 0
    object_id: str = ""
    """Its id, if the input is an array."""


def _request(values: dict[str, Any]) -> Any:
    parameters = [
        Parameter(name, value=list(value) if isinstance(value, tuple) else value).to_parameter_msg()
        for name, value in values.items()
    ]
    return SetParametersAtomically.Request(parameters=parameters)


def _stated(tolerance: Tolerance) -> dict[str, Any]:
    names = {*tolerance.model_fields_set, "half_widths", "grasp_pose"}
    return {f"tolerance.{name}": v for name, v in tolerance.model_dump(include=names).items()}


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
        self._object, self._news = "", threading.Event()
        self._node.create_subscription(Bool, f"{self._target}/takeover", self._on_flag, LATCHED)
        self._clients = {
            name: self._node.create_client(kind, f"{self._target}/{name}")
            for name, kind in SERVICES.items()
        }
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

    def estimate(self, timeout: float = REPLY) -> tuple[Floats, Floats] | None:
        """Return the latest pose and its 6x6 covariance, as `rank_grasps` takes them.

        There is none before the first pose, after anyone's reset, or without a reply.
        """
        reply = self._call("ask", _request({}), timeout)
        found = json.loads(reply.result.reason) if reply else {}
        if not found.get("pose"):
            return None
        return np.array(found["pose"]), np.array(found["covariance"])

    def ask(self, tolerance: Tolerance, timeout: float = REPLY) -> Answer:
        """Return the verdict under a tolerance, and follow it. No reply means call a person.

        Nothing in the node changes. Settings that the tolerance leaves unstated are the node's.
        """
        found = self._ask(tolerance, timeout)
        return Answer(found.action, found.risk, found.reason)

    def pick(self, tolerance: Tolerance, timeout: float = 10.0) -> Pick:
        """Wait for `go` under a tolerance, and follow it. Of an array's objects, take the safest.

        The wait also ends when a person is needed, and after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        if self._object:
            self._patience.reset()  # It ran for the last object.
        while True:
            self._news.clear()
            found = self._ask(tolerance, max(deadline - time.monotonic(), REPLY), safest=True)
            if found.action in ("go", "call_person") or time.monotonic() >= deadline:
                return found
            self._news.wait(HEARTBEAT)

    def reset(self, object_id: str = "", timeout: float = REPLY) -> bool:
        """Forget the part, or only the object with this id. Return whether the node has heard."""
        request = _request({"object": object_id}) if object_id else Trigger.Request()
        reply = self._call("reset_object" if object_id else "reset", request, timeout)
        with self._lock:
            self._patience.reset()
            # A copy, so that an answer from before the reset does not count.
            self._request, self._flag = copy(self._request), (True, time.monotonic())
        return bool(reply)

    def report(self, success: bool, timeout: float = REPLY) -> bool:
        """Say whether the last accepted grasp worked. Return whether the node has heard."""
        return bool(self._call("outcome", SetBool.Request(data=bool(success)), timeout))

    def coast(self, seconds: float, timeout: float = REPLY) -> bool:
        """Ask that the flag stay down for so long while the object is hidden. Say if it will."""
        request = _request({"seconds": float(seconds), "object": self._object})
        reply = self._call("coast", request, timeout)
        return bool(reply and reply.result.successful)

    def _call(self, service: str, request: Any, timeout: float) -> Any:
        """Return the response, or None if there is none in time."""
        client, deadline = self._clients[service], time.monotonic() + timeout
        if not client.wait_for_service(max(0, timeout)):
            return None
        future, replied = client.call_async(request), threading.Event()
        future.add_done_callback(lambda _: replied.set())
        if replied.wait(max(0, deadline - time.monotonic())):
            return future.result()
        client.remove_pending_request(future)
        return None

    def _ask(self, tolerance: Tolerance, timeout: float, safest: bool = False) -> Pick:
        """Ask once. From then on the flag follows this tolerance, and the object that got `go`."""
        stated = _stated(tolerance)
        reply = self._call("ask", _request(stated | {"object": ""} if safest else stated), timeout)
        found = Pick("call_person", 1.0, Reason(Kind.STALE, f"{self._target} does not answer"))
        with self._lock:
            found = self._read(reply) if reply else found
            self._object = found.object_id
            self._request = _request(stated | {"object": self._object} if self._object else stated)
            self._flag = (bool(found.reason), time.monotonic())
        return found

    def _read(self, reply: Any) -> Pick:
        """The node keeps nothing of a client, so its patience runs out here."""
        found = json.loads(reply.result.reason)
        if "error" in found:
            raise SettingsError(found["error"])
        reason, action = Reason.of(found["reason"]), found["action"]
        if action != "look_again" or reason.kind is Kind.STARTING:
            self._patience.reset()
        else:  # As text, a pause in the input would read as one that needs a person.
            passing = Reason(Kind.NOISY, "")
            action = self._patience.note(passing, found["patience"], time.monotonic_ns())
        if action != "go":
            return Pick(action, found["risk"], reason, found["move"] and tuple(found["move"]))
        where = "fixed_" if found["fixed_pose"] else ""
        pose, frame_id = np.array(found[f"{where}pose"]), found[f"{where}frame_id"]
        stamp_ns, name = found["stamp_ns"], found["object"]
        return Pick(action, found["risk"], reason, None, pose, frame_id, stamp_ns, name)

    def _on_flag(self, message: Any) -> None:
        """The node sends its flag on every frame and heartbeat, so that is when to ask again."""
        self._news.set()
        with self._lock:
            if self._request is None:
                self._flag = (message.data, time.monotonic())
                return
        self._is_behind = True
        if self._pending and time.monotonic() - self._asked_at > self._silence:
            self._clients["ask"].remove_pending_request(self._pending)
            self._pending = None
        self._ask_again()

    def _ask_again(self) -> None:
        if self._is_behind and not self._pending:
            request, self._asked_at, self._is_behind = self._request, time.monotonic(), False
            self._pending = self._clients["ask"].call_async(request)
            self._pending.add_done_callback(partial(self._on_answer, request))

    def _on_answer(self, request: Any, future: Any) -> None:
        if future is self._pending:
            self._pending = None
        with self._lock:
            if request is self._request:
                self._flag = (bool(self._read(future.result()).reason), time.monotonic())
        self._ask_again()

    def _spin(self) -> None:
        executor = SingleThreadedExecutor(context=self._node.context)
        executor.add_node(self._node)
        with suppress(ExternalShutdownException):
            while not self._closed and self._node.context.ok():
                executor.spin_once(HEARTBEAT)

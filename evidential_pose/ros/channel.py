"""One object's topics and services."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from std_srvs.srv import SetBool, Trigger

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.core.validate import LATE
from evidential_pose.errors import OutputError, SettingsError
from evidential_pose.estimates import Estimate
from evidential_pose.frames import Frame
from evidential_pose.geometry import poses
from evidential_pose.messages import cdr
from evidential_pose.messages.markers import MARKER_ARRAY, serialise_markers
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros.diagnostics import Diagnostics
from evidential_pose.ros.inputs import Inputs
from evidential_pose.ros.parameters import asked_seconds, asked_tolerance
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED, lean_publisher
from evidential_pose.ros.state_file import StateFile
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.freshness import LATENCY
from evidential_pose.takeover.supervisor import Answer

OUTPUT_DEPTH = 100


class Heard:
    """The topics that have a listener. One that has none is asked anew for each message."""

    def __init__(self, topics: Mapping[str, Publisher]) -> None:
        self._topics, self.known = topics, set[object]()

    def __contains__(self, name: object) -> bool:
        if name not in self.known and self._topics[str(name)].get_subscription_count():
            self.known.add(name)
        return name in self.known


class Outputs:
    """The publishers under a name. They come first, so that the flag is up while a model loads."""

    def __init__(self, node: Node, name: str, has_planar: bool) -> None:
        self.name, self.prefix = name, f"~/{name}/" if name else "~/"
        kinds = OUTPUT_TYPES | {"action": cdr.STRING, "markers": MARKER_ARRAY}
        kinds |= {"pose_planar": cdr.POSE_WITH_COVARIANCE} if has_planar else {}
        self.topics = {
            topic: lean_publisher(
                node,
                kind,
                self.prefix + topic,
                LATCHED if topic in ("takeover", "action") else OUTPUT_DEPTH,
            )
            for topic, kind in kinds.items()
        }
        self.topics["takeover"].publish(cdr.boolean(True))


@contextmanager
def flags_up(outputs: Sequence[Outputs]) -> Iterator[None]:
    """Repeat the raised flags from a thread, while the model loads and its kernels compile."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT):
            for one in outputs:
                one.topics["takeover"].publish(cdr.boolean(True))

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Channel:
    """Publishes what a predictor says, and answers for it."""

    def __init__(
        self,
        node: Node,
        outputs: Outputs,
        predictor: Predictor,
        state_file: StateFile,
        inputs: Inputs,
        forget: Callable[[], None],
    ) -> None:
        self._node, self._topics, self.predictor = node, outputs.topics, predictor
        self._heard = Heard(outputs.topics)
        self._state_file, self._inputs, self._forget = state_file, inputs, forget
        self.diagnostics = Diagnostics(node, outputs.name, predictor)
        self._last_input = self._coasts_until = self._reset_ns = self._reset_stamp_ns = -math.inf
        self._action, self._latest = "", Estimate(0, 1.0, predictor.flag.reason)
        state_file.restore(predictor)
        poses.compose(poses.IDENTITY, poses.IDENTITY)  # Compiling it for the markers would stall.
        state_file.keep(predictor, predictor.settings.latch)
        for name, kind, callback in (
            ("acknowledge", Trigger, self._on_acknowledge),
            ("reset", Trigger, self._on_reset),
            ("verdict", Trigger, self._on_verdict),
            ("outcome", SetBool, self._on_outcome),
            ("ask", SetParametersAtomically, self._on_ask),
            ("coast", SetParametersAtomically, self._on_coast),
        ):
            node.create_service(kind, outputs.prefix + name, callback)

    def wants(self, frame: Frame) -> bool:
        """Say whether a frame is new. An estimator's latency brings old ones after a reset."""
        longest_ns = (self.predictor.supervisor.freshness.timeout + LATENCY) * NS_PER_SECOND
        since_ns, older_ns = frame.sent_ns - self._reset_ns, self._reset_stamp_ns - frame.stamp_ns
        if since_ns < 0 or (since_ns < longest_ns and 0 < older_ns < longest_ns):
            self.diagnostics.count(Estimate(frame.stamp_ns, 1.0, LATE), 0.0)
            return False
        return True

    def publish(self, estimate: Estimate, sent_ns: int, seconds: float) -> None:
        """Send an estimate that took so long to make."""
        if estimate.reason.kind is not Kind.LATE:
            self._last_input = sent_ns / NS_PER_SECOND
            for name, data in serialise(estimate, "pose_planar" in self._topics, self._heard):
                self._topics[name].publish(data)
            if estimate.pose is not None or self._latest.pose is None:
                self._latest = estimate
            self._publish_action(estimate.action)
        self.diagnostics.count(estimate, seconds)
        self.diagnostics.report(self.predictor.flag.reason)

    def beat(self) -> None:
        """Notice silence, repeat the flag, and draw the markers if anyone looks."""
        self._check_for_silence()
        self._publish_flag()
        self._heard.known.clear()
        predictor, markers = self.predictor, self._topics["markers"]
        if "markers" in self._heard:
            now = self._latest._replace(reason=predictor.flag.reason, action=predictor.action)
            markers.publish(serialise_markers(now, predictor.settings.tolerance))

    def prepare_for(self, settings: TakeoverSettings) -> None:
        """Fail if these settings could not be kept."""
        if settings.latch:
            self._state_file.keep(self.predictor, latch=True)

    def configure(self, settings: TakeoverSettings) -> None:
        """Put settings in force."""
        self._check_for_silence()
        self.predictor.configure(settings)
        self._publish_flag(with_risk=True)

    def hand_over(self, cause: Reason, was_asked: bool) -> None:
        """Leave the flag up for good. A stop that was asked for does not latch."""
        self._keep(running=not was_asked)
        self.predictor.interrupt(cause)
        self._topics["takeover"].publish(cdr.boolean(True))
        self._publish_action("call_person")
        self.diagnostics.report(cause)

    def wait_until_heard(self) -> None:
        """Wait briefly until listeners have the flag."""
        self._topics["takeover"].wait_for_all_acked(Duration(seconds=0.5))

    def _check_for_silence(self) -> None:
        freshness, now = self.predictor.supervisor.freshness, time.monotonic()
        silence = now - self._last_input
        if silence > freshness.timeout:
            is_there = self._inputs.have_publishers()
            if (
                is_there
                and now < self._coasts_until
                and self.predictor.supervisor.may_hide(silence)
            ):
                return
            if is_there and self._inputs.has_stood(self.predictor.supervisor.stride):
                self._last_input = now - freshness.timeout
                return
            silence = now - max(
                self._last_input, min(self._coasts_until, now - HEARTBEAT) - freshness.timeout
            )
            cause = freshness.of_silence(silence if is_there else math.inf, self._inputs.silence())
            self.predictor.interrupt(cause)
            self._topics["risk"].publish(cdr.float32(1.0))

    def _keep(self, running: bool = True) -> None:
        try:
            self._state_file.keep(self.predictor, self.predictor.settings.latch, running)
        except OutputError as error:
            self._node.get_logger().error(str(error), throttle_duration_sec=5.0)

    def _publish_action(self, action: str) -> None:
        if action != self._action:
            self._action = action
            self._topics["action"].publish(cdr.string(action))

    def _publish_flag(self, with_risk: bool = False) -> None:
        reason = self.predictor.flag.reason
        self._topics["takeover"].publish(cdr.boolean(bool(reason)))
        self._publish_action(self.predictor.action)
        if with_risk:
            self._topics["risk"].publish(cdr.float32(self.predictor.risk))
        self.diagnostics.report(reason)
        self._keep()

    def _reply(self, response: Any, success: bool) -> Any:
        self._publish_flag(with_risk=True)
        response.success, response.message = success, str(self.predictor.flag.reason)
        return response

    def _on_reset(self, _: Any, response: Any) -> Any:
        self._reset_ns, self._coasts_until = time.monotonic_ns(), -math.inf
        self._reset_stamp_ns = self._node.get_clock().now().nanoseconds
        self._forget()
        self.predictor.reset()
        return self._reply(response, True)

    def _on_acknowledge(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        return self._reply(response, self.predictor.acknowledge())

    def _on_outcome(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        self.predictor.report(request.data)
        return self._reply(response, True)

    def _on_verdict(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        answer = Answer(self.predictor.action, self.predictor.risk, self.predictor.flag.reason)
        response.success, response.message = not answer.reason, json.dumps(answer._asdict())
        return response

    def _on_ask(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        settings = self.predictor.settings
        try:
            answer = self.predictor.ask(asked_tolerance(settings, request.parameters))
        except SettingsError as error:
            response.result.reason = json.dumps({"error": str(error)})
            return response
        patience = min(settings.patience + self.predictor.supervisor.freshness.timeout, 1e9)
        response.result.successful = not answer.reason
        response.result.reason = json.dumps(answer._asdict() | {"patience": patience})
        return response

    def _on_coast(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        try:
            seconds = asked_seconds(request.parameters)
            refusal = str(
                self.predictor.supervisor.coast(seconds, time.monotonic() - self._last_input)
            )
        except SettingsError as error:
            refusal = str(error)
        if not refusal:
            self._coasts_until = time.monotonic() + seconds
        response.result.successful, response.result.reason = not refusal, refusal
        return response

"""One object's flag and services."""

import json
import math
import time
from collections.abc import Callable
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.duration import Duration
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.core.depth.fit import Fit
from evidential_pose.core.validate import LATE
from evidential_pose.errors import OutputError, SettingsError
from evidential_pose.estimates import Estimate
from evidential_pose.frames import Frame
from evidential_pose.geometry import poses
from evidential_pose.messages import cdr, handoff
from evidential_pose.messages.handoff import Tracked
from evidential_pose.messages.markers import serialise_markers
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros.depth import Meshes
from evidential_pose.ros.diagnostics import Diagnostics
from evidential_pose.ros.inputs import Inputs
from evidential_pose.ros.objects import Objects
from evidential_pose.ros.outputs import Outputs
from evidential_pose.ros.parameters import asked, asked_seconds, asked_tolerance
from evidential_pose.ros.runtime import HEARTBEAT
from evidential_pose.ros.state_file import StateFile
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.freshness import LATENCY, OTHER_CLOCK
from evidential_pose.takeover.supervisor import Answer

DISCOVERY = 5.0
"""Seconds after the start within which an estimator's publisher may not be known yet."""
NO_FRAME = "camera"
"""For the markers, until anything names a frame. It is that of the RViz layout."""


class Channel:
    """Publishes what a predictor says, and answers for it."""

    def __init__(
        self,
        node: Node,
        outputs: Outputs,
        predictor: Predictor,
        state_file: StateFile,
        meshes: Meshes,
        inputs: Inputs,
        forget: Callable[[], None],
    ) -> None:
        self._node, self._topics, self.predictor = node, outputs.topics, predictor
        self.outputs, self.objects = outputs, Objects(predictor, meshes.predictor_for)
        self._meshes = meshes
        self._state_file, self._inputs, self._forget = state_file, inputs, forget
        self.diagnostics = Diagnostics(node, outputs.full_name, predictor)
        self._last_input = self._coasts_until = self._reset_ns = self._reset_stamp_ns = -math.inf
        frames = predictor.model.manifest.inputs.frame_id, *inputs.frames_read, NO_FRAME
        self._action, self._found_by = "", time.monotonic() + DISCOVERY
        self._latest = Estimate(0, 1.0, predictor.flag.reason, next(filter(None, frames)))
        """The last that had a pose, since the start or the reset."""
        self._fit: Fit | None = None
        state_file.restore(predictor)
        poses.compose(poses.IDENTITY, poses.IDENTITY)  # Compiling it for the markers would stall.
        state_file.keep(predictor, predictor.settings.latch)
        for name, kind, callback in (
            ("acknowledge", Trigger, self._on_acknowledge),
            ("reset", Trigger, self._on_reset),
            ("reset_object", SetParametersAtomically, self._on_reset_object),
            ("verdict", Trigger, self._on_verdict),
            ("outcome", SetBool, self._on_outcome),
            ("ask", SetParametersAtomically, self._on_ask),
            ("coast", SetParametersAtomically, self._on_coast),
        ):
            node.create_service(kind, outputs.prefix + name, callback)

    def wants(self, frame: Frame) -> bool:
        """Say whether a frame is new. An estimator's latency brings old ones after a reset."""
        timeout = self.predictor.supervisor.freshness.timeout
        longest_ns = min(timeout + LATENCY, OTHER_CLOCK) * NS_PER_SECOND
        since_ns, older_ns = frame.sent_ns - self._reset_ns, self._reset_stamp_ns - frame.stamp_ns
        if since_ns < 0 or (since_ns < longest_ns and 0 < older_ns < longest_ns):
            self.publish(Estimate(frame.stamp_ns, 1.0, LATE, frame.frame_id, action="look_again"))
            return False
        return True

    @property
    def current(self) -> Estimate:
        """The latest pose, with the verdict as it stands."""
        now = self.predictor
        return self._latest._replace(risk=now.risk, reason=now.flag.reason, action=now.action)

    def publish(self, estimate: Estimate, sent_ns: int = 0, seconds: float = 0.0) -> None:
        """Send an estimate that took so long to make."""
        if estimate.reason.kind is not Kind.LATE:
            self._last_input = sent_ns / NS_PER_SECOND
            self.outputs.send(estimate)
            if estimate.pose is not None:
                self._latest = estimate
                self._fit = self.predictor.depth_fit if self._meshes else None
            elif self._latest.pose is None and estimate.frame_id:
                self._latest = self._latest._replace(frame_id=estimate.frame_id)
            self._publish_action(estimate.action)
        self.outputs.send_status(estimate, self.objects.tracked())
        self.diagnostics.count(estimate, seconds)
        self.diagnostics.report(self.predictor.flag.reason, self._action)

    def interrupt(self, cause: Reason) -> None:
        """Raise every flag."""
        self.predictor.interrupt(cause)
        self.objects.interrupt(cause)

    def beat(self) -> None:
        """Notice silence, repeat the flag, and draw the markers if anyone looks."""
        self._check_for_silence()
        self._publish_flag()
        self.outputs.heard.known.clear()
        if "markers" in self.outputs.heard:
            now = self.current
            if now.risk == 1:  # RViz drops what is older than its transforms. 0 takes the latest.
                now = now._replace(stamp_ns=0)
            markers = serialise_markers(now, self.predictor.settings.tolerance, self._fit)
            self._topics["markers"].publish(markers)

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
        self.interrupt(cause)
        self._topics["takeover"].publish(cdr.boolean(True))
        self._publish_action("call_person")
        self.diagnostics.report(cause, "call_person")

    def wait_until_heard(self) -> None:
        """Wait briefly until listeners have the flag."""
        self._topics["takeover"].wait_for_all_acked(Duration(seconds=0.5))

    def _check_for_silence(self) -> None:
        supervisor, now = self.predictor.supervisor, time.monotonic()
        freshness, silence = supervisor.freshness, now - self._last_input
        if silence <= freshness.timeout:
            return
        is_there, detail = self._inputs.have_publishers(), self._inputs.silence()
        cause = freshness.of_silence(silence if is_there else math.inf, detail)
        self.objects.interrupt(cause, silence if is_there else None)
        if self._latest.pose is None and (is_there or now < self._found_by):
            cause = Reason(Kind.SILENT, detail)  # No part has been in view, which is no fault.
            if supervisor.flag.reason.kind is Kind.STALE and not supervisor.flag.waiting:
                supervisor.reset()  # The estimator has come after all.
        elif is_there and now < self._coasts_until and supervisor.may_hide(silence):
            return
        elif is_there and self._inputs.has_stood(supervisor.stride):
            self._last_input = now - freshness.timeout
            return
        elif is_there:
            coasted = min(self._coasts_until, now - HEARTBEAT) - freshness.timeout
            cause = freshness.of_silence(now - max(self._last_input, coasted), detail)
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
        self._publish_action(action := self.predictor.action)
        if with_risk:
            self._topics["risk"].publish(cdr.float32(self.predictor.risk))
        self.diagnostics.report(reason, action)
        self._keep()

    def _reply(self, response: Any, success: bool) -> Any:
        self._publish_flag(with_risk=True)
        response.success, response.message = success, str(self.predictor.flag.reason)
        return response

    def _reset(self, name: str) -> None:
        """Drop one object or all. The flag's own track goes too: it may be of that very object."""
        self._reset_ns, self._coasts_until = time.monotonic_ns(), -math.inf
        self._reset_stamp_ns = self._node.get_clock().now().nanoseconds
        self._forget()
        self.objects.forget(name)
        self.predictor.reset()
        self._latest = Estimate(0, 1.0, self.predictor.flag.reason, self._latest.frame_id)
        self._check_for_silence()

    def _on_reset(self, _: Any, response: Any) -> Any:
        self._reset("")
        return self._reply(response, True)

    def _on_reset_object(self, request: Any, response: Any) -> Any:
        try:
            values = asked(request.parameters)
            if list(values) != ["object"] or not str(values["object"]):
                raise SettingsError("give one id, named object")
        except SettingsError as error:
            response.result.reason = str(error)
            return response
        self._reset(str(values["object"]))
        self._publish_flag(with_risk=True)
        response.result.successful = True
        return response

    def _on_acknowledge(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        if not self.outputs.name:
            self._meshes.acknowledge()
        if is_down := self.predictor.acknowledge():
            self.objects.acknowledge()
        return self._reply(response, is_down)

    def _on_outcome(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        self.predictor.report(request.data)
        return self._reply(response, True)

    def _on_verdict(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        now = self.current
        answer = Answer(now.action, now.risk, now.reason)
        response.success = not answer.reason
        words = answer._asdict() | {"move": self.predictor.supervisor.move}
        response.message = handoff.answer_json(words, self._latest)
        return response

    def _on_ask(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        settings, freshness = self.predictor.settings, self.predictor.supervisor.freshness
        try:
            values = asked(request.parameters)
            name = values.pop("object", None)
            tolerance = asked_tolerance(settings, values)
            found = None if name is None else self.objects.ask(tolerance, str(name))
            answer, judged = found or (self.predictor.ask(tolerance), Tracked("", "", self._latest))
        except SettingsError as error:
            response.result.reason = json.dumps({"error": str(error)})
            return response
        patience = min(freshness.patience + freshness.timeout, 1e9)
        move = None if found else self.predictor.supervisor.move_for(tolerance, answer.reason)
        words = answer._asdict() | {"patience": patience, "object": judged.id, "move": move}
        response.result.successful = not answer.reason
        response.result.reason = handoff.answer_json(words, judged.estimate)
        return response

    def _on_coast(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        now = time.monotonic()
        try:
            values = asked(request.parameters)
            name, seconds = str(values.pop("object", "")), asked_seconds(values)
            own = self.predictor.supervisor.coast(seconds, now - self._last_input)
            refusal = str(
                self.objects.coast(name, seconds, now - self._last_input) if name else own
            )
            if not own:
                self._coasts_until = now + seconds
        except SettingsError as error:
            refusal = str(error)
        response.result.successful, response.result.reason = not refusal, refusal
        return response

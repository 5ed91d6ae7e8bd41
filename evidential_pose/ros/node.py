"""The evidential_pose node."""

import json
import math
import time
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import OutputError, SettingsError
from evidential_pose.messages import cdr
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise, serialise_planar
from evidential_pose.model.file import load_model
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.ros.diagnostics import Diagnostics
from evidential_pose.ros.inputs import Inputs
from evidential_pose.ros.latch import LatchFile
from evidential_pose.ros.parameters import (
    asked_tolerance,
    declare_fixed,
    declare_settings,
    with_parameters,
)
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED, lean_publisher
from evidential_pose.runtime.estimates import Estimate
from evidential_pose.runtime.frames import Frame
from evidential_pose.runtime.freshness import LATENCY
from evidential_pose.runtime.predictor import Predictor
from evidential_pose.runtime.reasons import Kind, Reason, action_for
from evidential_pose.runtime.screen import LATE
from evidential_pose.takeover.judge import Answer

OUTPUT_DEPTH = 100


def _as_json(answer: Answer) -> str:
    return json.dumps(answer._asdict())


class EvidentialPoseNode(Node):  # type: ignore[misc]
    """Converts, calls the predictor and publishes."""

    def __init__(self) -> None:
        super().__init__("evidential_pose")
        self._outputs = {
            name: lean_publisher(
                self, kind, f"~/{name}", LATCHED if name == "takeover" else OUTPUT_DEPTH
            )
            for name, kind in OUTPUT_TYPES.items()
        }
        self._takeover, self._risk = self._outputs["takeover"], self._outputs["risk"]
        self._takeover.publish(cdr.boolean(True))

        path = declare_fixed(self, "model", "", "The file that `evidential-pose train` wrote.")
        device = declare_fixed(self, "device", "auto", "auto, cpu or cuda.")
        self._planar = None
        if declare_fixed(self, "planar_output", False, "Also publish ~/pose_planar."):
            self._planar = lean_publisher(
                self, cdr.POSE_WITH_COVARIANCE, "~/pose_planar", OUTPUT_DEPTH
            )
        if not path:
            raise SettingsError("no model is set; start with `--ros-args -p model:=FILE`")
        settings, domain = declare_settings(self), self.context.get_domain_id()
        self._latch = LatchFile(self.get_fully_qualified_name(), domain, settings.latch)
        if self._latch.kept.switched_on:
            self.set_parameters([Parameter("latch", value=True)])
            settings = settings.updated({"latch": True})
        self._predictor = Predictor(load_model(path), settings, device)
        self._latch.restore(self._predictor.flag, settings.latch)
        self._diagnostics = Diagnostics(self)
        self._diagnostics.device = self._predictor.engine.device
        self._inputs = Inputs(
            self,
            self._predictor.model.manifest.inputs,
            self._on_frame,
            self._diagnostics.count_missed,
        )
        self._last_input = -math.inf
        self._reset_ns = self._reset_stamp_ns = -math.inf
        self._latch.keep(self._predictor.flag, settings.latch)

        self.add_on_set_parameters_callback(self._on_parameters)
        self.create_service(Trigger, "~/acknowledge", self._on_acknowledge)
        self.create_service(Trigger, "~/reset", self._on_reset)
        self.create_service(Trigger, "~/verdict", self._on_verdict)
        self.create_service(SetParametersAtomically, "~/ask", self._on_ask)
        # A ROS-time timer would stall with /clock, and leave the flag down over a dead input.
        self.create_timer(
            HEARTBEAT, self._on_heartbeat, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )
        self._on_heartbeat()
        for caveat in self._predictor.model.manifest.summary.caveats:
            self.get_logger().warning(f"in training, {CAVEATS[caveat]}")
        self.get_logger().info(f"serving {path} on {self._predictor.engine.device}")

    def hand_over(self, cause: Reason, was_asked: bool) -> None:
        """Leave the flag up for good, and wait briefly until listeners have it."""
        self._keep_latch(running=not was_asked)  # A stop that was asked for does not latch.
        self._predictor.interrupt(cause)
        self._takeover.publish(cdr.boolean(True))
        self._diagnostics.report(cause)
        self._takeover.wait_for_all_acked(Duration(seconds=0.5))

    def _on_frame(self, frame: Frame) -> None:
        start, sent = time.monotonic(), frame.sent_ns / NS_PER_SECOND
        if self._is_from_before_the_reset(frame):
            self._diagnostics.count(Estimate(frame.stamp_ns, 1.0, LATE), 0.0)
            return
        try:
            estimate = self._predictor.update(
                frame, self.get_clock().now().nanoseconds, waited=start - sent
            )
        except Exception as error:  # The flag must go up and stay heard, whatever broke.
            self._predictor.interrupt(Reason(Kind.FAULT, f"{type(error).__name__}: {error}"))
            self.get_logger().error(str(self._predictor.flag.reason), throttle_duration_sec=5.0)
            estimate = Estimate(frame.stamp_ns, 1.0, self._predictor.flag.reason)
        if estimate.reason.kind is not Kind.LATE:
            self._last_input = sent
            for name, data in serialise(estimate).items():
                self._outputs[name].publish(data)
            if self._planar and estimate.pose is not None:
                self._planar.publish(serialise_planar(estimate))
        self._diagnostics.count(estimate, time.monotonic() - start)
        self._diagnostics.report(self._predictor.flag.reason)

    def _is_from_before_the_reset(self, frame: Frame) -> bool:
        """An estimator's latency brings poses of the old part after the reset."""
        longest_ns = (self._predictor.freshness.timeout + LATENCY) * NS_PER_SECOND
        since_ns = frame.sent_ns - self._reset_ns
        return since_ns < 0 or (
            since_ns < longest_ns and 0 < self._reset_stamp_ns - frame.stamp_ns < longest_ns
        )

    def _on_heartbeat(self) -> None:
        if self._inputs.camera:
            self._inputs.camera.tick()
        self._predictor.freshness.delay = self._inputs.delay()
        self._check_for_silence()
        self._publish_flag()

    def _check_for_silence(self) -> None:
        freshness, silence = self._predictor.freshness, time.monotonic() - self._last_input
        if silence > freshness.timeout:
            silence = silence if self._inputs.have_publishers() else math.inf
            self._predictor.interrupt(freshness.of_silence(silence, self._inputs.silence()))
            self._risk.publish(cdr.float32(1.0))
            self._inputs.follow_publishers()

    def _keep_latch(self, running: bool = True) -> None:
        try:
            self._latch.keep(self._predictor.flag, self._predictor.settings.latch, running)
        except OutputError as error:
            self.get_logger().error(str(error), throttle_duration_sec=5.0)

    def _publish_flag(self) -> None:
        reason = self._predictor.flag.reason
        self._takeover.publish(cdr.boolean(bool(reason)))
        self._diagnostics.report(reason)
        self._keep_latch()

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            settings = with_parameters(self._predictor.settings, parameters)
            if settings.latch:
                self._latch.keep(self._predictor.flag, latch=True)
        except (SettingsError, OutputError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._check_for_silence()
        risk = self._predictor.configure(settings)
        self._publish_flag()
        self._risk.publish(cdr.float32(risk))
        return SetParametersResult(successful=True)

    def _on_reset(self, _: Any, response: Any) -> Any:
        self._reset_ns, self._reset_stamp_ns = (
            time.monotonic_ns(),
            self.get_clock().now().nanoseconds,
        )
        self._inputs.reset()
        self._predictor.reset()
        self._publish_flag()
        self._risk.publish(cdr.float32(1.0))
        response.success, response.message = True, str(self._predictor.flag.reason)
        return response

    def _on_verdict(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        reason = self._predictor.flag.reason
        response.success = not reason
        response.message = _as_json(Answer(action_for(reason), self._predictor.risk, reason))
        return response

    def _on_ask(self, request: Any, response: Any) -> Any:
        self._check_for_silence()
        try:
            tolerance = asked_tolerance(self._predictor.settings, request.parameters)
        except SettingsError as error:
            response.result.reason = json.dumps({"error": str(error)})
            return response
        answer = self._predictor.ask(tolerance)
        response.result.successful, response.result.reason = not answer.reason, _as_json(answer)
        return response

    def _on_acknowledge(self, _: Any, response: Any) -> Any:
        self._check_for_silence()
        response.success = self._predictor.flag.acknowledge()
        response.message = str(self._predictor.flag.reason)
        self._publish_flag()
        return response

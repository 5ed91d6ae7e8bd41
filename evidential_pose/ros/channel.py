"""One object's flag and services."""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.duration import Duration
from rclpy.node import Node
from std_srvs.srv import SetBool, Trigger

from evidential_pose.arrays import NS_PER_SECOND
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
from evidential_pose.ros.parameters import asked
from evidential_pose.ros.runtime import HEARTBEAT
from evidential_pose.ros.state_file import StateFile
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.freshness import LATENCY, OTHER_CLOCK

Reply = tuple[bool, str]
"""Whether a request has succeeded, and the words that go with it."""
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
        self._state_file, self._inputs, self._forget = state_file, inputs, forget
        self._has_mesh, self._fit = bool(meshes), predictor.depth_fit if meshes else None
        self._diagnostics = Diagnostics(node, outputs.full_name, predictor)
        self._last_input = self._coasts_until = self._reset_ns = self._reset_stamp_ns = -math.inf
        frames = predictor.model.manifest.inputs.frame_id, *inputs.frames_read, NO_FRAME
        self._action, self._found_by = "", time.monotonic() + DISCOVERY
        self._latest = Estimate(0, 1.0, predictor.flag.reason, next(filter(None, frames)))
        """The last that had a pose, since the start or the reset."""
        state_file.restore(predictor)
        poses.compose(poses.IDENTITY, poses.IDENTITY)  # Compiling it for the markers would stall.
        state_file.keep(predictor, predictor.settings.latch)
        for name, kind, act in (
            ("acknowledge", Trigger, self._acknowledge),
            ("reset", Trigger, self._reset),
            ("verdict", Trigger, self._verdict),
            ("outcome", SetBool, self._outcome),
            ("reset_object", SetParametersAtomically, self._reset_object),
            ("ask", SetParametersAtomically, self._ask),
            ("coast", SetParametersAtomically, self._coast),
        ):
            node.create_service(kind, outputs.prefix + name, partial(self._answer, act))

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
                self._fit = self.predictor.depth_fit if self._has_mesh else None
            elif self._latest.pose is None and estimate.frame_id:
                self._latest = self._latest._replace(frame_id=estimate.frame_id)
            self._publish_action(estimate.action)
        if "status" in self.outputs:
            status = handoff.status(self.outputs.full_name, estimate, self.objects.tracked())
            self._topics["status"].publish(status)
        self._diagnostics.count(estimate, seconds)
        self._diagnostics.report(self._action, self._latest)

    def interrupt(self, cause: Reason) -> None:
        """Raise every flag."""
        self.predictor.interrupt(cause)
        self.objects.interrupt(cause)

    def beat(self) -> None:
        """Notice silence, repeat the flag, and draw the markers if anyone looks."""
        self.predictor.supervisor.freshness.configure(delay=(delay := self._inputs.delay()))
        self.objects.allow(delay)
        self._diagnostics.counts["dropped_overflow"] = self._inputs.missed
        self._check_for_silence()
        self._publish_flag()
        if "markers" in self.outputs:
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
        self._diagnostics.report("call_person", self._latest)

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
        elif is_there and self._inputs.travel and self._inputs.travel.is_within(supervisor.stride):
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
        self._topics["takeover"].publish(cdr.boolean(bool(self.predictor.flag.reason)))
        self._publish_action(self.predictor.action)
        if with_risk:
            self._topics["risk"].publish(cdr.float32(self.predictor.risk))
        self._diagnostics.report(self._action, self._latest)
        self._keep()

    def _answer(self, act: Callable[[Any], Reply], request: Any, response: Any) -> Any:
        """Pass on a request, or the values of its parameters by name."""
        self._check_for_silence()
        if not hasattr(request, "parameters"):
            response.success, response.message = act(request)
            return response
        try:
            response.result.successful, response.result.reason = act(asked(request.parameters))
        except SettingsError as error:
            is_json = act == self._ask
            response.result.reason = json.dumps({"error": str(error)}) if is_json else str(error)
        return response

    def _changed(self, success: bool) -> Reply:
        self._publish_flag(with_risk=True)
        return success, str(self.predictor.flag.reason)

    def _reset(self, _: Any, name: str = "") -> Reply:
        """Drop one object or all. The flag's own track goes too: it may be of that very object."""
        self._reset_ns, self._coasts_until = time.monotonic_ns(), -math.inf
        self._reset_stamp_ns = self._node.get_clock().now().nanoseconds
        self._forget()
        self.objects.forget(name)
        self.predictor.reset()
        self._latest = Estimate(0, 1.0, self.predictor.flag.reason, self._latest.frame_id)
        self._check_for_silence()
        return self._changed(True)

    def _reset_object(self, values: dict[str, Any]) -> Reply:
        if list(values) != ["object"] or not str(values["object"]):
            raise SettingsError("give one id, named object")
        return self._reset(None, str(values["object"]))

    def _acknowledge(self, _: Any) -> Reply:
        if is_down := self.predictor.acknowledge():
            self.objects.acknowledge()
        return self._changed(is_down)

    def _outcome(self, request: Any) -> Reply:
        self.predictor.report(request.data)
        return self._changed(True)

    def _verdict(self, _: Any) -> Reply:
        now = self.current
        words: dict[str, Any] = {"action": now.action, "risk": now.risk, "reason": now.reason}
        words["move"] = self.predictor.supervisor.move
        return not now.reason, handoff.answer_json(now, **words)

    def _ask(self, values: dict[str, Any]) -> Reply:
        supervisor, name = self.predictor.supervisor, values.pop("object", None)
        changes = {key.removeprefix("tolerance."): value for key, value in values.items()}
        tolerance, freshness = supervisor.settings.tolerance.updated(changes), supervisor.freshness
        found = None if name is None else self.objects.ask(tolerance, str(name))
        answer, judged = found or (self.predictor.ask(tolerance), Tracked("", "", self._latest))
        return not answer.reason, handoff.answer_json(
            judged.estimate,
            **answer._asdict(),
            patience=min(freshness.patience + freshness.timeout, 1e9),
            object=judged.id,
            move=None if found else supervisor.move_for(tolerance, answer.reason),
        )

    def _coast(self, values: dict[str, Any]) -> Reply:
        name, now = str(values.pop("object", "")), time.monotonic()
        if list(values) != ["seconds"] or not isinstance(values["seconds"], int | float):
            raise SettingsError("give one number, named seconds")
        seconds, silence = float(values["seconds"]), now - self._last_input
        if not (refusal := self.predictor.supervisor.coast(seconds, silence)):
            self._coasts_until = now + seconds
        refusal = self.objects.coast(name, seconds, silence) if name else refusal
        return not refusal, str(refusal)

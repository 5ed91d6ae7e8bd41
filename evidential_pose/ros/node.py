"""The evidential_pose node."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import ModelError, OutputError, SettingsError
from evidential_pose.estimates import Estimate
from evidential_pose.frames import Frame
from evidential_pose.messages.detections import DETECTIONS, class_of
from evidential_pose.messages.handoff import Tracked, detections
from evidential_pose.model.file import load_model
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros.channel import Channel
from evidential_pose.ros.depth import Meshes
from evidential_pose.ros.executor import Executor
from evidential_pose.ros.inputs import Inputs
from evidential_pose.ros.objects import Seen
from evidential_pose.ros.outputs import Outputs, flags_up
from evidential_pose.ros.parameters import declare_fixed, declare_settings, with_parameters
from evidential_pose.ros.runtime import HEARTBEAT, advertise, is_installed
from evidential_pose.ros.state_file import StateFile


class EvidentialPoseNode(Node):  # type: ignore[misc]
    """Converts, calls the predictors and publishes."""

    def __init__(self) -> None:
        super().__init__("evidential_pose")
        meaning = "Several objects of one array, joined by commas: each an id, a class or CLASS_N."
        names = declare_fixed(self, "object_names", "", meaning).replace(",", " ").split()
        has_planar = declare_fixed(self, "planar_output", False, "Fit the outputs to a 2D filter.")
        tf_child = declare_fixed(self, "tf_child", "", "Accepted poses go on /tf by this name.")
        outputs = [Outputs(self, name, has_planar, tf_child.lstrip("/")) for name in names or [""]]
        if len({one.prefix for one in outputs}) < len(outputs):
            raise SettingsError("object_names must differ in their letters and digits")
        with flags_up(outputs):
            self._start(names, outputs)

    def _start(self, names: list[str], outputs: list[Outputs]) -> None:
        path = declare_fixed(self, "model", "", "A file that `train` wrote, or `untrained`.")
        device = declare_fixed(self, "device", "auto", "auto, cpu or cuda.")
        if not path:
            raise SettingsError("no model is set; give `-p model:=FILE` or `model:=untrained`")
        settings, domain = declare_settings(self), self.context.get_domain_id()
        state_files = [StateFile(one.full_name, domain, settings.latch) for one in outputs]
        if any(state_file.kept.switched_on for state_file in state_files):
            self.set_parameters([Parameter("latch", value=True)])
            settings = settings.updated({"latch": True})
        model = load_model(path)
        try:
            first = Predictor(model, settings, device)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        inputs, meshes = model.manifest.inputs, Meshes(self, first)
        self._inputs = Inputs(self, inputs, names, bool(meshes))
        predictors = map(meshes.predictor_for, names or [self._inputs.selectors["pose"]])
        frames = {inputs.frame_id or None, *self._inputs.frames_read}
        if taken := frames & {one.tf_child for one in outputs}:
            raise SettingsError(f"tf_child cannot be {taken.pop()}, which is a frame of the input")
        self._objects: Any = is_installed(DETECTIONS) and advertise(self, DETECTIONS, "~/objects")
        self._channels = [
            Channel(self, *parts, meshes, self._inputs, partial(self._inputs.reset, slot))
            for slot, parts in enumerate(zip(outputs, predictors, state_files, strict=True))
        ]
        self.add_on_set_parameters_callback(self._on_parameters)
        self._executor = Executor(self)
        self._on_heartbeat()
        for caveat in first.model.manifest.summary.caveats:
            self.get_logger().warning(CAVEATS[caveat])
        self.get_logger().info(f"serving {path} on {first.engine.device}")

    def spin_once(self) -> None:
        """Wait for input until the heartbeat is due. Requests come after a backlog, or with a beat.

        That is in real time, since /clock may stall and leave the flag down over a dead input.
        """
        now_ns = time.monotonic_ns()
        left = self._next_beat - now_ns / NS_PER_SECOND
        is_busy = self._executor.take(left)
        for frames, seen in self._inputs.frames(now_ns):
            self._on_frames(frames, seen)
        if left <= 0:
            self._on_heartbeat()
        if left <= 0 or not is_busy:
            self._executor.answer()

    def survive(self, error: Exception) -> Reason:
        """Raise every flag for an error that nothing expected, and say what it was."""
        fault = Reason(Kind.FAULT, f"{type(error).__name__}: {error}")
        self.get_logger().error(str(fault), throttle_duration_sec=5.0)
        for channel in self._channels:
            channel.interrupt(fault)
        return fault

    def hand_over(self, cause: Reason, was_asked: bool) -> None:
        """Leave every flag up for good, and wait briefly until listeners have them."""
        for channel in self._channels:
            channel.hand_over(cause, was_asked)
        for channel in self._channels:
            channel.wait_until_heard()

    def _on_frames(self, frames: Sequence[Frame], seen: Sequence[Seen] | None) -> None:
        """Take one message's frames, one for each name, and its detections if it is an array."""
        start, lead, first = time.monotonic(), frames[0], self._channels[0]
        pairs = [pair for pair in zip(self._channels, frames, strict=True) if pair[0].wants(lead)]
        is_heard = seen is not None and self._objects and self._objects.get_subscription_count()
        first.objects.is_wanted |= bool(is_heard)
        try:
            now_ns = self.get_clock().now().nanoseconds
            waited = start - lead.sent_ns / NS_PER_SECOND
            if pairs and seen is not None and not first.outputs.name:
                first.objects.update(lead, seen, now_ns, waited)
            estimates = [c.predictor.update(frame, now_ns, waited=waited) for c, frame in pairs]
        except Exception as error:  # The flag must go up and stay heard, whatever broke.
            fault = self.survive(error)
            estimates = [Estimate(frame.stamp_ns, 1.0, fault) for _, frame in pairs]
        for (channel, _), estimate in zip(pairs, estimates, strict=True):
            channel.publish(estimate, lead.sent_ns, time.monotonic() - start)
        if pairs and is_heard:
            frame_id = lead.fixed_frame_id or lead.frame_id
            self._objects.publish(detections(lead.stamp_ns, frame_id, self._tracked()))

    def _tracked(self) -> list[Tracked]:
        if not self._channels[0].outputs.name:
            return self._channels[0].objects.tracked()
        named = [
            Tracked(c.outputs.name, class_of(c.outputs.name), c.current) for c in self._channels
        ]
        return [one for one in named if one.estimate.pose is not None]

    def _on_heartbeat(self) -> None:
        self._next_beat = time.monotonic() + HEARTBEAT
        for channel in self._channels:
            channel.beat()
        self._inputs.follow_publishers()

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            settings = with_parameters(self._channels[0].predictor.settings, parameters)
            for channel in self._channels:
                channel.prepare_for(settings)
        except (SettingsError, OutputError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        for channel in self._channels:
            channel.configure(settings)
        return SetParametersResult(successful=True)

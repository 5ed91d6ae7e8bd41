"""The way of a frame, which the node, the command line and Python callers share."""

from collections.abc import Sequence
from typing import Any, cast

from evidential_pose.core.assumptions import assumptions_for
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.fusion import Fusion
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.core.parts import network_for, track_for
from evidential_pose.core.prediction import blank_predictions, mark_unmeasured
from evidential_pose.estimates import Estimates
from evidential_pose.frames import Frame
from evidential_pose.model.file import Model
from evidential_pose.odometry.predictor import OdometryPredictor
from evidential_pose.reasons import NO_REASON, Reason
from evidential_pose.serving import BasePredictor
from evidential_pose.settings import TakeoverSettings


class Predictor(BasePredictor):
    """Follows one estimator's poses. A model of odometry gets an `OdometryPredictor`."""

    _has_assumed: bool

    def __new__(cls, model: Model | None = None, *args: Any, **options: Any) -> "Predictor":
        """Choose the kind."""
        if model and model.manifest.inputs.is_relative:
            return cast(Predictor, OdometryPredictor(model, *args, **options))
        return super().__new__(cls)

    def _serve(self, frames: Sequence[Frame], stale: Reason = NO_REASON) -> Estimates:
        if not self._has_assumed:
            self._assume(frames)
        checked, valid = self._validator.check(frames)
        predictions = blank_predictions(0)
        if valid:
            features = self._track.add(valid)
            terms = self._network(features)
            predictions = apply_calibration(self.model.calibration, features.contexts, terms)
            self._monitor.check(valid, predictions)
            self._fusion.weigh(predictions, self.settings.fusion_horizon)
            mark_unmeasured(predictions, self.model.manifest.inputs.axes)
        return self.supervisor.decide(frames, checked, predictions, stale)

    def _make_stages(self) -> None:
        manifest = self.model.manifest
        self._track, self._network = track_for(manifest), network_for(manifest, self.engine)
        self._monitor, self._fusion = Monitor(manifest), Fusion(manifest)

    def _assume(self, frames: Sequence[Frame]) -> None:
        """Tell the stages what is declared, once a frame shows its message's kind."""
        if first := next((frame for frame in frames if not frame.fault), None):
            assumptions = assumptions_for(self.model.manifest, self.settings, first)
            self._validator.is_robot, self._network.assumptions = assumptions.is_robot, assumptions
            self._monitor.assume(assumptions)
            self._has_assumed = True

    def reset(self) -> None:
        super().reset()
        self._monitor.reset()
        self._fusion.reset()
        self._has_assumed = False

    def configure(self, settings: TakeoverSettings) -> float:
        self._has_assumed = False
        return super().configure(settings)

    def acknowledge(self) -> bool:
        if is_down := super().acknowledge():
            self._monitor.trust_camera()
        return is_down

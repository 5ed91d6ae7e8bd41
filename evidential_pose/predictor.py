"""The way of a frame, which the node, the command line and Python callers share."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any, cast

from evidential_pose.core.assumptions import assumptions_for
from evidential_pose.core.depth.check import DepthCheck
from evidential_pose.core.depth.fit import DepthFit, Fit
from evidential_pose.core.depth.mesh import load_mesh
from evidential_pose.core.engines import Engine
from evidential_pose.core.fusion import Fusion
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.core.parts import network_for, track_for
from evidential_pose.core.prediction import NO_PREDICTIONS, mark_unmeasured
from evidential_pose.errors import SettingsError
from evidential_pose.frames import Frame
from evidential_pose.model.file import Model
from evidential_pose.odometry.predictor import OdometryPredictor
from evidential_pose.reasons import NO_REASON, Reason
from evidential_pose.serving import BasePredictor, Served
from evidential_pose.settings import TakeoverSettings


class Predictor(BasePredictor):
    """Follows one estimator's poses. A model of odometry gets an `OdometryPredictor`."""

    _has_assumed: bool

    def __new__(cls, model: Model | None = None, *args: Any, **options: Any) -> "Predictor":
        """Choose the kind."""
        if model and model.manifest.inputs.is_relative:
            if options.pop("mesh", None):
                raise SettingsError("a model of odometry has no part, so it takes no mesh")
            options.pop("mesh_scale", None)
            return cast(Predictor, OdometryPredictor(model, *args, **options))
        return super().__new__(cls)

    def __init__(
        self,
        model: Model,
        settings: TakeoverSettings | None = None,
        device: str = "auto",
        *,
        mesh: str | Path | None = None,
        mesh_scale: float = 1.0,
    ) -> None:
        """With the part's `mesh`, in metres after `mesh_scale`, a frame's depth checks its pose."""
        self._fitter = _fitter_for(model, mesh, mesh_scale)
        self._depth_head = _depth_head_of(model)
        super().__init__(model, settings, device)

    def serve(self, frames: Sequence[Frame], stale: Reason = NO_REASON) -> Served:
        if not self._has_assumed:
            self._assume(frames)
        checked, valid = self._validator.check(frames)
        predictions = NO_PREDICTIONS
        if valid:
            _, predictions = self._predict(valid)  # The track, the network and the calibration.
            self._monitor.check(valid, predictions)
            self._fusion.weigh(predictions, self.settings.fusion_horizon)
            predictions = self._depth.check(checked, predictions, self.settings)
            mark_unmeasured(predictions, self.model.manifest.inputs.axes)
        return self.supervisor.decide(frames, checked, predictions, stale)

    def _make_stages(self) -> None:
        manifest = self.model.manifest
        self._track, self._network = track_for(manifest), network_for(manifest, self.engine)
        self._monitor, self._fusion = Monitor(manifest), Fusion(manifest)
        self._depth = DepthCheck(self._fitter, manifest, self._depth_head)

    def with_mesh(self, mesh: str | Path | None, mesh_scale: float = 1.0) -> "Predictor":
        """Return a sibling for an object of another shape."""
        other = copy(self)
        other._fitter = _fitter_for(self.model, mesh, mesh_scale)
        return BasePredictor.sibling(other)

    def sibling(self) -> "Predictor":
        """One of the same shape also shares what the depth shows of the set-up."""
        other = super().sibling()
        other._depth.diagnosis = self._depth.diagnosis
        return other

    @property
    def depth_fit(self) -> Fit | None:
        """That of the latest pose, if it came with depth."""
        return self._depth.fit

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
            self._depth.diagnosis.clear()
            self._monitor.trust_camera()
        return is_down


def _depth_head_of(model: Model) -> Engine | None:
    if not model.depth_graph:
        return None
    from evidential_pose.core.engines.onnx_engine import OnnxEngine

    return OnnxEngine(model.depth_graph)


def _fitter_for(model: Model, mesh: str | Path | None, mesh_scale: float) -> DepthFit | None:
    if not mesh:
        return None
    fitter = DepthFit(load_mesh(mesh, mesh_scale), model.manifest.predictive)
    fitter.warm_up()
    return fitter

"""The depth's stage: refine, contradict or leave what the poses alone say.

It follows the monitor. So the track, the network and the monitor see the estimator alone, and a
frame without depth gets exactly what it would get without a mesh.
"""

import math

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.depth.diagnosis import DepthDiagnosis
from evidential_pose.core.depth.fit import DepthFit, Fit, Outcome
from evidential_pose.core.depth.head import refined
from evidential_pose.core.engines import Engine
from evidential_pose.core.monitor.state import NEGLIGIBLE
from evidential_pose.core.prediction import CONTRADICTED, JUMP, LAG, RETURN, Prediction
from evidential_pose.errors import SettingsError
from evidential_pose.frames import Frame, pose_fault
from evidential_pose.geometry import poses
from evidential_pose.geometry.rotations import pose_in, write_axes
from evidential_pose.model.manifest import Manifest
from evidential_pose.reasons import Kind, Reason
from evidential_pose.records import Records
from evidential_pose.settings import TakeoverSettings

BASIN = 0.5
"""Radians within which a fit tells rotations apart. Further off, a part may look the same again."""


class DepthCheck:
    """Follows one object. What it has learnt of the set-up outlasts a pick."""

    def __init__(
        self, fitter: DepthFit | None, manifest: Manifest, head: Engine | None = None
    ) -> None:
        self._head = head
        self._fitter, self._symmetry = fitter, manifest.inputs.symmetry()
        self._camera_noise = np.diag(np.repeat(manifest.monitoring.camera_noise, 3))
        self.diagnosis = DepthDiagnosis()
        self.fit: Fit | None = None
        """That of the latest frame, if it had depth."""

    def check(
        self,
        checked: list[Frame | Reason],
        predictions: Records[Prediction],
        settings: TakeoverSettings,
    ) -> Records[Prediction]:
        """Return the predictions, amended. A frame whose depth is no image becomes a refusal."""
        if not self._fitter:
            return predictions
        self._fitter.sensor_bias, refused = settings.depth_bias, []
        passed = [(index, frame) for index, frame in enumerate(checked) if isinstance(frame, Frame)]
        for row, (index, frame) in enumerate(passed):
            try:
                self._look(self._fitter, frame, predictions[row : row + 1], settings)
            except SettingsError as error:
                checked[index] = Reason(Kind.INVALID, str(error))
                refused.append(row)
        return predictions[np.delete(range(len(passed)), refused)] if refused else predictions

    def _look(
        self, fitter: DepthFit, frame: Frame, one: Records[Prediction], settings: TakeoverSettings
    ) -> None:
        self.fit, camera = None, frame.depth_camera
        if frame.depth is not None and one["is_usable"][0]:
            if camera is not None and (unusable := pose_fault(camera)):
                raise SettingsError(f"depth_camera is not usable ({unusable.detail})")
            T_depth_parent = poses.IDENTITY if camera is None else poses.inverse(camera)
            axes = _axes(one["pose"][0])
            prior, depth = axes @ one["in_body"][0] @ axes.T, np.asarray(frame.depth)
            self.fit = fitter.fit(one["pose"][0], prior, depth, frame.camera_matrix, T_depth_parent)
            self.diagnosis.add(self.fit)
            one["depth_shares"] = self.fit.shares[:3]
        outcome = self.fit.outcome if self.fit else Outcome.INCONCLUSIVE
        if self.diagnosis.fault:
            one["fault"], one["fault_size"] = self.diagnosis.fault, self.diagnosis.metres
            one["fusion_pose"] = np.nan
        elif outcome is Outcome.CONTRADICTED:
            one["is_contradicted"], one["fusion_pose"] = True, np.nan
            one["fault"] = one["fault"][0] or CONTRADICTED
        elif self.fit and outcome is Outcome.CONFIRMED:
            self._adopt(self.fit, prior, axes, one)
            self._pass_on(one, settings.fusion_horizon)

    def _adopt(self, fit: Fit, prior: Floats, axes: Floats, one: Records[Prediction]) -> None:
        """Take the refined pose. Each term and each near rival keeps what the shape leaves free."""
        # The prior left out a symmetry's free rotation and a faulty camera's error. Both stay.
        lasting = one["covariance"][0] - prior - self._free(one["pose"])
        lasting = np.diag(lasting.diagonal().clip(0))
        inherited = fit.kept @ (one["epistemic"][0] - lasting) @ fit.kept.T
        pose, aleatoric, epistemic = fit.pose, fit.covariance - inherited, inherited
        if self._head and self._fitter and not one["weights"].any():  # It has learnt of no rival.
            learnt = refined(self._head, fit, self._fitter.size, one["pose"][0], prior)
            pose, aleatoric, epistemic = learnt or (pose, aleatoric, epistemic)
        epistemic = epistemic + fit.bias
        # A rotation of this variance is half a turn off with a probability of up to its share.
        if prior[3:, 3:].trace() / math.pi**2 > NEGLIGIBLE:
            epistemic[3:, 3:] += prior[3:, 3:]
        into_body = _axes(pose).T
        for rival in (JUMP, RETURN, LAG):
            offset = one["offsets"][0, rival]
            if one["weights"][0, rival] and np.linalg.norm(offset[3:]) < BASIN:
                offset[:] = into_body @ fit.kept @ axes @ offset
        one["pose"], one["is_confirmed"] = pose, True
        one["in_body"] = into_body @ (aleatoric + epistemic) @ into_body.T
        aleatoric, epistemic = aleatoric + self._free(one["pose"]), epistemic + lasting
        one["aleatoric"], one["epistemic"] = _symmetric(np.array([aleatoric, epistemic]))
        one["covariance"] = one["aleatoric"] + one["epistemic"]

    def _pass_on(self, one: Records[Prediction], horizon: int) -> None:
        """Bring the other streams in line. For a filter, no error of the depth averages away."""
        terms, camera = np.array([one["aleatoric"][0], one["epistemic"][0]]), one["camera"][0]
        if math.isfinite(one["fusion_pose"][0, 0]):
            one["fusion_pose"], one["fusion_terms"] = one["pose"], horizon * terms
        if math.isfinite(camera[0]):
            axes = _axes(camera)
            one["fixed_pose"] = poses.compose(camera, one["pose"][0])
            one["fixed_terms"] = _symmetric(axes @ terms @ axes.T)
            one["fixed_terms"][0, 0] += self._camera_noise

    def _free(self, pose: Floats) -> Floats | float:
        return 0.0 if self._symmetry.is_trivial else self._symmetry.free_covariance(pose)[0]


def _axes(pose: Floats) -> Floats:
    """Do as `poses.axes` does for one pose, without its overhead."""
    axes = np.zeros((6, 6))
    write_axes(pose_in(pose)[1], axes)
    return axes


def _symmetric(matrices: Floats) -> Floats:
    return np.asarray((matrices + matrices.swapaxes(1, 2)) / 2)

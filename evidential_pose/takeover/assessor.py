"""Judge each estimate against the thresholds."""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose import layout
from evidential_pose.arrays import Floats
from evidential_pose.model_file import Model
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.box import AXIS_NAMES, Box
from evidential_pose.takeover.risk import box_risk
from evidential_pose.takeover.threshold import Promise

JUMP = 2.0
"""Half-widths. Beyond this, no pose is within tolerance of both the input and the output."""
SHIFT = 1.0
"""Half-widths. One input so far off may be noise; two to one side may be a moved object."""
NOVEL = "times too novel"
UNUSABLE = "invalid: the network gave no usable covariance"


class Verdict(NamedTuple):
    """What speaks against one estimate."""

    risk: float
    cause: str
    """Empty for a good estimate."""


class Assessor:
    """The thresholds in force for one model and one set of settings."""

    def __init__(self, model: Model, settings: TakeoverSettings) -> None:
        self._predictive = model.manifest.predictive
        self._novelty_limit = model.manifest.novelty_limit
        limits = {"position": settings.max_position_std, "rotation": settings.max_rotation_std}
        self._max_stds = {name: limit for name, limit in limits.items() if limit < math.inf}
        self._box = Box(settings.tolerance, model.manifest.inputs.symmetry().free_axis)
        promise, max_risk = (
            Promise(model.holdout, self._predictive, self._box),
            settings.tolerance.max_risk,
        )
        self.limit = promise.limit(max_risk)
        self._unsupported = (
            f"unsupported: {promise.shortfall(max_risk)}" if self.limit is None else ""
        )
        self.reset()

    def reset(self) -> None:
        """Forget the last estimate."""
        self._last_steps = [0.0] * len(AXIS_NAMES)

    def assess(self, results: Floats) -> list[Verdict]:
        """Return a verdict for each of an engine's result rows, which follow the last call's."""
        try:
            if math.isfinite(results.sum()):
                np.linalg.cholesky(results[:, layout.COVARIANCES].reshape(-1, 6, 6))
                return self._verdicts(results)
        except np.linalg.LinAlgError:
            pass
        if len(results) == 1:
            return [Verdict(1.0, UNUSABLE)]
        return [self.assess(row[None])[0] for row in results]

    def _verdicts(self, results: Floats) -> list[Verdict]:
        covariances = results[:, layout.BODY_COVARIANCE].reshape(-1, 6, 6)
        in_box = self._box.covariances(covariances, results[:, layout.POSE], self._predictive)
        risks = box_risk(in_box, self._predictive).tolist()
        steps = (results[:, layout.BODY_CORRECTION] @ self._box.matrix.T).tolist()
        std_causes = self._std_causes(covariances) if self._max_stds else {}
        verdicts = []
        for index, novelty in enumerate(results[:, layout.NOVELTY].tolist()):
            risk, jump = risks[index], self._jump(steps[index])
            if novelty > self._novelty_limit:
                times = novelty / self._novelty_limit
                cause = f"unfamiliar: the input is {times:.3g} {NOVEL}; call a person"
            else:
                cause = jump or std_causes.get(index) or self._unsupported
            if not cause and self.limit is not None and risk > self.limit:
                cause = self._blame(risk, int(in_box[index].diagonal().argmax()), results[index])
            verdicts.append(Verdict(risk, cause))
        return verdicts

    def _jump(self, steps: list[float]) -> str:
        """Return the cause, if the filter holds the pose too far from the input."""
        before, self._last_steps = self._last_steps, steps
        if max(map(abs, steps)) <= SHIFT:
            return ""
        for axis, step, last in zip(AXIS_NAMES, steps, before, strict=True):
            size = abs(step)
            if size > JUMP or (min(size, abs(last)) > SHIFT and step * last > 0):
                return f"jump: the input left its recent past by {size:.3g} tolerances on {axis}"
        return ""

    def _blame(self, risk: float, axis: int, result: Floats) -> str:
        detail = f"risk {risk:.3g} is above {self.limit:.3g}, most on {AXIS_NAMES[axis]}"
        half = result[layout.COVARIANCES].reshape(3, 36)[1:, 21 * (axis // 3) :: 7][:, :3]
        aleatoric, epistemic = map(sum, half.tolist())
        if epistemic > aleatoric:
            return f"unfamiliar: {detail}; call a person"
        return f"noisy: {detail}; look again"

    def _std_causes(self, covariances: Floats) -> dict[int, str]:
        causes = {}
        for name, limit in self._max_stds.items():
            start = 3 * (name == "rotation")
            block = covariances[:, start : start + 3, start : start + 3]
            stds = np.sqrt(np.linalg.eigvalsh(block)[:, -1])
            for index in np.flatnonzero(stds > limit).tolist():
                axis = AXIS_NAMES[start + block[index].diagonal().argmax()]
                causes[index] = (
                    f"noisy: std {stds[index]:.3g} is above max_{name}_std, "
                    f"most on {axis}; look again"
                )
        return causes

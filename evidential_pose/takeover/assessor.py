"""Judge each estimate on its own against the thresholds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.engines import layout
from evidential_pose.model_file import Model
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.risk import AXIS_NAMES, box_matrix, box_risk
from evidential_pose.takeover.threshold import risk_threshold

JUMP = 2.0
"""Half-widths. Beyond this, no pose is within tolerance of both the input and the output."""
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
        self._max_risk = settings.tolerance.max_risk
        self._max_stds = (settings.max_position_std, settings.max_rotation_std)
        self._box = box_matrix(settings.tolerance)
        self.threshold = risk_threshold(model.holdout, self._predictive, self._box, self._max_risk)

    def assess(self, results: Floats) -> list[Verdict]:
        """Return a verdict for each of an engine's result rows."""
        if math.isfinite(results.sum()):
            return list(self._verdicts(results))
        if len(results) == 1:
            return [Verdict(1.0, UNUSABLE)]
        return [self.assess(row[None])[0] for row in results]

    def _verdicts(self, results: Floats) -> Iterator[Verdict]:
        covariances = results[:, layout.BODY_COVARIANCE].reshape(-1, 6, 6)
        in_box = self._box @ covariances @ self._box.T
        risks = box_risk(in_box, self._predictive).tolist()
        jumps = np.abs(results[:, layout.BODY_CORRECTION] @ self._box.T).max(1).tolist()
        novelties = results[:, layout.NOVELTY].tolist()
        std_causes = self._std_causes(covariances)
        limit = self.threshold.limit
        worst: list[int] = []
        for index, risk in enumerate(risks):
            cause = std_causes.get(index, "")
            if novelties[index] > self._novelty_limit:
                times = novelties[index] / self._novelty_limit
                cause = f"unfamiliar: the input's novelty is {times:.3g} times the limit"
            elif jumps[index] > JUMP:
                cause = f"jump: the input is {jumps[index]:.3g} tolerances from its recent past"
            elif limit is None:
                cause = cause or (
                    f"unsupported: at this tolerance the training data supports a max_risk of "
                    f"{self.threshold.supported:.2g}, not {self._max_risk:g}"
                )
            elif risk > limit and not cause:
                worst = worst or in_box.diagonal(0, 1, 2).argmax(1).tolist()
                axis = AXIS_NAMES[worst[index]]
                cause = f"noisy: risk {risk:.3g} is above {limit:.3g}, most on {axis}"
            yield Verdict(risk, cause)

    def _std_causes(self, covariances: Floats) -> dict[int, str]:
        causes = {}
        for start, name, limit in zip(
            (0, 3), ("position", "rotation"), self._max_stds, strict=True
        ):
            if limit < math.inf:
                block = covariances[:, start : start + 3, start : start + 3]
                stds = np.sqrt(np.linalg.eigvalsh(block)[:, -1])
                for index in np.flatnonzero(stds > limit).tolist():
                    causes[index] = (
                        f"noisy: {name} std {stds[index]:.3g} is above max_{name}_std {limit:g}"
                    )
        return causes

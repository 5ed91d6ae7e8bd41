"""Judge each prediction against the thresholds."""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose.core.prediction import Prediction
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import Caveat
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.records import Records
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.box import AXIS_NAMES, Box
from evidential_pose.takeover.causes import find_causes
from evidential_pose.takeover.risk import RiskModel
from evidential_pose.takeover.threshold import PastMisses, Threshold

BLOCKS = {"position": slice(0, 3), "rotation": slice(3, 6)}
DRIFTS = Reason(
    Kind.UNSUPPORTED, "the estimate drifts, and a model trained with --align drift leaves that out"
)


class Verdict(NamedTuple):
    """What speaks against one prediction."""

    risk: float
    cause: Reason
    marginal: bool = False
    """The cause keeps a flag up, but is too slight to raise one."""


class Criteria:
    """The thresholds in force for one model and one set of settings."""

    def __init__(self, model: Model, settings: TakeoverSettings) -> None:
        self._manifest, max_risk = model.manifest, settings.tolerance.max_risk
        self._max_risk = max_risk
        limits = {"position": settings.max_position_std, "rotation": settings.max_rotation_std}
        self._max_stds = {name: limit for name, limit in limits.items() if limit < math.inf}
        free_axis = model.manifest.inputs.symmetry().free_axis
        self._box = Box(settings.tolerance, free_axis)
        self._risk_of, self._maps = (
            RiskModel(model.manifest.predictive, free_axis),
            self._box.matrix[None],
        )
        self._threshold, self._unsupported = Threshold.unverified(max_risk), NO_REASON
        if len(model.holdout.errors):
            past = PastMisses(model.holdout, self._risk_of, self._box)
            self._threshold = past.threshold(max_risk)
            if self._threshold.accepts_nothing:
                self._unsupported = Reason(Kind.UNSUPPORTED, past.shortfall(max_risk))
        if Caveat.DRIFT in model.manifest.summary.caveats:
            self._unsupported = DRIFTS

    def assess(
        self, predictions: Records[Prediction], strictness: float = 0.0
    ) -> list[Verdict | None]:
        """Return a verdict for each usable prediction. See `Outcomes` for the strictness."""
        if not len(predictions):
            return []
        causes = find_causes(self._box, self._max_risk, self._manifest.novelty_limit, predictions)
        if self._max_stds:
            causes = self._std_causes(predictions) | causes
        covariances, found = predictions["in_body"], np.empty((3, len(predictions)))
        if self._box.fixed is not None:
            covariances = self._box.widened(
                covariances, predictions["pose"], self._manifest.predictive
            )
        self._risk_of.write(self._maps, np.ascontiguousarray(covariances), found)
        (risks, axes, sizes), share = found.tolist(), math.exp(-strictness)
        verdicts: list[Verdict | None] = []
        for row, is_usable in enumerate(predictions["is_usable"].tolist()):
            (cause, weight), size = causes.get(row) or (self._unsupported, 0.0), sizes[row]
            risk = max(risks[row], weight)
            if not is_usable:
                verdicts.append(None)
            elif cause or risk <= (limit := share * self._threshold.limit(size)):
                verdicts.append(Verdict(risk, cause))
            else:
                cause = self._blame(risk, limit, int(axes[row]), predictions[row : row + 1])
                verdicts.append(
                    Verdict(risk, cause, self._threshold.is_marginal(risk / share, size))
                )
        return verdicts

    def _blame(
        self, risk: float, limit: float, axis: int, prediction: Records[Prediction]
    ) -> Reason:
        detail = f"risk {risk:.3g} is above {limit:.3g}, most on {AXIS_NAMES[axis]}"
        block = BLOCKS["rotation" if axis >= 3 else "position"]
        aleatoric, epistemic = (
            sum(prediction[term][0].diagonal()[block].tolist())
            for term in ("aleatoric", "epistemic")
        )
        epistemic *= not prediction["weights"].any()  # Another look may settle a rival.
        if epistemic > aleatoric and self._manifest.inputs.is_untrained:
            return Reason(Kind.UNSUPPORTED, f"{detail}; train, or lower bias_allowance")
        if epistemic > aleatoric:
            return Reason(Kind.UNFAMILIAR, f"{detail}; call a person")
        return Reason(Kind.NOISY, f"{detail}; look again")

    def _std_causes(self, predictions: Records[Prediction]) -> dict[int, tuple[Reason, float]]:
        causes = {}
        for name, limit in self._max_stds.items():
            block = BLOCKS[name]
            blocks = predictions["in_body"][:, block, block]
            stds = np.sqrt(np.linalg.eigvalsh(blocks)[:, -1])
            for row in np.flatnonzero(stds > limit).tolist():
                axis = AXIS_NAMES[block][blocks[row].diagonal().argmax()]
                detail = f"std {stds[row]:.3g} is above max_{name}_std, most on {axis}; look again"
                causes[row] = Reason(Kind.NOISY, detail), 0.0
        return causes

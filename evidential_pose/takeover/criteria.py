"""Judge each prediction against the thresholds."""

import math
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.core.prediction import Prediction
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import YOUNG
from evidential_pose.model.manifest import Caveat
from evidential_pose.reasons import NO_REASON, STARTING, Kind, Reason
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
NOISE_POSES = 4
"""An untrained model has seen nothing of the noise before so many poses."""


class Verdict(NamedTuple):
    """What speaks against one prediction."""

    risk: float
    cause: Reason
    marginal: bool = False
    """The cause keeps a flag up, but is too slight to raise one."""
    against_first: Reason = NO_REASON
    """What else speaks against a track's first `go`."""
    is_confirmed: bool = False


class _Scored(NamedTuple):
    """What the limits apply to, as Python's numbers: a record's fields are slow to read."""

    risk: float
    axis: int
    size: float
    is_confirmed: bool
    age: float
    poses: int


class Criteria:
    """The thresholds in force for one model and one set of settings."""

    def __init__(self, model: Model, settings: TakeoverSettings) -> None:
        self._manifest, self._max_risk = model.manifest, settings.tolerance.max_risk
        limits = {"position": settings.max_position_std, "rotation": settings.max_rotation_std}
        self._max_stds = {name: limit for name, limit in limits.items() if limit < math.inf}
        free_axis = model.manifest.inputs.symmetry().free_axis
        self.box = Box(settings.tolerance, free_axis)
        self._risk_of, self._maps = (
            RiskModel(model.manifest.predictive, free_axis),
            self.box.matrix[None],
        )
        self._threshold = self._by_depth = Threshold.unverified(self._max_risk)
        self._unsupported = self._too_young = NO_REASON
        if len(model.holdout.errors):
            past = PastMisses(model.holdout, model.picks, self._risk_of, self.box)
            self._threshold = past.threshold(self._max_risk)
            if self._threshold.size == -math.inf:
                self._unsupported = Reason(Kind.UNSUPPORTED, past.shortfall(self._max_risk))
            elif self._threshold.young.size == -math.inf:
                self._too_young = Reason(Kind.NOISY, past.shortfall(self._max_risk, for_picks=True))
        if Caveat.DRIFT in model.manifest.summary.caveats:
            self._unsupported = DRIFTS

    def assess(
        self, predictions: Records[Prediction], strictness: float = 0.0
    ) -> list[Verdict | None]:
        """Return a verdict for each usable prediction. See `Outcomes` for the strictness."""
        if not len(predictions):
            return []
        causes = find_causes(self.box, self._max_risk, self._manifest.novelty_limit, predictions)
        if self._max_stds:
            causes = self._std_causes(predictions) | causes
        covariances, found = predictions["in_body"], np.empty((3, len(predictions)))
        if self.box.fixed is not None:
            covariances = self.box.widened(
                covariances, predictions["pose"], self._manifest.predictive
            )
        self._risk_of.write(self._maps, np.ascontiguousarray(covariances), found)
        verdicts: list[Verdict | None] = []
        columns = (
            predictions[name].tolist() for name in ("is_usable", "is_confirmed", "age", "count")
        )
        rows, share = zip(*found.tolist(), *columns, strict=True), math.exp(-strictness)
        for row, (risk, axis, size, is_usable, is_confirmed, age, count) in enumerate(rows):
            if not is_usable:
                verdicts.append(None)
            elif row in causes:
                verdicts.append(Verdict(max(risk, causes[row][1]), causes[row][0]))
            elif self._unsupported and not is_confirmed:
                verdicts.append(Verdict(risk, self._unsupported))
            else:
                scored = _Scored(risk, int(axis), size, is_confirmed, age, count)
                verdicts.append(self._by_risk(scored, predictions[row], share))
        return verdicts

    def _by_risk(self, scored: _Scored, one: Any, share: float) -> Verdict:
        """The held-out errors are those of poses, and say nothing of one that depth has refined."""
        (risk, axis, size, is_confirmed, age, count), inputs = scored, self._manifest.inputs
        threshold = self._by_depth if is_confirmed else self._threshold
        if is_confirmed or inputs.is_relative:  # These gain nothing from waiting.
            down, first = threshold.after(math.inf, is_young=False)
        else:  # A look lasts until the next pose is due. A gap does not age a track.
            seconds = age * count / max(count - 1, 1)
            down, first = threshold.after(seconds, min(seconds, count * inputs.period) <= YOUNG)
        if risk > share * down.risk or size > down.size:
            is_marginal = risk <= share * threshold.stay.risk and size <= threshold.stay.size
            return Verdict(risk, self._blame(one, risk, share * down.risk, axis), is_marginal)
        against = NO_REASON
        if inputs.is_untrained and count < NOISE_POSES and not is_confirmed:
            against = STARTING
        elif size > first.size and self._too_young:
            against = self._too_young
        elif size > first.size or risk > share * first.risk:
            against = _look_again(_detail(risk, share * first.risk, axis))
        return Verdict(risk, NO_REASON, False, against, is_confirmed)

    def _blame(self, one: Any, risk: float, limit: float, axis: int) -> Reason:
        block = BLOCKS["rotation" if axis >= 3 else "position"]
        aleatoric, epistemic = (
            sum(one[term].diagonal()[block].tolist()) for term in ("aleatoric", "epistemic")
        )
        # Another look may settle a rival.
        if epistemic <= aleatoric or one["weights"].any():
            return _look_again(_detail(risk, limit, axis))
        if one["is_confirmed"] or self._manifest.inputs.is_untrained:
            remedy = "lower depth_bias" if one["is_confirmed"] else "train, or lower bias_allowance"
            return Reason(Kind.UNSUPPORTED, f"{_detail(risk, limit, axis)}; {remedy}")
        return Reason(Kind.UNFAMILIAR, f"{_detail(risk, limit, axis)}; call a person")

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


def _detail(risk: float, limit: float, axis: int) -> str:
    excess = f"is above {limit:.3g}" if risk > limit else "is not backed at a covariance so large"
    return f"risk {risk:.3g} {excess}, most on {AXIS_NAMES[axis]}"


def _look_again(detail: str) -> Reason:
    return Reason(Kind.NOISY, f"{detail}; look again")

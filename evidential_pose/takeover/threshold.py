"""Which risks may be accepted, judged by what happened on held-out recordings.

Every bound here only falls as the tolerance widens, and the order of frames by size does not depend
on the tolerance. So whatever one tolerance or level accepts, every wider one accepts too.
"""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Bools, Floats
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.geometry.poses import adjoint
from evidential_pose.model.holdout import Holdout
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel

HEADROOM, PLAIN_HEADROOM = 4.0, 2.0
"""`max_risk` bounds a mean, so one frame may have up to this many times its odds. The second is
for a risk that no miss head has corrected, which is too low just where it matters."""
HOPELESS = 5.0
"""Multiples of `max_risk`. Where so many of all frames miss and no size is supported, a low risk
is more often a calm run with a steady bias than a good one."""
TRUST = 0.5
"""The weight of a held-out frame's risk beside whether it missed. Misses come in long runs, so
a few recordings' count is noisy; the risk is smooth, but only as right as the model."""
NEW_RUN = 0.35
"""Recordings that a bound adds, missing as often as all frames do. A few recordings that happen to
pass cleanly prove little where others fail."""
CORRELATED = 10
"""Neighbouring frames that count as one, at the least."""
UNFORESEEN = 50.0
"""A squared Mahalanobis distance: twice the radius of the 95% ellipsoid."""
STEPS = 100
"""The sizes that are tried: the percentiles."""
SIZE_SLACK, RISK_SLACK = 15, 2.0
"""How far beyond its limits a frame may be, and not raise a flag that is down: in percentiles of
size, and as a multiple of the risk. About what these flicker by from one frame to the next."""


class Threshold(NamedTuple):
    """The limit on a frame's risk, which is higher for a frame with a small covariance."""

    sure: float
    """For any frame: `max_risk`, or less where many misses came from far outside a covariance."""
    highest: float
    size: float
    """Frames up to this size missed seldom enough, together, to be allowed the highest risk."""
    marginal_size: float

    @classmethod
    def unverified(cls, max_risk: float) -> "Threshold":
        """Return the limit where no held-out errors speak for a higher one."""
        return cls(max_risk, min(RISK_SLACK * max_risk, (1 + max_risk) / 2), -math.inf, -math.inf)

    @property
    def accepts_nothing(self) -> bool:
        """Whether the data supports no frame at all."""
        return self.sure <= 0 and self.size == -math.inf

    def limit(self, size: float) -> float:
        """Return the highest risk at which a frame of this size brings the flag down."""
        return self.highest if size <= self.size else max(self.sure, 0.0)

    def is_marginal(self, risk: float, size: float) -> bool:
        """Say whether a frame above its limit may keep the flag down."""
        return risk <= (
            self.highest
            if size <= self.marginal_size
            else min(RISK_SLACK * self.sure, self.highest)
        )


class PastMisses:
    """How often the held-out frames missed one tolerance, from the smallest covariances up."""

    def __init__(self, holdout: Holdout, risk_of: RiskModel, box: Box) -> None:
        risk, _, sizes = risk_of.in_box(box, holdout.covariances, holdout.poses)
        errors = holdout.errors
        unforeseen = ellipsoids(errors, holdout.covariances).distances > UNFORESEEN
        if box.fixed is not None:  # The recordings did not have this error, so it is drawn.
            draws = np.random.default_rng(0).multivariate_normal(
                np.zeros(6), box.fixed, len(errors)
            )
            errors = errors + (adjoint(holdout.poses) @ draws[..., None])[..., 0]
        missed, self._count = box.misses(errors), len(errors)
        self._as_one = max(1.0, CORRELATED / holdout.stride)
        self._sizes = np.append(np.sort(sizes)[np.arange(1, STEPS) * len(sizes) // STEPS], np.inf)
        steps = np.searchsorted(self._sizes, sizes)
        groups = np.unique(holdout.groups, return_inverse=True)[1]
        counts = np.zeros((STEPS, groups.max() + 1))
        np.add.at(counts, (steps, groups), 1)
        counts = counts.cumsum(0)
        frames = counts.sum(1)
        runs, one_more = frames**2 / (counts**2).sum(1), 1 / (1 + frames / self._as_one)

        def means(losses: Floats | Bools) -> Floats:
            return np.asarray(np.bincount(steps, losses, STEPS).cumsum() / frames)

        expected = means(TRUST * risk + (1 - TRUST) * missed)
        expected = (runs * expected + NEW_RUN * expected[-1]) / (runs + NEW_RUN)
        self._bounds = np.maximum(expected + one_more, means(missed))
        self._headroom = HEADROOM if risk_of.predictive.head else PLAIN_HEADROOM
        self._least_risk = float(risk.min())
        self._unforeseen = float(np.mean(missed & unforeseen) + one_more[-1])

    def threshold(self, max_risk: float) -> Threshold:
        """Return the limits that keep the accepted frames' misses within `max_risk`."""
        passing = np.flatnonzero(self._bounds <= max_risk)
        sizes = (
            self._sizes.take(passing[-1] + np.array([0, SIZE_SLACK]), mode="clip")
            if len(passing)
            else [-math.inf] * 2
        )
        highest = self._headroom * max_risk / (1 + (self._headroom - 1) * max_risk)
        # A risk allows for some unforeseen misses already, so they count from half the level on.
        sure = min(max_risk, 2 * (max_risk - self._unforeseen))
        if not len(passing) and self._bounds[-1] > HOPELESS * max_risk:
            sure = 0.0
        return Threshold(sure, highest, *map(float, sizes))

    def shortfall(self, max_risk: float) -> str:
        """Say what the data supports, where it does not support `max_risk`."""
        for_any = (
            self._unforeseen + self._least_risk / 2,
            self._least_risk,
            self._bounds[-1] / HOPELESS,
        )
        lowest = min(self._bounds.min(), max(for_any))
        step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
        level, needed = (lowest // step + 1) * step, self._as_one * (1 - max_risk) / max_risk
        remedy = "needs a wider tolerance or more runs"
        if needed > self._count:
            remedy = f"needs over {needed:,.0f} held-out frames, not {self._count}"
        supported = f"a max_risk of {level:.2g}" if level < 1 else "no max_risk"
        return f"the data supports {supported} here; {max_risk:g} {remedy}"

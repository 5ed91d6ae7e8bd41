"""The highest risk that may be accepted, judged by what happened on held-out recordings."""

import math

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.model_file import Holdout, Predictive
from evidential_pose.takeover.box import Box, transport
from evidential_pose.takeover.risk import box_risk

Z = 1.0
"""Standard errors in the bound: one-sided 84% confidence."""
CUTS = 50
HEADROOM = 2.0
"""The promise is on the mean, so one frame's risk may be up to this many times `max_risk`."""
CORRELATED = 10
"""Neighbouring frames that count as one, at the least."""


def _within_recordings(surprises: Floats, groups: Ints) -> float:
    """Return the correlation between two frames of one recording, in the misses less the risk."""
    centred = surprises - surprises.mean()
    counts, sums, squares = (np.bincount(groups, w) for w in (None, centred, centred**2))
    pairs = (counts * (counts - 1)).sum() * centred.var()
    return max(0.0, float((sums**2 - squares).sum() / (pairs + 1e-12)))


class Promise:
    """For one tolerance: which cuts on risk kept the miss rate of the accepted frames how low."""

    def __init__(self, holdout: Holdout, predictive: Predictive, box: Box) -> None:
        risk = box_risk(box.covariances(holdout.covariances, holdout.poses, predictive), predictive)
        errors = holdout.errors
        if box.fixed is not None:  # The recordings did not have this error, so it is drawn.
            draws = np.random.default_rng(0).multivariate_normal(
                np.zeros(6), box.fixed, len(errors)
            )
            errors = errors + (transport(holdout.poses) @ draws[..., None])[..., 0]
        order = np.argsort(risk)
        self._risk, self._missed = risk[order], box.misses(errors)[order]
        self._groups = np.unique(holdout.groups, return_inverse=True)[1][order]
        self._least_inflation = max(1.0, CORRELATED / holdout.stride)
        self._correlation = _within_recordings(self._missed - self._risk, self._groups)
        self._quantiles = self._risk[np.arange(1, CUTS) * len(risk) // CUTS]

    def limit(self, max_risk: float) -> float | None:
        """Return the highest cut whose bound on the miss rate is within `max_risk`."""
        # Above `max_risk`, a cut goes no further than the held-out frames do.
        cuts = np.union1d(self._quantiles[self._quantiles <= HEADROOM * max_risk], [max_risk])
        passing = cuts[self._bounds(cuts) <= max_risk]
        return float(passing[-1]) if len(passing) else None

    def shortfall(self, max_risk: float) -> str:
        """Say what the data supports, where it does not support `max_risk`."""
        lowest = np.maximum(self._bounds(self._quantiles), self._quantiles / HEADROOM).min()
        step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
        level, needed = (
            math.ceil(lowest / step) * step,
            self._least_inflation * Z**2 * (1 - max_risk) / max_risk,
        )
        remedy = "needs a wider tolerance or more runs"
        if needed > len(self._risk):
            remedy = f"needs over {needed:,.0f} held-out frames, not {len(self._risk)}"
        supported = f"a max_risk of {level:.2g}" if level < 1 else "no max_risk"
        return f"the data supports {supported} here; {max_risk:g} {remedy}"

    def _bounds(self, cuts: Floats) -> Floats:
        """Bound the miss rate under each of some ascending cuts.

        This is Wilson's bound, at the number of independent frames that would scatter as much as
        the recordings do: under the cut, or over all frames if that is worse. A few recordings that
        happen to pass a cut cleanly prove little where others fail unforeseen.
        """
        shape = len(cuts) + 1, self._groups.max() + 1
        cells = np.searchsorted(cuts, self._risk) * shape[1] + self._groups
        counts, misses = (
            np.bincount(cells, weights, math.prod(shape)).reshape(shape).cumsum(0)[:-1]
            for weights in (None, self._missed)
        )
        total = np.maximum(counts.sum(1), 1e-9)
        rate, groups = misses.sum(1) / total, np.maximum((counts > 0).sum(1), 2)
        scatter = ((misses - rate[:, None] * counts) ** 2).sum(1) * groups / (groups - 1) / total**2
        inflation = 1 + self._correlation * np.maximum((counts**2).sum(1) / total - 1, 0)
        effective = np.minimum(
            total / np.maximum(inflation, self._least_inflation),
            (rate * (1 - rate) + 1e-12) / (scatter + 1e-24),
        )
        margin = Z * np.sqrt(rate * (1 - rate) / effective + (Z / (2 * effective)) ** 2)
        return np.asarray(
            (rate + Z**2 / (2 * effective) + margin) / (1 + Z**2 / effective), np.float64
        )

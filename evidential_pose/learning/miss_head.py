"""Fit the risk to held-out misses, over a spread of tolerances.

The covariance is sized for its 95% region, and one Student-t around it misjudges how often
precise and noisy frames leave a box. A logistic head corrects that, from the covariance alone.
"""

import itertools

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri

from evidential_pose.arrays import Floats
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.holdout import Holdout
from evidential_pose.model.manifest import MissHead, Predictive
from evidential_pose.takeover.box import grasp_maps
from evidential_pose.takeover.risk import RiskModel

LEVELS = (0.3, 0.6, 0.8, 0.9, 0.96)
"""Each tolerance holds such a share of the errors of position, or of rotation, or frees them."""
KNOTS = np.linspace(0.02, 0.98, 13)
RIDGE = np.array([1e-4, 1e-3, 1e-3, 3e-3])
"""Pulls the offset, the slope, and the change of each with size towards no correction."""
HIGH_RISK_WEIGHT = 0.05
"""No one accepts a risk above one half, so it need not be exact."""
SLOPES = (0.5, 4.0)
ROWS = 1500


def fit_miss_head(holdout: Holdout, predictive: Predictive, symmetry: SymmetryGroup) -> MissHead:
    """Return the head for a model whose risk is this Student-t's."""
    rows = slice(None, None, 1 + len(holdout.errors) // ROWS)
    maps, risk_of = (
        grasp_maps(np.eye(7)[6], symmetry.free_axis),
        RiskModel(predictive, symmetry.free_axis),
    )
    covariances = holdout.covariances[rows]
    reach = np.abs(holdout.errors[rows] @ maps.T).reshape(-1, 2, 3).max(2)
    widths = np.vstack([np.quantile(reach, LEVELS, 0).clip(1e-9), [np.inf] * 2])
    free = len(LEVELS)
    tolerances = [
        np.array([widths[i, 0], widths[j, 1]])
        for i, j in itertools.product(range(free + 1), repeat=2)
        if (abs(i - j) <= 1 or free in (i, j)) and min(i, j) < free
    ]
    risks = [risk_of(maps / np.repeat(pair, 3)[:, None], covariances) for pair in tolerances]
    knots = np.quantile(risks[0].sizes, KNOTS) + 1e-6 * KNOTS
    # Sizes that differ only by fold, as a constant's do, say nothing.
    scores = ndtri(KNOTS) * (knots[-1] - knots[0] > 0.1)
    score = np.tile(np.interp(risks[0].sizes, knots, scores), len(risks))
    odds = logit(np.concatenate([found.risk for found in risks]).clip(1e-5, 1 - 1e-5))
    missed = np.concatenate([(reach > pair).any(1) for pair in tolerances])
    weights = np.where(odds < 0, 1, HIGH_RISK_WEIGHT)
    weights /= weights.sum()
    terms = np.c_[np.ones_like(odds), odds, score, score * odds]

    def loss(change: Floats) -> tuple[float, Floats]:
        logits = odds + terms @ change
        value = weights @ (np.logaddexp(0, logits) - missed * logits) + RIDGE @ change**2 / 2
        return float(value), (weights * (expit(logits) - missed)) @ terms + RIDGE * change

    offset, slope, offset_change, slope_change = minimize(loss, np.zeros(4), jac=True).x
    return MissHead(
        sizes=knots.tolist(),
        offsets=(offset + offset_change * scores).tolist(),
        slopes=(1 + slope + slope_change * scores).clip(*SLOPES).tolist(),
    )

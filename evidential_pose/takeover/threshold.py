"""The highest risk that may be accepted, judged by what happened on held-out recordings."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.model_file import Holdout, Predictive
from evidential_pose.takeover.risk import box_risk

Z = 1.645
"""One-sided 95% confidence."""
CUTS = 40


class Threshold(NamedTuple):
    """A limit on risk, and the lowest `max_risk` for which there is one."""

    limit: float | None
    supported: float


def risk_threshold(
    holdout: Holdout, predictive: Predictive, box: Floats, max_risk: float
) -> Threshold:
    """Return the highest cut, up to `max_risk`, whose bound on the miss rate is within it."""
    risk = box_risk(box @ holdout.covariances @ box.T, predictive)
    missed = np.abs(holdout.errors @ box.T).max(1) > 1
    cuts = np.r_[np.quantile(risk, np.linspace(0, 1, CUTS + 1)[1:]), max_risk]
    accepted = (risk <= cuts[:, None]).astype(np.float64)
    membership = (holdout.groups[:, None] == np.unique(holdout.groups)).astype(np.float64)
    bound = _upper_bound(accepted @ membership, (accepted * missed) @ membership)
    passing = cuts[(bound <= max_risk) & (cuts <= max_risk)]
    supported = float(np.maximum(bound, cuts).min())
    return Threshold(float(passing.max()) if len(passing) else None, supported)


def _upper_bound(counts: Floats, misses: Floats) -> Floats:
    """Bound the miss rate from (cuts, recordings) counts of accepted and of missed frames.

    This is Wilson's bound, at the number of independent frames that would scatter as much as the
    recordings do.
    """
    total = np.maximum(counts.sum(1), 1e-9)
    rate = misses.sum(1) / total
    groups = np.maximum((counts > 0).sum(1), 2)
    scatter = ((misses - rate[:, None] * counts) ** 2).sum(1) * groups / (groups - 1) / total**2
    effective = np.minimum(total, (rate * (1 - rate) + 1e-12) / (scatter + 1e-24))
    margin = Z * np.sqrt(rate * (1 - rate) / effective + (Z / (2 * effective)) ** 2)
    return np.asarray((rate + Z**2 / (2 * effective) + margin) / (1 + Z**2 / effective), np.float64)

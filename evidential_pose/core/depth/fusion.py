"""Combine what the depth measures of a pose with what the estimator says."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.model.manifest import Predictive

NORMAL_ERROR = 0.1
"""Radians, of a scanned or faceted mesh's normals. They seem to fix a can's spin, and do not."""
AS_GOOD = 1.6
"""The mean squared size, in stds, that the depth's heavy-tailed error gives a block of a step."""


class Posterior(NamedTuple):
    """In the axes of the prior."""

    step: Floats
    """(6,) from the estimator's pose."""
    covariance: Floats
    """(6, 6), without the sensor's bias."""
    bias: Floats
    """(6, 6): what the sensor's bias adds."""
    kept: Floats
    """(6, 6): the map from the estimator's error to what is left of it."""
    distance: float
    """The step's squared Mahalanobis distance under the prior."""


def measured(equations: Floats, radius: float) -> tuple[Floats, Floats]:
    """Sum (n, 6, 7) normal equations, less the information that wrong normals alone would give."""
    lengths = np.array([1, 1, 1, radius, radius, radius, 1])
    units = lengths[:6, None] * lengths
    unitless = equations / units
    values, axes = np.linalg.eigh(unitless[..., :6])
    spurious = NORMAL_ERROR**2 * equations[:, :3, :3].trace(0, 1, 2)[:, None]
    kept = np.maximum(values - spurious, 0) / np.maximum(values, 1e-9)
    total = ((axes * kept[:, None]) @ axes.swapaxes(1, 2) @ unitless).sum(0) * units
    return total[:, :6], total[:, 6]


def fuse(
    prior: Floats, tails: Predictive, information: Floats, pull: Floats, bias: Floats
) -> Posterior:
    """Update a Student-t prior about zero. `pull` is the information times the measured step."""
    through_bias = np.linalg.inv(np.eye(6) + information @ bias)
    information, pull = through_bias @ information, through_bias @ pull
    # Along these axes the prior has a variance of one, and the two sources are independent.
    root = np.linalg.cholesky(prior)
    ratios, axes = np.linalg.eigh(root.T @ information @ root)
    axes = root @ axes
    distance = float(np.square(pull @ axes / (1 + ratios)).sum())
    # An estimator that is far off where the depth can tell is also far off where it cannot.
    belief = min(1.0, (tails.dof + 6) / (tails.dof + distance / tails.scale))
    # Many estimators see this depth too, so the two together are no surer than the better one.
    covariance = axes / np.maximum(belief, ratios) @ axes.T
    gain, step = covariance @ information, covariance @ pull
    from_bias = gain @ bias @ gain.T
    # A step that the depth's own error explains may mean that the estimator is the better one.
    sizes = (step**2 / covariance.diagonal()).reshape(2, 3).sum(1)
    untaken = step * (AS_GOOD / (sizes + AS_GOOD)).repeat(3)
    covariance += untaken[:, None] * untaken - from_bias
    return Posterior(step - untaken, covariance, from_bias, np.eye(6) - gain, distance)

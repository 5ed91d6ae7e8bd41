"""The probability that an error, seen at the grasp frame, leaves the tolerance box."""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.model_file import Predictive


def _directions(count: int = 127, generator: int = 34) -> Floats:
    """Return (6, count) unit vectors: a Korobov lattice laid evenly over half of the sphere."""
    directions = np.ones((6, count))
    for axis, span in enumerate(np.pi * np.array([0.5, 1, 1, 1, 2])):
        shares = (np.arange(count) * generator**axis % count + 0.5) / count
        grid = np.linspace(0, span, 2049)
        density = np.sin(grid) ** (4 - axis)
        area = np.r_[0, np.cumsum(density[1:] + density[:-1])]
        angles = np.interp(shares, area / area[-1], grid)
        directions[axis] *= np.cos(angles)
        directions[axis + 1 :] *= np.sin(angles)
    return directions


DIRECTIONS = _directions()
_PADDING = 1e-9 * np.eye(6)


def box_risk(covariances: Floats, predictive: Predictive) -> Floats:
    """Return the (n,) risk for (n, 6, 6) covariances in half-widths, as `Box` maps.

    Along each direction the Student-t's mass beyond the wall of the box has a closed form, so
    only directions are summed. The widest axis goes first, where the lattice is finest.
    """
    order = np.argsort(-covariances.diagonal(0, 1, 2))
    ordered = covariances[np.arange(len(order))[:, None, None], order[..., None], order[:, None]]
    factors = np.linalg.cholesky(ordered + _PADDING * (ordered + 1))
    reach = np.abs(factors @ DIRECTIONS).max(-2)
    ratio = reach * reach * (predictive.dof * predictive.scale)
    inside = 1 / (1 + ratio)
    half = predictive.dof / 2
    beyond = (ratio * inside) ** half * (1 + half * inside * (1 + (half + 1) / 2 * inside))
    return np.asarray(beyond.sum(-1) / DIRECTIONS.shape[1], np.float64)

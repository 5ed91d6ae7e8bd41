"""The probability that an error, seen at the grasp frame, leaves the tolerance box."""

from functools import lru_cache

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


DIRECTIONS = _directions().astype(np.float32)
STEPS = 2**15
_SHARES = np.full(DIRECTIONS.shape[1], 1 / DIRECTIONS.shape[1])
_PADDING = 1e-9 * np.eye(6)
_STRETCH = 1 + _PADDING


def box_risk(covariances: Floats, predictive: Predictive) -> Floats:
    """Return the (n,) risk for (n, 6, 6) covariances in half-widths, as `Box` maps.

    Along each direction the Student-t's mass beyond the wall of the box has a closed form, so
    only directions are summed. The widest axis goes first, where the lattice is finest.
    """
    order = (-covariances.diagonal(0, 1, 2)).argsort()
    padded = covariances * _STRETCH + _PADDING
    ordered = padded[np.arange(len(order))[:, None, None], order[..., None], order[:, None]]
    factors = np.linalg.cholesky(ordered).astype(np.float32).transpose(1, 0, 2).reshape(-1, 6)
    reach = np.abs(factors @ DIRECTIONS).reshape(6, len(order), DIRECTIONS.shape[1]).max(0)
    steps = np.fmax(STEPS / (1 + reach), 0).astype(np.int32)  # An overflow's NaN is a sure miss.
    beyond = _mass_beyond(predictive.dof, predictive.scale).take(steps)
    risk: Floats = beyond @ _SHARES
    return risk


@lru_cache(maxsize=16)
def _mass_beyond(dof: float, scale: float) -> Floats:
    """Tabulate the Student-t's mass beyond a wall at distance d, over STEPS d / (1 + d)."""
    shares = (np.arange(STEPS + 1) + 0.5).clip(max=STEPS) / STEPS
    ratio, half = (1 / shares - 1) ** 2 * dof * scale, dof / 2
    inside = 1 / (1 + ratio)
    mass = (ratio * inside) ** half * (1 + half * inside * (1 + (half + 1) / 2 * inside))
    return np.asarray(mass.clip(max=1 - 1e-12), np.float64)

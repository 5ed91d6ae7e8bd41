"""The probability that an error, seen at the grasp frame, leaves the tolerance box."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats, Ints, Singles
from evidential_pose.geometry.ellipsoids import cholesky, congruent
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Predictive
from evidential_pose.takeover.box import NO_AXIS, Box


def _directions(count: int = 383, generator: int = 37) -> Floats:
    """Return (6, count) unit vectors: a Korobov lattice laid evenly over half of the sphere.

    Of all generators for this count, this one came nearest to sampling: within 0.011.
    """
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
DIRECTION_COUNT = DIRECTIONS.shape[1]
STEPS = 2**15
PADDING = 1e-9
"""Keeps a freed axis, and rounding, from making a covariance singular."""


class Risks(NamedTuple):
    """One of each for each covariance."""

    risk: Floats
    axes: Ints
    """The box's axis along which the error is widest."""
    sizes: Floats
    """The log of the covariance's size, which no tolerance changes: the mean of position's and
    rotation's log standard deviation."""


class RiskModel:
    """Reads the risk from a covariance. A wider tolerance never has a higher one."""

    def __init__(self, predictive: Predictive, free_axis: Floats = NO_AXIS) -> None:
        self.predictive, self._free_axis = predictive, free_axis
        self._beyond = _mass_beyond(predictive.dof, predictive.scale)
        head = predictive.head
        self._knots = np.array([head.sizes, head.offsets, head.slopes] if head else [(), (), ()])

    def __call__(self, maps: Floats, covariances: Floats) -> Risks:
        """Take (n, 6, 6) maps to half-widths and covariances in the body; either may be single."""
        maps = np.ascontiguousarray(maps).reshape(-1, 6, 6)
        covariances = np.ascontiguousarray(covariances).reshape(-1, 6, 6)
        found = np.empty((3, len(covariances) if len(maps) == 1 else len(maps)))
        self.write(maps, covariances, found)
        return Risks(found[0], found[1].astype(np.int64), found[2])

    def write(self, maps: Floats, covariances: Floats, out: Floats) -> None:
        """Do the same for contiguous arrays, into the (3, n) rows of `Risks`."""
        _risks(maps, covariances, self._free_axis, DIRECTIONS, self._beyond, self._knots, out)

    def sizes(self, covariances: Floats) -> Floats:
        """Return only the sizes of (n, 6, 6) covariances in the body."""
        return _sizes(np.ascontiguousarray(covariances), self._free_axis)

    def in_box(self, box: Box, covariances: Floats, poses: Floats) -> Risks:
        """Return the risks of the poses under one tolerance, its fixed covariance included."""
        return self(box.matrix, box.widened(covariances, poses, self.predictive))


@kernel
def _size(covariance: Floats, free_axis: Floats) -> float:
    position = rotation = 0.0
    for i in range(3):
        position += covariance[i, i]
        for j in range(3):
            rotation += ((i == j) - free_axis[i] * free_axis[j]) * covariance[3 + i, 3 + j]
    return (math.log(position / 3) + math.log(abs(rotation) / 3)) / 4


@kernel
def _sizes(covariances: Floats, free_axis: Floats) -> Floats:
    return np.array([_size(covariance, free_axis) for covariance in covariances])


@kernel
def _mass_outside(factor: Floats, directions: Singles, beyond: Floats, scratch: Singles) -> float:
    """The mass beyond the wall has a closed form along each direction, so only those are summed."""
    reach, along = scratch[0], scratch[1]
    reach[:] = 0
    for i in range(6):
        along[:] = 0
        for j in range(i + 1):
            weight = np.float32(factor[i, j])
            for k in range(DIRECTION_COUNT):
                along[k] += weight * directions[j, k]
        for k in range(DIRECTION_COUNT):
            reach[k] = max(reach[k], abs(along[k]))
    for k in range(DIRECTION_COUNT):
        along[k] = np.float32(STEPS) / (np.float32(1) + reach[k])
    total = 0.0
    for k in range(DIRECTION_COUNT):
        total += beyond[np.uint32(along[k])]
    return float(total / DIRECTION_COUNT)


@kernel
def _corrected(risk: float, size: float, knots: Floats) -> float:
    """Shift and stretch the log odds, by amounts that are interpolated between sizes."""
    after = 1
    while after < knots.shape[1] - 1 and knots[0, after] < size:
        after += 1
    low, high = knots[:, after - 1], knots[:, after]
    share = min(max((size - low[0]) / (high[0] - low[0]), 0.0), 1.0)
    offset, slope = low[1] + share * (high[1] - low[1]), low[2] + share * (high[2] - low[2])
    return float(1 / (1 + math.exp(-offset) * ((1 - risk) / risk) ** slope))


@kernel
def _risks(
    maps: Floats,
    covariances: Floats,
    free_axis: Floats,
    directions: Singles,
    beyond: Floats,
    knots: Floats,
    out: Floats,
) -> None:
    risks, sizes = out[0], out[2]
    in_box, factor = np.empty((6, 6)), np.empty((6, 6))
    scratch = np.empty((2, DIRECTION_COUNT), np.float32)
    for n in range(len(risks)):
        risks[n], axis = 1.0, 0
        covariance = covariances[n % len(covariances)]
        congruent(maps[n % len(maps)], covariance, in_box)
        sizes[n] = _size(covariance, free_axis)
        for i in range(6):
            in_box[i, i] += PADDING * (1 + in_box[i, i])
            if in_box[i, i] > in_box[axis, axis]:
                axis = i
        out[1, n] = axis
        # Anything beyond float32 is a sure miss.
        if in_box[axis, axis] < 1e30 and cholesky(in_box, factor):
            risks[n] = _mass_outside(factor, directions, beyond, scratch)
            if knots.shape[1]:
                risks[n] = _corrected(risks[n], sizes[n], knots)


@lru_cache(maxsize=16)
def _mass_beyond(dof: float, scale: float) -> Floats:
    """Tabulate the Student-t's mass beyond a wall at distance d, over STEPS d / (1 + d)."""
    shares = (np.arange(STEPS + 1) + 0.5).clip(max=STEPS) / STEPS
    ratio, half = (1 / shares - 1) ** 2 * dof * scale, dof / 2
    inside = 1 / (1 + ratio)
    mass = (ratio * inside) ** half * (1 + half * inside * (1 + (half + 1) / 2 * inside))
    return np.asarray(mass.clip(max=1 - 1e-12), np.float64)

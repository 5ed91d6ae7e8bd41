"""Covariances: their factors, their maps, and how errors lie in their ellipsoids."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Floats
from evidential_pose.kernels import kernel


@kernel
def cholesky(matrix: Floats, factor: Floats) -> bool:
    """Fill in the lower factor, and say whether the matrix is finite and positive definite."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for inner in range(column):
                rest -= factor[row, inner] * factor[column, inner]
            if column < row:
                factor[row, column] = rest / factor[column, column]
            elif 0 < rest < math.inf:
                factor[row, row] = math.sqrt(rest)
            else:
                return False
    return True


@kernel
def congruent(maps: Floats, matrix: Floats, out: Floats) -> None:
    """Fill in the 6x6 product M S M', exactly symmetric."""
    for row in range(6):
        for column in range(6):
            out[row, column] = 0.0
    for row in range(6):
        for right in range(6):
            product = 0.0
            for left in range(6):
                product += maps[row, left] * matrix[left, right]
            for column in range(row + 1):
                out[row, column] += product * maps[column, right]
        for column in range(row):
            out[column, row] = out[row, column]


class Ellipsoids(NamedTuple):
    """One of each for each error; NaN where the covariance is not positive definite."""

    distances: Floats
    """Squared Mahalanobis distances."""
    log_radii: Floats
    """Logs of the geometric mean radii."""


def ellipsoids(
    errors: ArrayLike, covariances: Floats, axes: Sequence[int] | None = None
) -> Ellipsoids:
    """Measure (n, dim) errors by (n, dim, dim) covariances, or all by one; on some axes or all."""
    rows = np.asarray(errors, np.float64)
    matrices = np.array(covariances, np.float64, ndmin=3)
    if axes is not None and len(axes) < rows.shape[1]:
        rows, matrices = rows.take(axes, 1), matrices.take(axes, 1).take(axes, 2)
    return Ellipsoids(*_measure(np.array(rows, order="C"), np.array(matrices, order="C")))


def sums_of(values: Floats, count: int) -> Floats:
    """Return the sum of each `count` rows in a row. There are `count - 1` fewer sums than rows."""
    total, spans, width = np.zeros_like(values[count - 1 :]), values, 1
    start = 0  # By doubling: a difference of running sums would lose small rows after a huge one.
    while width <= count and len(total):
        if count & width:
            total += spans[start : start + len(total)]
            start += width
        spans, width = spans[:-width] + spans[width:], 2 * width
    return total


def fused_distances(
    errors: Floats, covariances: Floats, axes: Sequence[int], counts: Sequence[int]
) -> list[Floats]:
    """Return the squared distances of the weighted means of so many errors in a row."""
    information = np.asarray(np.linalg.inv(covariances.take(axes, 1).take(axes, 2)), np.float64)
    pulls: Floats = (information @ errors.take(axes, 1)[..., None])[..., 0]
    return [ellipsoids(sums_of(pulls, n), sums_of(information, n)).distances for n in counts]


@kernel
def squared_distance(factor: Floats, error: Floats, white: Floats) -> float:
    """Return an error's squared Mahalanobis distance, given a lower factor and some scratch."""
    distance = 0.0
    for row in range(len(error)):
        rest = error[row]
        for column in range(row):
            rest -= factor[row, column] * white[column]
        white[row] = rest / factor[row, row]
        distance += white[row] ** 2
    return distance


@kernel
def _measure(errors: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    count, dim = errors.shape
    distances, log_radii = np.full(count, np.nan), np.full(count, np.nan)
    factor, white = np.empty((dim, dim)), np.empty(dim)
    for n in range(count):
        if cholesky(covariances[n % len(covariances)], factor):
            distances[n], log_radii[n] = squared_distance(factor, errors[n], white), 0.0
            for row in range(dim):
                log_radii[n] += math.log(factor[row, row]) / dim
    return distances, log_radii

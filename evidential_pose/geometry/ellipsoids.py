"""Covariances: their factors, their maps, and how errors lie in their ellipsoids."""

import math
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


def ellipsoids(errors: ArrayLike, covariances: Floats) -> Ellipsoids:
    """Measure (n, dim) errors by (n, dim, dim) covariances, or all by one."""
    rows = np.array(errors, np.float64, order="C")
    matrices = np.array(covariances, np.float64, order="C", ndmin=3)
    return Ellipsoids(*_measure(rows, matrices))


@kernel
def _measure(errors: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    count, dim = errors.shape
    distances, log_radii = np.full(count, np.nan), np.full(count, np.nan)
    factor, white = np.empty((dim, dim)), np.empty(dim)
    for n in range(count):
        if cholesky(covariances[n % len(covariances)], factor):
            distances[n] = log_radii[n] = 0.0
            for row in range(dim):
                rest = errors[n, row]
                for column in range(row):
                    rest -= factor[row, column] * white[column]
                white[row] = rest / factor[row, row]
                distances[n] += white[row] ** 2
                log_radii[n] += math.log(factor[row, row]) / dim
    return distances, log_radii

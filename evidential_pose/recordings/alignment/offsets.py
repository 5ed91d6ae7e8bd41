"""Fit reference = world x estimate x body, for two fixed transforms."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses

ROWS = 300
PROMISING = 1.5
"""The closed form is refined only if it already shrinks the error this many times."""
LEVER = 0.3
"""Metres that a radian counts for, where both kinds of error are summed."""
WEIGHTS = np.repeat([1, LEVER], 3)


class Offsets(NamedTuple):
    """The two transforms, and the median error that they leave."""

    world: Floats
    body: Floats
    misfit: float

    def remove(self, reference: Floats) -> Floats:
        """Return the reference in the estimator's own frames."""
        return poses.compose(
            poses.compose(poses.inverse(self.world), reference), poses.inverse(self.body)
        )


def misfit(reference: Floats, estimate: Floats) -> float:
    """Return the median size of the error, in metres."""
    return (
        float(np.median(np.linalg.norm(poses.error(reference, estimate) * WEIGHTS, axis=1))) + 1e-9
    )


def fit_offsets(reference: Floats, estimate: Floats, *, world: bool, body: bool) -> Offsets:
    """Fit the chosen transforms robustly; the other stays the identity."""
    stride = -(-len(estimate) // ROWS)
    reference, estimate = reference[::stride], estimate[::stride]
    start = _closed_form(reference, estimate, world, body)
    free = np.repeat([world, body], 6)

    def offsets(values: Floats) -> Floats:
        steps = np.zeros(12)
        steps[free] = values
        return poses.moved(start, steps.reshape(2, 6))

    def placed(values: Floats) -> Floats:
        a, b = offsets(values)
        return poses.compose(poses.compose(a, estimate), b)

    def residuals(values: Floats, weights: Floats) -> Floats:
        # The faint pull towards the start settles what the motion leaves open.
        return np.append(poses.error(reference, placed(values)) * weights, 0.005 * values)

    values = np.zeros(free.sum())
    if PROMISING * misfit(reference, placed(values)) < misfit(reference, estimate):
        for _ in range(4):  # Each round narrows what counts as an outlier.
            sizes = np.linalg.norm(poses.error(reference, placed(values)) * WEIGHTS, axis=1)
            weights = WEIGHTS / (1 + (sizes[:, None] / (2 * np.median(sizes) + 1e-9)) ** 4)
            values = least_squares(residuals, values, args=(weights,), max_nfev=3).x
    a, b = offsets(values)
    return Offsets(a, b, misfit(reference, placed(values)))


def _closed_form(reference: Floats, estimate: Floats, world: bool, body: bool) -> Floats:
    a = b = poses.IDENTITY
    if world and body:
        # R_ref R_b' = R_a R_est is linear in both rotations (Shah).
        r, e = poses.matrices(reference), poses.matrices(estimate)
        leading = np.linalg.svd(np.einsum("nij,nkl->ikjl", r, e).reshape(9, 9))[0][:, 0]
        a = _nearest_rotation(leading.reshape(3, 3))
        b = _nearest_rotation(
            (poses.matrices(poses.compose(a, estimate)).swapaxes(1, 2) @ r).mean(0)
        )
    if world:
        a = poses.robust_mean(poses.compose(reference, poses.inverse(poses.compose(estimate, b))))
    elif body:
        b = poses.robust_mean(poses.compose(poses.inverse(estimate), reference))
    return np.array([a, b])


def _nearest_rotation(matrix: Floats) -> Floats:
    """Return the pose at the origin whose rotation is nearest to the matrix or to its negative."""
    u, _, vt = np.linalg.svd(matrix)
    return poses.from_matrices(np.zeros(3), u @ vt * np.linalg.det(u @ vt))

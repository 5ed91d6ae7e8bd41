"""Fit scale x reference = world x estimate x body, for two fixed transforms and a factor."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses

ROWS, ROUNDS = 300, 5
PROMISING = 1.5
"""The closed form is refined only if it already shrinks the error this many times."""
LEVER = 0.3
"""Metres that a radian counts for, where both kinds of error are summed."""
WEIGHTS = np.repeat([1, LEVER], 3)
PULL = 0.005**2
"""Towards the closed form. It settles what the motion leaves open."""


class Offsets(NamedTuple):
    """A fit, and the median error that it leaves."""

    world: Floats = poses.IDENTITY
    body: Floats = poses.IDENTITY
    scale: float = 1.0
    misfit: float = np.inf

    def remove(self, reference: Floats) -> Floats:
        """Return (n, 7) poses of the reference in the estimator's own frames and lengths."""
        placed = poses.compose(poses.inverse(self.world), _scaled(reference, self.scale))
        return poses.compose(placed, poses.inverse(self.body))


def _scaled(values: Floats, factor: Floats | float) -> Floats:
    return np.asarray(values * factor ** np.repeat([1, 0], [3, 4]))


def error_sizes(reference: Floats, estimate: Floats) -> Floats:
    """Return the size of each error, in metres."""
    return np.asarray(np.linalg.norm(poses.error(reference, estimate) * WEIGHTS, axis=-1))


def misfit(reference: Floats, estimate: Floats) -> float:
    """Return the median size of the error."""
    return float(np.median(error_sizes(reference, estimate))) + 1e-9


def scatter(errors: Floats) -> Floats:
    """Return the sizes of (n, 6) errors less their steady part."""
    return np.asarray(np.linalg.norm((errors - np.median(errors, 0)) * WEIGHTS, axis=1))


def spread(values: Floats, are_steps: bool) -> float:
    """Return the metres that (n, 7) poses lie from their middle, or that steps go, on average."""
    middle = 0 if are_steps else values[:, :3].mean(0)
    return float(np.linalg.norm(values[:, :3] - middle, axis=1).mean()) + 1e-30


def fit_offsets(
    reference: Floats, estimate: Floats, kinds: Collection[str], are_steps: bool = False
) -> Offsets:
    """Fit any of `world`, `body` and `scale` robustly, by Gauss-Newton from a closed form.

    Steps are the same in any world. Theirs is the inverse of the body, as in hand-eye calibration.
    """
    stride = -(-len(estimate) // ROWS)
    reference, estimate = reference[::stride], estimate[::stride]
    scale = spread(estimate, are_steps) / spread(reference, are_steps) if "scale" in kinds else 1.0
    reference = _scaled(reference, scale)
    start = (_mount if are_steps else _closed_form)(reference, estimate, kinds)
    free = np.repeat([kind in kinds for kind in ("world", "body", "scale")], [6, 6, 1])

    def errors(values: Floats) -> Floats:
        """Return (k, n, 6) errors for (k, 13) changes of the start."""
        world, body = (poses.moved(start[k], values[:, None, 6 * k : 6 * k + 6]) for k in (0, 1))
        world = poses.inverse(body) if are_steps else world
        placed = poses.compose(poses.compose(world, estimate), body)
        scaled = _scaled(reference, np.exp(values[:, None, 12:]))
        return np.asarray(poses.error(scaled, placed) * WEIGHTS)

    def result(values: Floats) -> Offsets:
        world, body = poses.moved(start, values[:12].reshape(2, 6))
        left = float(np.median(np.linalg.norm(errors(values[None]), axis=2))) + 1e-9
        world = poses.IDENTITY if are_steps else world
        return Offsets(world, body, scale * float(np.exp(values[12])), left)

    first, nudges = result(values := np.zeros(13)), 1e-6 * np.r_[[values], np.eye(13)[free]]
    is_promising = PROMISING * first.misfit < misfit(reference, estimate)
    if not (is_promising or are_steps or "scale" in kinds):
        return first
    for _ in range(ROUNDS):  # Each narrows what counts as an outlier.
        sizes = np.linalg.norm((found := errors(values + nudges))[0], axis=1, keepdims=True)
        found = (found / (1 + (sizes / (2 * np.median(sizes) + 1e-9)) ** 4)).reshape(len(found), -1)
        slopes = (found[1:] - found[0]) / 1e-6
        curvature = slopes @ slopes.T + PULL * np.eye(len(slopes))
        step = np.linalg.lstsq(curvature, slopes @ found[0] + PULL * values[free], None)[0]
        values[free] -= step.clip(-1, 1)
    return min(result(values), first, key=lambda fit: fit.misfit)


def _mount(reference: Floats, estimate: Floats, kinds: Collection[str]) -> Floats:
    """Translations and rotations are rotated alike. The faint identity settles the rest."""
    theirs, ours = (poses.error(steps, poses.IDENTITY) * WEIGHTS for steps in (reference, estimate))
    products = ours.reshape(-1, 3).T @ theirs.reshape(-1, 3) * ("body" in kinds)
    matrix = products / (np.abs(products).max() + 1e-30) + 1e-3 * np.eye(3)
    return np.array([poses.IDENTITY, poses.from_matrices(np.zeros(3), matrix)])


def _closed_form(reference: Floats, estimate: Floats, kinds: Collection[str]) -> Floats:
    a = b = poses.IDENTITY
    if "world" in kinds and "body" in kinds:
        # R_ref R_b' = R_a R_est is linear in both rotations (Shah).
        r, e = poses.matrices(reference), poses.matrices(estimate)
        leading = np.linalg.svd(np.einsum("nij,nkl->ikjl", r, e).reshape(9, 9))[0][:, 0]
        a = _nearest_rotation(leading.reshape(3, 3))
        b = _nearest_rotation(((poses.matrices(a) @ e).swapaxes(1, 2) @ r).mean(0))
    if "world" in kinds:
        a = poses.robust_mean(poses.compose(reference, poses.inverse(poses.compose(estimate, b))))
    elif "body" in kinds:
        b = poses.robust_mean(poses.compose(poses.inverse(estimate), reference))
    return np.array([a, b])


def _nearest_rotation(matrix: Floats) -> Floats:
    """Return the pose at the origin whose rotation is nearest to the matrix or to its negative."""
    u, _, vt = np.linalg.svd(matrix)
    return poses.from_matrices(np.zeros(3), u @ vt * np.linalg.det(u @ vt))

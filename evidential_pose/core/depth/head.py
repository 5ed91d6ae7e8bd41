"""A trained head on the depth's fit, which knows how far this sensor and part can be believed."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Arrays, Floats
from evidential_pose.core.depth.fit import Fit
from evidential_pose.core.engines import Engine
from evidential_pose.geometry import poses

NOISE_OF_LOG_STEP = 0.2
"""The variance of the log of a Gaussian vector's length, in three dimensions."""


class Refined(NamedTuple):
    """A (7,) pose and its (6, 6) terms along the parent's axes, without the sensor's bias."""

    pose: Floats
    aleatoric: Floats
    epistemic: Floats


def head_inputs(fit: Fit, size: float, given: Floats, prior: Floats) -> tuple[Arrays, Floats]:
    """Return one look's inputs, and the (6, 6) root of the covariance that they are whitened by.

    `size` is the part's, and `given` and `prior` are what the poses alone said.
    """
    # The root is upper triangular, so that no error of position passes for one of rotation.
    root = np.flip(np.linalg.cholesky(np.flip(fit.covariance))).astype(np.float64)
    camera, shares = poses.compose(given, poses.inverse(fit.given_in_camera)), fit.shares[:3]
    back = np.linalg.solve(root, poses.error(given, fit.pose))
    ray = np.linalg.solve(root, np.r_[fit.pose[:3] - camera[:3], 0, 0, 0])
    steps = np.linalg.norm(back.reshape(2, 3), axis=1) + 0.1
    stds = np.sqrt([m.diagonal().reshape(2, 3).sum(1) for m in (fit.covariance, prior)])
    measures = np.r_[shares, np.log(np.r_[steps, stds.ravel()])]
    sampled = shares * (1 - shares) / len(fit.states)
    variances = np.r_[sampled, [NOISE_OF_LOG_STEP] * 2, np.zeros(4)]
    inputs = {"measures": measures, "variances": variances, "back": back, "ray": ray}
    inputs["log_size"] = np.log([size])
    return {name: values[None] for name, values in inputs.items()}, root


def refined(head: Engine, fit: Fit, size: float, given: Floats, prior: Floats) -> Refined | None:
    """Return what the head makes of a fit; None for a look, or a part, unlike training's."""
    inputs, root = head_inputs(fit, size, given, prior)
    found = {name: values[0] for name, values in head(inputs).items()}
    if not found["unfamiliar"][0] <= 0:
        return None
    terms = (root @ found[name] @ root.T for name in ("aleatoric", "epistemic"))
    return Refined(poses.moved(fit.pose, root @ found["step"]), *terms)

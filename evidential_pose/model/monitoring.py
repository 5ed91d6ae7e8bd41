"""What the monitor expects of a healthy estimator. docs/method.md gives its model."""

from typing import Annotated

import numpy as np
from pydantic import Field

from evidential_pose.arrays import Floats
from evidential_pose.model.declared import NEVER, Declared, Groups
from evidential_pose.settings import Motion, PoseOf

Size = Annotated[float, Field(ge=0)]
LIMIT = 5.0
"""Standard deviations, which white noise does not reach."""
MEAN_LIMIT = 3.0
"""The same for a mean of the last few poses, in standard deviations of one."""


class Monitoring(Declared):
    """Triples are by group, and pairs for translation and rotation."""

    motion: Motion = "auto"
    pose_of: PoseOf = "auto"
    noise: Groups
    """The usual variance of the input's white noise, on one axis."""
    highest_noise: Groups = (NEVER,) * 3
    """The most of that which the covariance has allowed for."""
    highest_gain: Groups = (NEVER,) * 3
    """The most times by which the served variance has been below the noise."""
    jump_limit: Groups = (LIMIT,) * 3
    """For an innovation. The limits are in standard deviations of the noise."""
    lag_limit: Groups = (MEAN_LIMIT,) * 3
    """For the mean of the last few residuals."""
    wander_limit: Groups = (MEAN_LIMIT,) * 3
    """For the distance of the last few poses from a still part's place."""
    swap_limit: Groups = (LIMIT,) * 3
    """For the distance between two places that the input goes to and fro between."""
    stride: tuple[Size, Size] = (0.0, 0.0)
    """Metres and radians that what moves ordinarily goes from one pose to the next."""
    ranges: tuple[Size, Annotated[float, Field(gt=0)]] = (0.0, NEVER)
    """The nearest and the furthest that the object was in training."""
    forward: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The mean viewing ray then."""
    unseen_bias: tuple[Size, Size, Size, Size, Size, Size] = (0.0,) * 6
    """The variance of a bias that training's reference could not show, along the parent's axes."""
    camera_noise: tuple[Size, Size] = (0.0, 0.0)
    """The variance by which the camera's poses shake an object in the fixed frame."""


def in_groups(variances: Floats, is_robot: bool = False) -> Floats:
    """Return six variances along a camera's optical axes as three by group."""
    across = variances[:3].sum() / 2 if is_robot else variances[:2].mean()
    return np.array([across, variances[2], variances[3:].mean()]).clip(1e-14)


def robust_variances(errors: Floats) -> Floats:
    """Return the variances of normal errors that reach as far as nine in ten of these rows."""
    return np.asarray((np.quantile(np.abs(errors), 0.9, 0) / 1.645) ** 2)

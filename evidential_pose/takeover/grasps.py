"""Score candidate grasps against one estimate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Floats, Ints
from evidential_pose.errors import SettingsError
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.geometry.planar import only_on
from evidential_pose.geometry.poses import covariance_in_body
from evidential_pose.limits import QUATERNION_SLACK
from evidential_pose.model.file import Model
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.box import Box, grasp_maps
from evidential_pose.takeover.risk import RiskModel


class Ranking(NamedTuple):
    """Each candidate's risk, and the candidates' indices from the safest down."""

    risk: Floats
    order: Ints


def _rows(values: ArrayLike, name: str, width: int) -> Floats:
    try:
        rows = np.array(values, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{name} is not an array of numbers") from error
    if rows.ndim != 2 or rows.shape[1] != width or np.isnan(rows).any():
        raise SettingsError(f"{name} is {rows.shape}; give rows of {width} numbers, with no NaN")
    return rows


def rank_grasps(
    model: Model,
    pose: ArrayLike,
    covariance: ArrayLike,
    grasp_poses: ArrayLike,
    half_widths: ArrayLike,
    fixed_covariance: Sequence[float] = (0.0,) * 6,
) -> Ranking:
    """Rank (m, 7) grasps, with (6,) or (m, 6) half-widths, for a published estimate."""
    pose, grasps = _rows(pose, "pose", 7)[0], _rows(grasp_poses, "grasp_poses", 7)
    widths, matrix = (
        _rows(half_widths, "half_widths", 6),
        _rows(np.ravel(covariance), "covariance", 36),
    )
    every = np.vstack([pose, grasps])
    if not (np.isfinite(every).all() and np.isfinite(matrix).all() and (matrix[0, ::7] > 0).all()):
        raise SettingsError(
            "the poses and the covariance must be finite, and its variances above 0"
        )
    if (np.abs(np.linalg.norm(every[:, 3:], axis=1) - 1) > QUATERNION_SLACK).any():
        raise SettingsError("a pose's quaternion is not of length 1; give x, y, z, qx, qy, qz, qw")
    if len(widths) not in (1, len(grasps)) or not (widths > 0).all():
        raise SettingsError(f"half_widths needs one row or {len(grasps)}, of numbers above 0")
    predictive, free_axis = model.manifest.predictive, model.manifest.inputs.symmetry().free_axis
    body = covariance_in_body(only_on(model.manifest.inputs.axes, matrix.reshape(6, 6)), pose)
    body = Box(Tolerance(fixed_covariance=tuple(fixed_covariance))).widened(body, pose, predictive)
    if np.isnan(ellipsoids(np.zeros((1, 6)), body).distances[0]):
        raise SettingsError("the covariance is not positive definite")
    boxes = grasp_maps(grasps, free_axis) / widths[..., None]
    risk = RiskModel(predictive, free_axis)(boxes, body).risk
    return Ranking(risk, np.argsort(risk, kind="stable"))

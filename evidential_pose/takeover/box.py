"""A tolerance as a linear map from an error along the object's axes to half-widths at the grasp."""

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Bools, Floats
from evidential_pose.model_file import Predictive
from evidential_pose.settings import Tolerance

AXIS_NAMES = ("x", "y", "z", "rx", "ry", "rz")


def _skew(vectors: Floats) -> Floats:
    return np.asarray(np.cross(np.eye(3), vectors[..., None, :]), np.float64)


def transport(poses: Floats, *, lever: bool = True) -> Floats:
    """Return the (..., 6, 6) maps from a small motion at the parent frame to one at each pose."""
    quaternions = poses[..., 3:] / np.linalg.norm(poses[..., 3:], axis=-1, keepdims=True)
    skew = _skew(quaternions[..., :3])
    inverse = np.eye(3) + 2 * (skew @ skew - quaternions[..., 3:, None] * skew)
    maps = np.zeros((*poses.shape[:-1], 6, 6))
    maps[..., :3, :3] = maps[..., 3:, 3:] = inverse
    if lever:
        maps[..., :3, 3:] = -inverse @ _skew(poses[..., :3])
    return maps


def box_matrices(
    grasp_poses: ArrayLike, half_widths: ArrayLike, free_axis: Floats | None
) -> Floats:
    """Return the (..., 6, 6) maps. A turn about the object's free axis is no error."""
    maps = transport(np.asarray(grasp_poses, np.float64)) / np.asarray(half_widths)[..., None]
    if free_axis is not None:
        maps[..., 3:] = maps[..., 3:] @ (np.eye(3) - np.outer(free_axis, free_axis))
    return np.asarray(maps, np.float64)


class Box:
    """One tolerance."""

    def __init__(self, tolerance: Tolerance, free_axis: Floats | None = None) -> None:
        self.matrix = box_matrices(tolerance.grasp_pose, tolerance.half_widths, free_axis)
        self.fixed = tolerance.fixed_matrix()

    def widened(self, covariances: Floats, poses: Floats, predictive: Predictive) -> Floats:
        """Add the fixed covariance, which moves the parent frame, to covariances in the body."""
        if self.fixed is None:
            return covariances
        maps = transport(poses)
        return covariances + maps @ (self.fixed / predictive.scale) @ maps.swapaxes(-1, -2)

    def covariances(self, in_body: Floats, poses: Floats, predictive: Predictive) -> Floats:
        """Return (n, 6, 6) covariances in half-widths, the fixed one included."""
        return self.matrix @ self.widened(in_body, poses, predictive) @ self.matrix.T

    def misses(self, body_errors: Floats) -> Bools:
        """Say which (n, 6) errors leave the box."""
        return np.asarray(np.abs(body_errors @ self.matrix.T).max(1) > 1)


def in_body(covariances: Floats, poses: Floats) -> Floats:
    """Return published covariances along the poses' own axes."""
    maps = transport(poses, lever=False)
    return maps @ covariances @ maps.swapaxes(-1, -2)

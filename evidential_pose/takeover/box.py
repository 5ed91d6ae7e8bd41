"""A tolerance as a linear map from an error along the object's axes to half-widths at the grasp."""

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Bools, Floats
from evidential_pose.geometry.poses import adjoint
from evidential_pose.model.manifest import Predictive
from evidential_pose.settings import Tolerance

AXIS_NAMES = ("x", "y", "z", "rx", "ry", "rz")
NO_AXIS = np.zeros(3)


def grasp_maps(grasp_poses: ArrayLike, free_axis: Floats) -> Floats:
    """Return the (..., 6, 6) maps to each grasp. A turn about the free axis is no error."""
    maps = adjoint(grasp_poses)
    maps[..., 3:] = maps[..., 3:] @ (np.eye(3) - np.outer(free_axis, free_axis))
    return maps


class Box:
    """One tolerance."""

    def __init__(self, tolerance: Tolerance, free_axis: Floats = NO_AXIS) -> None:
        self.to_grasp = grasp_maps(tolerance.grasp_pose, free_axis)
        self.matrix = np.ascontiguousarray(self.to_grasp / np.array(tolerance.half_widths)[:, None])
        self.fixed = tolerance.fixed_matrix()

    def widened(self, covariances: Floats, poses: Floats, predictive: Predictive) -> Floats:
        """Add the fixed covariance, which moves the parent frame, to covariances in the body."""
        if self.fixed is None:
            return covariances
        maps = adjoint(poses)
        return covariances + maps @ (self.fixed / predictive.scale) @ maps.swapaxes(-1, -2)

    def misses(self, body_errors: Floats) -> Bools:
        """Say which (n, 6) errors leave the box."""
        return np.asarray(np.abs(body_errors @ self.matrix.T).max(1) > 1)

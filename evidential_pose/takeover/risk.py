"""The probability that an error, seen at the grasp frame, leaves the tolerance box."""

import itertools

import numpy as np
from transforms3d.quaternions import quat2mat

from evidential_pose.arrays import Floats
from evidential_pose.model_file import Predictive
from evidential_pose.settings import Tolerance

AXIS_NAMES = ("x", "y", "z", "rx", "ry", "rz")


def _directions(copies: int = 4) -> Floats:
    """Return (6, m) unit vectors: turned copies of the roots of E6, a spherical 5-design."""
    eye = np.eye(6)
    pairs = [eye[i] + s * eye[j] for i, j in itertools.combinations(range(5), 2) for s in (1, -1)]
    signs = [s for s in itertools.product((0.5, -0.5), repeat=5) if np.prod(s) > 0]
    roots = np.array(pairs + [[*s, np.sqrt(0.75)] for s in signs]).T / np.sqrt(2)
    turns = np.linalg.qr(np.sin(np.arange(1, 36 * copies + 1) ** 2).reshape(copies, 6, 6))[0]
    return np.concatenate(list(turns @ roots), axis=1)


DIRECTIONS = _directions()


def box_matrix(tolerance: Tolerance) -> Floats:
    """Return the 6x6 map from an error along the object's axes to half-widths at the grasp."""
    x, y, z, qx, qy, qz, qw = tolerance.grasp_pose
    into_grasp = quat2mat([qw, qx, qy, qz]).T
    lever = np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    matrix = np.block([[into_grasp, into_grasp @ lever], [np.zeros((3, 3)), into_grasp]])
    return np.asarray(matrix / np.array(tolerance.half_widths)[:, None], np.float64)


def box_risk(factors: Floats, predictive: Predictive) -> Floats:
    """Return the (n,) risk for (n, 6, 6) covariance factors, already mapped by `box_matrix`.

    Along each direction the Student-t's mass beyond the wall of the box has a closed form, so
    only the directions are summed, and a few suffice.
    """
    reach = np.abs(factors @ DIRECTIONS).max(-2)
    ratio = reach * reach * (predictive.dof * predictive.scale)
    inside = 1 / (1 + ratio)
    half = predictive.dof / 2
    beyond = (ratio * inside) ** half * (1 + half * inside * (1 + (half + 1) / 2 * inside))
    return np.asarray(beyond.sum(-1) / DIRECTIONS.shape[1], np.float64)

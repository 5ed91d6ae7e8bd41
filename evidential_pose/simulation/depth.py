"""A simulated depth camera."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Floats, Singles
from evidential_pose.geometry import poses
from evidential_pose.kernels import kernel

CAMERA_MATRIX = np.array([[600.0, 0, 319.5], [0, 600, 239.5], [0, 0, 1]])
SHAPE = (480, 640)
NEAR = 0.01
"""Metres. A triangle with a corner nearer than this is left out."""


def box_mesh(sides: ArrayLike) -> Floats:
    """Return the (12, 3, 3) triangles of a box about the origin, with sides in metres."""
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * np.asarray(sides)
    faces = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    return np.asarray(corners[[half for a, b, c, d in faces for half in ((a, b, c), (a, c, d))]])


def posed(triangles: Floats, pose: ArrayLike) -> Floats:
    """Return (n, 3, 3) triangles in the parent frame of a (7,) pose."""
    return np.asarray(triangles @ poses.matrices(pose).T + np.asarray(pose)[:3])


@kernel
def _rasterise(triangles: Floats, nearness: Floats) -> None:
    """Keep the largest inverse depth at each pixel. Corners are column, row and inverse depth."""
    height, width = nearness.shape
    for corners in triangles:
        (ua, va, wa), (ub, vb, wb), (uc, vc, wc) = corners[0], corners[1], corners[2]
        area = (ub - ua) * (vc - va) - (uc - ua) * (vb - va)
        rows = range(max(math.ceil(min(va, vb, vc)), 0), min(int(max(va, vb, vc)) + 1, height))
        left, right = max(math.ceil(min(ua, ub, uc)), 0), min(int(max(ua, ub, uc)) + 1, width)
        for v in rows:
            for u in range(left, right):
                b = ((u - ua) * (vc - va) - (uc - ua) * (v - va)) / area
                c = ((ub - ua) * (v - va) - (u - ua) * (vb - va)) / area
                if b >= -1e-9 and c >= -1e-9 and b + c <= 1 + 1e-9:
                    nearness[v, u] = max(nearness[v, u], wa + b * (wb - wa) + c * (wc - wa))


def render(
    triangles: Floats, camera_matrix: Floats = CAMERA_MATRIX, shape: tuple[int, int] = SHAPE
) -> Singles:
    """Return the metres to (n, 3, 3) triangles in the optical frame; 0 where there are none."""
    projected = triangles[triangles[..., 2].min(1) > NEAR] @ camera_matrix.T
    projected[..., 2] = 1 / projected[..., 2]
    projected[..., :2] *= projected[..., 2:]
    nearness = np.zeros(shape)
    _rasterise(projected, nearness)
    return np.divide(1, nearness, out=nearness, where=nearness > 0).astype(np.float32)


def sensed(
    depth: Singles, rng: np.random.Generator, noise: float = 0.002, holes: float = 0.02
) -> Singles:
    """Add a stereo camera's faults, in patches: `noise` metres at 1 m, and a share of holes."""
    height, width = depth.shape

    def patches(side: int) -> Singles:
        values = rng.standard_normal((height // side + 1, width // side + 1), np.float32)
        return values.repeat(side, 0).repeat(side, 1)[:height, :width]

    errors = noise * depth**2 * (patches(1) + patches(4) + patches(11)) / math.sqrt(3)
    lost = patches(6)
    return np.where(lost < np.quantile(lost[::6, ::6], holes), 0, depth + errors).astype(np.float32)

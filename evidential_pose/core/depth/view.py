"""What a camera should see of a part at a pose: points on its near surface and on its outline."""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.core.depth.mesh import Surface
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    conjugate,
    cross,
    dot,
    length,
    rotate,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel

GRAZING = 0.25
"""The cosine between ray and normal below which sensors give no reliable depth."""
SAMPLES_PER_CELL = 20


class View(NamedTuple):
    """Rows of a point and a unit normal, in the part's axes and from its centre."""

    surface: Floats
    """(n, 6), with normals that face the camera."""
    outline: Floats
    """(m, 6), with normals that point outward, across the ray."""


@kernel
def placed(row: Floats, pose: Pose) -> tuple[Vector, Vector]:
    """Return a view's point and normal in the camera's frame."""
    point = added(pose[0], rotate(pose[1], vector_at(row, 0)), 1.0)
    return point, rotate(pose[1], vector_at(row, 3))


@kernel
def points_of(view: View, pose: Pose) -> Floats:
    """Return the (n, 3) points of the surface, at a pose."""
    points = np.empty((len(view.surface), 3))
    for i in range(len(points)):
        points[i, 0], points[i, 1], points[i, 2] = placed(view.surface[i], pose)[0]
    return points


@kernel
def _column(values: Floats, i: int) -> Vector:
    return values[0, i], values[1, i], values[2, i]


@kernel
def _project(points: Floats, pose: Pose, count: int) -> Floats:
    """Return (3, count) image coordinates along the view's principal axes, and depths."""
    back, out = conjugate(pose[1]), np.empty((3, count))
    right, down = rotate(back, (1.0, 0.0, 0.0)), rotate(back, (0.0, 1.0, 0.0))
    ahead, (x, y, z) = cross(right, down), pose[0]
    difference = product = 0.0
    for i in range(count):
        point = _column(points, i)
        depth = max(dot(ahead, point) + z, 1e-3)
        u, v = (dot(right, point) + x) / depth - x / z, (dot(down, point) + y) / depth - y / z
        out[0, i], out[1, i], out[2, i] = u, v, depth
        difference, product = difference + u * u - v * v, product + 2 * u * v
    angle = math.atan2(product, difference) / 2
    cosine, sine = math.cos(angle), math.sin(angle)
    for i in range(count):
        u, v = out[0, i], out[1, i]
        out[0, i], out[1, i] = cosine * u + sine * v, cosine * v - sine * u
    return out


@kernel
def _bin(seen: Floats, cells: int) -> tuple[Ints, Ints, float]:
    """Return each grid cell's nearest sample, each row's and column's outermost, and the aspect."""
    low_u = high_u = low_v = high_v = 0.0
    for i in range(seen.shape[1]):
        low_u, high_u = min(low_u, seen[0, i]), max(high_u, seen[0, i])
        low_v, high_v = min(low_v, seen[1, i]), max(high_v, seen[1, i])
    per_u, per_v = cells / (high_u - low_u + 1e-9), cells / (high_v - low_v + 1e-9)
    nearest, depths = np.full(cells * cells, -1), np.full(cells * cells, np.inf)
    outermost, reach = np.full((4, cells), -1), np.full((4, cells), -np.inf)
    for i in range(seen.shape[1]):
        u, v = seen[0, i], seen[1, i]
        column = max(0, min(int((u - low_u) * per_u), cells - 1))
        row = max(0, min(int((v - low_v) * per_v), cells - 1))
        if seen[2, i] < depths[row * cells + column]:
            nearest[row * cells + column], depths[row * cells + column] = i, seen[2, i]
        for side, line, far in ((0, row, u), (1, column, v), (2, row, -u), (3, column, -v)):
            if far > reach[side, line]:
                outermost[side, line], reach[side, line] = i, far
    return nearest, outermost, per_v / per_u


@kernel
def view_of(part: Surface, pose: Pose, cells: int) -> View:
    """Look through a square grid. Only depth decides what is seen, so winding does not matter."""
    points = part.points
    seen = _project(points, pose, min(SAMPLES_PER_CELL * cells * cells, points.shape[1]))
    nearest, outermost, aspect = _bin(seen, cells)
    centre = rotate(conjugate(pose[1]), pose[0])
    surface, n = np.empty((cells * cells, 6)), 0
    for i in nearest:
        point, normal = _column(points, i), _column(part.normals, i)
        ray = added(centre, point, 1.0)
        facing = dot(normal, ray) / length(ray)
        if i >= 0 and abs(facing) > GRAZING:
            store(surface[n], (point, scaled(normal, -math.copysign(1.0, facing))))
            n += 1
    outline, m = np.empty((4 * cells, 6)), 0
    for side in range(4):
        gap = 1 if side % 2 else max(1, min(int(aspect), cells // 3))  # A long part has short ends.
        for line in range(gap, cells - gap, gap):
            a, i, b = outermost[side, line - gap : line + gap + 1 : gap]
            out, along = seen[side % 2], seen[1 - side % 2]
            if min(a, i, b) >= 0 and abs(out[b] - out[a]) < 1.5 * (along[b] - along[a]):
                before, after = _column(points, a), _column(points, b)
                normal = cross(added(centre, before, 1.0), added(centre, after, 1.0))
                sign = 1.0 if side in (1, 2) else -1.0
                store(outline[m], (_column(points, i), scaled(normal, sign / length(normal))))
                m += 1
    return View(surface[:n], outline[:m])

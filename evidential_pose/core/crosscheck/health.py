"""Check the camera with no reference: a still object must lie in one place from every view.

A fault of the camera makes the object seem to move whenever the camera does, and in a way that a
few numbers explain. Those are fitted by least squares, with the object's true place left free.
"""

import math

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Record
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    compose,
    conjugate,
    cross,
    dot,
    inverse,
    length,
    minus,
    pose_in,
    rotate,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel

PLACE, TURN, SHIFT, FOCAL, DELAY, SEEN = 0, 3, 6, 9, 10, 11
"""Where each unknown's columns begin. The last column is where the object was seen."""
SIZE = SEEN + 1
TURN_SIZE, SHIFT_SIZE, FOCAL_SIZE, DELAY_SIZE = 0.03, 0.005, 0.03, 0.03
"""Plausible faults: radians and metres on the mount, a share of the focal length, and seconds."""
RIDGE = 10.0
"""Neighbouring views share their errors, so the prior counts as so many of them."""
MEMORY, LEAST_VIEWS = 150.0, 24.0
"""Views. Only a camera that moves adds any, so a fault is not forgotten while it stands still."""
NEW_VIEW = 0.003
"""The share of the range by which the camera must carry the object, to give a new view."""
LEFT, LEFT_STILL, LEFT_IF_LARGE = 0.2, 0.5, 0.003
"""The most of the disagreement that a fault may leave unexplained: to be named, and to stay so.
What is left must also be within the limit, or the last share: a travelling object leaves more."""
LARGEST, GROWTH = 2.0, 30.0
"""Plausible faults that a fit may reach, and the views from which that grows as their square. A
short stretch of any travel is explained by a fault that is large enough."""
NOISE = 4.5
"""What noise alone may leave of a view: one and a half variances on each of three axes."""
CLEARED = 60.0
"""Views that showed no fault are dropped beyond so many, lest they outvote a new one."""

HEALTH = np.dtype(
    [
        ("limit", "f8"),
        ("stds", "f8", 2),  # Of an input, across its ray and along it.
        ("views", "f8"),
        ("placed", "i8"),  # Views since the object was last moved.
        ("origin", "f8", 3),  # The first of those, in the fixed frame.
        ("viewed", "f8", 7),  # The camera at the last view.
        ("camera", "f8", 7),  # And at the last frame.
        ("stamp_ns", "i8"),
        ("sums", "f8", (SIZE, SIZE)),  # The normal equations of those views.
        ("earlier", "f8", (SIZE, SIZE)),  # Those of earlier places, with the place eliminated.
        ("work", "f8", (SIZE, SIZE)),
        ("columns", "f8", (SIZE, 3)),
        ("fit", "f8", SIZE),
        ("excess", "f8"),  # The disagreement that the fit explains, in standard deviations.
        ("is_faulty", "?"),
    ],
    align=True,
)


@kernel
def _eliminate(matrix: Floats, start: int, end: int) -> None:
    for pivot in range(start, end):
        for row in range(pivot + 1, SIZE):
            factor = matrix[pivot, row] / (matrix[pivot, pivot] + 1e-300)
            for column in range(pivot + 1, SIZE):
                matrix[row, column] -= factor * matrix[pivot, column]


@kernel
def _without_place(health: Record) -> None:
    for row in range(SIZE):
        for column in range(SIZE):
            health.work[row, column] = health.sums[row, column]
    _eliminate(health.work, PLACE, TURN)
    for row in range(TURN, SIZE):
        for column in range(TURN, SIZE):
            health.work[row, column] += health.earlier[row, column]


@kernel
def leave_place(health: Record) -> None:
    """Let the object lie anywhere from now on. What the views said of the camera stays."""
    _without_place(health)
    keep = health.is_faulty or health.views < CLEARED
    for row in range(SIZE):
        for column in range(SIZE):
            health.earlier[row, column] = keep * health.work[row, column]
            health.sums[row, column] = 0.0
    health.placed, health.views = 0, keep * health.views


@kernel
def _columns(health: Record, camera: Pose, point: Vector, velocity: Vector) -> None:
    """Fill in how each unknown moves the object as seen, along the camera's axes."""
    into, columns = conjugate(camera[1]), health.columns
    for k, axis in enumerate(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))):
        for i in range(3):
            columns[PLACE + k, i] = rotate(into, axis)[i]
            columns[TURN + k, i] = TURN_SIZE * cross(axis, point)[i]
            columns[SHIFT + k, i] = SHIFT_SIZE * axis[i]
        columns[FOCAL, k] = FOCAL_SIZE * point[2] * axis[2]
        columns[DELAY, k] = DELAY_SIZE * velocity[k]
    placed = added(camera[0], rotate(camera[1], point), 1.0)
    for i in range(3):
        columns[SEEN, i] = rotate(into, added(placed, vector_at(health.origin, 0), -1.0))[i]


@kernel
def _add_view(health: Record, ray: Vector) -> None:
    across, along, keep = health.stds[0] ** -2, health.stds[1] ** -2, 1 - 1 / MEMORY
    for row in range(SIZE):
        a = vector_at(health.columns[row], 0)
        for column in range(SIZE):
            b = vector_at(health.columns[column], 0)
            product = across * dot(a, b) + (along - across) * dot(a, ray) * dot(b, ray)
            health.sums[row, column] = keep * health.sums[row, column] + product
            health.earlier[row, column] *= keep
    health.views, health.placed = keep * health.views + 1, health.placed + 1


@kernel
def _refit(health: Record) -> None:
    work, fit = health.work, health.fit
    _without_place(health)
    total = work[SEEN, SEEN]
    for k in range(TURN, SEEN):
        work[k, k] += RIDGE
    _eliminate(work, TURN, SEEN)
    for k in range(SEEN - 1, TURN - 1, -1):
        fit[k] = work[k, SEEN]
        for later in range(k + 1, SEEN):
            fit[k] -= work[k, later] * fit[later]
        fit[k] /= work[k, k]
    prior = RIDGE * (fit[TURN:SEEN] ** 2).sum()
    left, largest = work[SEEN, SEEN] - prior, LARGEST + (health.views / GROWTH) ** 2
    most = min(
        LEFT * total, max(LEFT_IF_LARGE * total, health.views * (NOISE + health.limit**2 / 4))
    )
    is_explained = left < (LEFT_STILL * total if health.is_faulty else most)
    is_explained &= prior < RIDGE * largest**2
    explained = math.sqrt(max(total - left, 0.0) / max(health.views, LEAST_VIEWS))
    health.excess = explained * (is_explained and health.views >= LEAST_VIEWS)
    health.is_faulty = health.excess > health.limit / (2 if health.is_faulty else 1)


@kernel
def watch(health: Record, stamp_ns: int, camera: Pose, point: Vector, is_calm: bool) -> None:
    """Take the object's position in the camera, and the camera's pose in the fixed frame."""
    seen, seconds = (point, camera[1]), (stamp_ns - health.stamp_ns) / NS_PER_SECOND
    velocity = 0.0, 0.0, 0.0
    if health.placed and seconds > 0:
        before = compose(inverse(camera), compose(pose_in(health.camera), seen))[0]
        velocity = scaled(added(point, before, -1.0), 1 / seconds)
    elif not health.placed:
        health.origin[0], health.origin[1], health.origin[2] = compose(camera, seen)[0]
    store(health.camera, camera)
    health.stamp_ns = stamp_ns
    _columns(health, camera, point, velocity)
    is_new = not health.placed
    if not is_new:
        carried = minus(compose(camera, seen), compose(pose_in(health.viewed), seen))[0]
        is_new = length(carried) > NEW_VIEW * length(point)
    if is_calm and is_new:
        store(health.viewed, camera)
        _add_view(health, scaled(point, 1 / length(point)))
        _refit(health)


@kernel
def effect(health: Record) -> Vector:
    """Return how far the fitted fault moves the object now, along the camera's axes."""
    total = 0.0, 0.0, 0.0
    for k in range(TURN, SEEN):
        total = added(total, vector_at(health.columns[k], 0), health.fit[k])
    return total


@kernel
def suspect(health: Record) -> int:
    """Return 0 for the mount, 1 for the intrinsics or 2 for the stamps: the least plausible fit."""
    fit = health.fit
    mount = dot(vector_at(fit, TURN), vector_at(fit, TURN))
    mount += dot(vector_at(fit, SHIFT), vector_at(fit, SHIFT))
    if mount >= max(fit[FOCAL] ** 2, fit[DELAY] ** 2):
        return 0
    return 1 if abs(fit[FOCAL]) > abs(fit[DELAY]) else 2

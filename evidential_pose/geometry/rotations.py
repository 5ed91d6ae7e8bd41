"""Vectors, quaternions (x, y, z, w) and poses as tuples: the one implementation outside torch."""

import math

from evidential_pose.arrays import Floats, Singles
from evidential_pose.kernels import kernel

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
Pose = tuple[Vector, Quaternion]
Step = tuple[Vector, Vector]
"""A translation and a rotation vector."""

NO_ROTATION = (0.0, 0.0, 0.0, 1.0)
SMALL = 0.01
"""The squared tangent of half of 0.2 rad."""
TINY = 1e-150
"""Keeps a quotient finite. Its square is still a float64."""


@kernel
def vector_at(row: Floats | Singles, start: int) -> Vector:
    """Return three numbers of a row."""
    return row[start], row[start + 1], row[start + 2]


@kernel
def pose_in(row: Floats) -> Pose:
    """Return a row of x, y, z, qx, qy, qz, qw, with the quaternion at length one."""
    return vector_at(row, 0), normalised((row[3], row[4], row[5], row[6]))


@kernel
def store(row: Floats | Singles, pair: Step | Pose) -> None:
    """Write a pose, or a step, into a row."""
    for index, value in enumerate(pair[0] + pair[1]):
        row[index] = value


@kernel
def dot(a: Vector, b: Vector) -> float:
    """Return the inner product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def added(a: Vector, b: Vector, times: float) -> Vector:
    """Return a + times b."""
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@kernel
def scaled(a: Vector, times: float) -> Vector:
    """Return times a."""
    return times * a[0], times * a[1], times * a[2]


@kernel
def length(a: Vector) -> float:
    """Return the length, kept off zero."""
    return math.sqrt(dot(a, a) + TINY * TINY)


@kernel
def overlap(a: Quaternion, b: Quaternion) -> float:
    """Return the inner product: plus or minus the cosine of half the angle between them."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@kernel
def blended(a: Quaternion, share_a: float, b: Quaternion, share_b: float) -> Quaternion:
    """Return the weighted sum, which is not of length one."""
    x, y, z = added(scaled(a[:3], share_a), b[:3], share_b)
    return x, y, z, share_a * a[3] + share_b * b[3]


@kernel
def normalised(q: Quaternion) -> Quaternion:
    """Return the quaternion at length one."""
    return blended(q, 1 / math.sqrt(overlap(q, q)), q, 0.0)


@kernel
def conjugate(q: Quaternion) -> Quaternion:
    """Return the inverse."""
    return -q[0], -q[1], -q[2], q[3]


@kernel
def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """Return a b."""
    x, y, z = added(added(cross(a[:3], b[:3]), b[:3], a[3]), a[:3], b[3])
    return x, y, z, a[3] * b[3] - dot(a[:3], b[:3])


@kernel
def rotate(q: Quaternion, v: Vector) -> Vector:
    """Return the rotated vector."""
    return added(v, cross(q[:3], added(cross(q[:3], v), v, q[3])), 2.0)


@kernel
def exp(v: Vector) -> Quaternion:
    """Return the quaternion of a rotation vector."""
    angle = length(v)
    x, y, z = scaled(v, math.sin(angle / 2) / angle)
    return x, y, z, math.cos(angle / 2)


@kernel
def log(q: Quaternion) -> Vector:
    """Return the shortest rotation vector."""
    square = dot(q[:3], q[:3]) / (q[3] * q[3])
    if square < SMALL:  # The arctangent's series is then as exact, and far quicker.
        series = 0.0
        for odd in (13, 11, 9, 7, 5, 3, 1):
            series = 1 / odd - square * series
        return scaled(q[:3], 2 * series / q[3])
    sine = length(q[:3])
    return scaled(q[:3], math.copysign(2 * math.atan2(sine, abs(q[3])), q[3]) / sine)


@kernel
def arc(start: Vector, end: Vector) -> Quaternion:
    """Return the shortest rotation from one unit vector to another."""
    x, y, z = cross(start, end)
    w = 1 + dot(start, end)
    if w < 1e-12:  # They are opposite, so half a turn about any axis across them will do.
        x, y, z = cross(start, (1.0, 0.0, 0.0) if abs(start[0]) < 0.5 else (0.0, 1.0, 0.0))
    return normalised((x, y, z, w))


@kernel
def write_matrix(q: Quaternion, matrix: Floats) -> None:
    """Fill in the 3x3 rotation matrix."""
    matrix[0, 0], matrix[1, 0], matrix[2, 0] = rotate(q, (1.0, 0.0, 0.0))
    matrix[0, 1], matrix[1, 1], matrix[2, 1] = rotate(q, (0.0, 1.0, 0.0))
    matrix[0, 2], matrix[1, 2], matrix[2, 2] = rotate(q, (0.0, 0.0, 1.0))


@kernel
def write_axes(q: Quaternion, matrix: Floats) -> None:
    """Fill in the 6x6 matrix that rotates both blocks of a step."""
    matrix[:] = 0.0
    write_matrix(q, matrix[:3, :3])
    write_matrix(q, matrix[3:, 3:])


@kernel
def compose(a: Pose, b: Pose) -> Pose:
    """Return a b: the pose b, which is given in a's frame, in a's parent."""
    return added(a[0], rotate(a[1], b[0]), 1.0), multiply(a[1], b[1])


@kernel
def inverse(a: Pose) -> Pose:
    """Return the parent's pose in a's frame."""
    return scaled(rotate(conjugate(a[1]), a[0]), -1.0), conjugate(a[1])


@kernel
def minus(target: Pose, pose: Pose) -> Step:
    """Return the step from a pose to a target, along the parent's axes."""
    return added(target[0], pose[0], -1.0), log(multiply(target[1], conjugate(pose[1])))


@kernel
def plus(pose: Pose, translation: Vector, rotation: Vector) -> Pose:
    """Return the pose that lies this step away, along the parent's axes."""
    return added(pose[0], translation, 1.0), multiply(exp(rotation), pose[1])


@kernel
def between(start: Pose, end: Pose, share: float) -> Pose:
    """Return the pose at this share of the way."""
    translation, rotation = minus(end, start)
    return plus(start, scaled(translation, share), scaled(rotation, share))


@kernel
def by_group(translation: Vector, rotation: Vector, ray: Vector) -> Vector:
    """Return a step's mean square for one axis: across a unit ray, along it, and in rotation."""
    along = dot(translation, ray) ** 2
    return max(dot(translation, translation) - along, 0.0) / 2, along, dot(rotation, rotation) / 3

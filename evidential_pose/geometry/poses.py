"""Pose arithmetic on (..., 7) arrays, which broadcast. A row of NaN gives NaN."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from evidential_pose.arrays import Bools, Floats
from evidential_pose.geometry import rotations
from evidential_pose.geometry.rotations import pose_in, store, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.limits import MAX_POSITION, NEAR_ORIGIN, QUATERNION_SLACK

IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])
IN_VIEW, FURTHEST_SEEN = 0.5, 20.0
"""The cosine of the widest angle from a camera's axis, and the metres that it finds objects at."""


def by_row(loop: Callable[..., None], shape: tuple[int, ...], *arrays: ArrayLike) -> Floats:
    """Run a kernel of (n, width) arrays and an output, whose rows have the given shape."""
    given = [np.asarray(values, np.float64) for values in arrays]
    lead = np.broadcast_shapes(*(values.shape[:-1] for values in given))
    rows = [np.empty((*lead, values.shape[-1])) for values in given]
    for target, values in zip(rows, given, strict=True):
        target[...] = values
    result = np.empty((*lead, *shape))
    loop(*(values.reshape(-1, values.shape[-1]) for values in rows), result.reshape(-1, *shape))
    return result


@kernel
def _errors(truth: Floats, poses: Floats, out: Floats) -> None:
    for i in range(len(out)):
        store(out[i], rotations.minus(pose_in(truth[i]), pose_in(poses[i])))


@kernel
def _moves(poses: Floats, steps: Floats, out: Floats) -> None:
    for i in range(len(out)):
        translation, rotation = vector_at(steps[i], 0), vector_at(steps[i], 3)
        store(out[i], rotations.plus(pose_in(poses[i]), translation, rotation))


@kernel
def _compositions(a: Floats, b: Floats, out: Floats) -> None:
    for i in range(len(out)):
        store(out[i], rotations.compose(pose_in(a[i]), pose_in(b[i])))


@kernel
def _inverses(poses: Floats, out: Floats) -> None:
    for i in range(len(out)):
        store(out[i], rotations.inverse(pose_in(poses[i])))


@kernel
def _matrices(poses: Floats, out: Floats) -> None:
    for i in range(len(out)):
        rotations.write_matrix(pose_in(poses[i])[1], out[i])


def error(truth: ArrayLike, poses: ArrayLike) -> Floats:
    """Return the (..., 6) error along the parent's axes: metres, then radians."""
    return by_row(_errors, (6,), truth, poses)


def moved(poses: ArrayLike, steps: ArrayLike) -> Floats:
    """Return the poses whose error from these is `steps`."""
    return by_row(_moves, (7,), poses, steps)


def compose(a: ArrayLike, b: ArrayLike) -> Floats:
    """Return a b: the pose b, which is given in a's frame, in a's parent."""
    return by_row(_compositions, (7,), a, b)


def inverse(poses: ArrayLike) -> Floats:
    """Return the parent's pose in each pose's frame."""
    return by_row(_inverses, (7,), poses)


def steps(poses: Floats, lag: int = 1) -> Floats:
    """Return each of (n, 7) poses in the frame of the one so many before it: `lag` fewer rows."""
    return compose(inverse(poses[:-lag]), poses[lag:])


def matrices(poses: ArrayLike) -> Floats:
    """Return the (..., 3, 3) rotation matrices."""
    return by_row(_matrices, (3, 3), poses)


def from_matrices(positions: ArrayLike, rotation: Floats) -> Floats:
    """Return the poses whose rotations are nearest to (..., 3, 3) matrices."""
    # The quaternion is the leading eigenvector of Davenport's matrix. Importing SciPy for it would
    # stall a node.
    trace, back = np.trace(rotation, axis1=-2, axis2=-1), rotation.swapaxes(-1, -2)
    matrix = np.empty((*rotation.shape[:-2], 4, 4))
    matrix[..., :3, :3] = rotation + back - trace[..., None, None] * np.eye(3)
    matrix[..., 3, :3] = matrix[..., :3, 3] = (rotation - back)[..., [2, 0, 1], [1, 2, 0]]
    matrix[..., 3, 3] = trace
    quaternions = np.linalg.eigh(matrix)[1][..., -1]
    quaternions = np.where(quaternions[..., 3:] < 0, -quaternions, quaternions)
    return np.concatenate([np.asarray(positions, np.float64), quaternions], -1)


def angle(poses: ArrayLike) -> Floats:
    """Return each pose's angle of rotation, in radians."""
    return np.asarray(np.linalg.norm(error(poses, IDENTITY)[..., 3:], axis=-1))


def axes(poses: ArrayLike) -> Floats:
    """Return the (..., 6, 6) rotations of an error from the poses' own axes to the parent's."""
    rotation = matrices(poses)
    both = np.zeros((*rotation.shape[:-2], 6, 6))
    both[..., :3, :3] = both[..., 3:, 3:] = rotation
    return both


def adjoint(poses: ArrayLike) -> Floats:
    """Return the (..., 6, 6) maps from a small motion at the parent frame to one at each pose."""
    maps = axes(poses).swapaxes(-1, -2)
    maps[..., :3, 3:] = np.cross(np.asarray(poses)[..., None, :3], maps[..., :3, :3])
    return maps


def in_body(errors: Floats, poses: Floats) -> Floats:
    """Return (n, 6) errors along the poses' own axes."""
    return np.asarray(errors.reshape(-1, 2, 3) @ matrices(poses)).reshape(-1, 6)


def covariance_in_body(covariances: Floats, poses: Floats) -> Floats:
    """Return (..., 6, 6) covariances along the poses' own axes."""
    rotation = axes(poses)
    return rotation.swapaxes(-1, -2) @ covariances @ rotation


def is_pose(poses: Floats) -> Bools:
    """Say which rows hold a finite position and a unit quaternion."""
    unit = np.abs(np.linalg.norm(poses[:, 3:].clip(-2, 2), axis=1) - 1) < QUATERNION_SLACK
    return np.asarray(unit & (np.abs(poses[:, :3]) < MAX_POSITION).all(1))


def is_seen_by_camera(poses: Floats) -> bool:
    """Say whether (n, 7) poses are an object's before a camera, whichever axis looks ahead."""
    ranges = np.linalg.norm(poses[:, :3], axis=1)
    forward = np.median(poses[:, :3], 0)
    ahead = (poses[:, :3] @ forward > IN_VIEW * ranges * np.linalg.norm(forward)).mean() > 0.9
    return bool(
        ahead and np.quantile(ranges, 0.01) > NEAR_ORIGIN and np.median(ranges) < FURTHEST_SEEN
    )


def robust_mean(poses: Floats) -> Floats:
    """Return the centre of the main cluster of (n, 7) poses."""
    sample = poses[:: -(-len(poses) // 200), 3:]
    middle = sample[np.median(np.abs(sample @ sample.T), 1).argmax()]
    centre: Floats = np.r_[np.median(poses[:, :3], 0), middle]
    for _ in range(5):
        errors = error(poses, centre).reshape(-1, 2, 3)
        sizes = (errors**2).sum(-1)
        weights = 1 / (1 + (sizes / (4 * np.median(sizes, 0) + 1e-18)).sum(1)) ** 2
        centre = moved(centre, weights @ errors.reshape(-1, 6) / weights.sum())
    return centre

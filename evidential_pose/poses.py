"""Pose arithmetic on (n, 7) arrays for recordings and reports, through SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation

from evidential_pose.arrays import Bools, Floats
from evidential_pose.inputs.stream import MAX_POSITION, QUATERNION_SLACK

IDENTITY = np.array([0.0, 0, 0, 0, 0, 0, 1])


def rotation_of(poses: Floats) -> Rotation:
    """Return the poses' rotations."""
    return Rotation.from_quat(poses[..., 3:])


def join(positions: Floats, rotations: Rotation) -> Floats:
    """Return poses from their parts."""
    return np.concatenate([positions, rotations.as_quat()], -1)


def is_pose(poses: Floats) -> Bools:
    """Say which rows hold a finite position and a unit quaternion."""
    unit = np.abs(np.linalg.norm(poses[:, 3:].clip(-2, 2), axis=1) - 1) < QUATERNION_SLACK
    return np.asarray(unit & (np.abs(poses[:, :3]) < MAX_POSITION).all(1))


def error(truth: Floats, poses: Floats) -> Floats:
    """Return the (n, 6) error along the parent's axes: metres, then radians."""
    turn = rotation_of(truth) * rotation_of(poses).inv()
    return np.concatenate([truth[..., :3] - poses[..., :3], turn.as_rotvec()], -1)


def moved(poses: Floats, steps: Floats) -> Floats:
    """Return the poses whose error from these is `steps`."""
    return join(
        poses[..., :3] + steps[..., :3], Rotation.from_rotvec(steps[..., 3:]) * rotation_of(poses)
    )


def in_body(errors: Floats, poses: Floats) -> Floats:
    """Return (n, 6) errors along the poses' own axes."""
    return np.asarray(errors.reshape(-1, 2, 3) @ rotation_of(poses).as_matrix()).reshape(-1, 6)


def compose(a: Floats, b: Floats) -> Floats:
    """Return a b: the pose b, which is given in a's frame, in a's parent."""
    turn = rotation_of(a)
    return join(a[..., :3] + turn.apply(np.array(b[..., :3])), turn * rotation_of(b))


def inverse(poses: Floats) -> Floats:
    """Return the parent's pose in each pose's frame."""
    turn = rotation_of(poses).inv()
    return join(-turn.apply(np.array(poses[..., :3])), turn)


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

"""Pose arithmetic on (n, 7) arrays for recordings and reports, through SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation

from evidential_pose.arrays import Bools, Floats
from evidential_pose.inputs.stream import MAX_POSITION, QUATERNION_SLACK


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

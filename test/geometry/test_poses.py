import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import join, rotation_of

from evidential_pose.core.track.features import axes_of
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids

RNG = np.random.default_rng(0)
A, B = (join(RNG.normal(0, 3, (200, 3)), Rotation.random(200, seed)) for seed in (1, 2))


def homogeneous(values):
    matrices = np.tile(np.eye(4), (len(values), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotation_of(values).as_matrix(), values[:, :3]
    return matrices


def test_the_group_agrees_with_scipy():
    np.testing.assert_allclose(poses.matrices(A), rotation_of(A).as_matrix(), atol=1e-12)
    found = homogeneous(poses.compose(poses.inverse(A), B))
    np.testing.assert_allclose(found, np.linalg.inv(homogeneous(A)) @ homogeneous(B), atol=1e-12)
    turns = (rotation_of(A) * rotation_of(B).inv()).as_rotvec()
    np.testing.assert_allclose(poses.error(A, B), np.c_[A[:, :3] - B[:, :3], turns], atol=1e-12)


@pytest.mark.parametrize("angle", [0, 1e-200, 1e-9, 1, np.pi - 1e-9])
def test_a_step_comes_back_from_zero_to_half_a_turn(angle):
    step = np.r_[1, 2, 3, angle * np.array([0.6, 0, -0.8])]
    np.testing.assert_allclose(poses.error(poses.moved(A, step), A) - step, 0, atol=1e-12)


def test_a_row_of_nan_spoils_only_itself():
    spoiled = A.copy()
    spoiled[3] = np.nan
    assert np.isnan(poses.compose(spoiled, B)).any(1).nonzero()[0].tolist() == [3]


def test_the_adjoint_carries_a_small_motion_of_the_parent_to_the_pose():
    motion = 1e-7 * RNG.standard_normal(6)
    carried = poses.compose(poses.moved(poses.IDENTITY, motion), A)
    expected = poses.in_body(poses.error(carried, A), A)
    np.testing.assert_allclose(poses.adjoint(A) @ motion, expected, atol=1e-11)


def test_ray_axes_point_at_the_object_and_body_axes_follow_it():
    forward, behind = np.array([1.0, 0, 0]), np.array([[-2.0, 0, 0, 0, 0, 0, 1]])
    values = np.r_[A, behind]
    axes = axes_of(values, ("ray", "body"), forward)
    rays = values[:, :3] / np.linalg.norm(values[:, :3], axis=1, keepdims=True)
    np.testing.assert_allclose(axes[:, :3, 2], rays, atol=1e-9)
    np.testing.assert_allclose(axes[:, 3:, 3:], rotation_of(values).as_matrix(), atol=1e-12)


def test_ellipsoids_agree_with_numpy():
    factors, errors = RNG.standard_normal((5, 4, 4)), RNG.standard_normal((5, 4))
    covariances = factors @ factors.swapaxes(1, 2)
    distances, log_radii = ellipsoids(errors, covariances)
    expected = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(covariances), errors)
    np.testing.assert_allclose(distances, expected)
    np.testing.assert_allclose(log_radii, np.linalg.slogdet(covariances)[1] / 8)
    assert np.isnan(ellipsoids(errors, -covariances).distances).all()

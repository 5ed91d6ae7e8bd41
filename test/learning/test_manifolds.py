import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from transforms3d import quaternions

from evidential_pose.geometry import poses
from evidential_pose.learning.manifolds import SE2, SE3, SO3, Circle, Euclidean, Sphere

MANIFOLDS = [Euclidean(4), Circle(), Sphere(), SE2(), SO3(), SE3()]
each_manifold = pytest.mark.parametrize("m", MANIFOLDS, ids=lambda m: type(m).__name__)
seeds = st.integers(0, 2**31)


def points(m, seed, count=20):
    generator = torch.Generator().manual_seed(seed)
    return m.project(torch.randn(count, m.embedded_size, generator=generator, dtype=torch.float64))


@each_manifold
@given(seed=seeds)
def test_plus_undoes_minus(m, seed):
    a, b = points(m, seed), points(m, seed + 1)
    torch.testing.assert_close(m.embed(m.plus(a, m.minus(b, a))), m.embed(b))


@each_manifold
@given(seed=seeds)
def test_project_undoes_embed(m, seed):
    a = points(m, seed)
    assert m.minus(m.project(m.embed(a)), a).abs().max() < 1e-7


@each_manifold
def test_tangent_map_matches_finite_differences(m):
    a = points(m, 0)
    change = 1e-6 * torch.randn(len(a), m.embedded_size, dtype=torch.float64)
    step = m.minus(m.project(m.embed(a) + change), a)
    torch.testing.assert_close(
        (m.tangent_map(a) @ change[..., None])[..., 0], step, atol=1e-8, rtol=0
    )


@given(seed=seeds)
def test_se3_error_is_the_ros_convention(seed):
    a, b = points(SE3(), seed), points(SE3(), seed + 1)
    np.testing.assert_allclose(SE3().minus(b, a), poses.error(b.numpy(), a.numpy()), atol=1e-7)


@given(seed=seeds)
def test_so3_agrees_with_transforms3d(seed):
    a, b = points(SO3(), seed, 2)
    a_wxyz, b_wxyz = a.roll(1).numpy(), b.roll(1).numpy()
    np.testing.assert_allclose(
        SO3().multiply(a, b).roll(1), quaternions.qmult(a_wxyz, b_wxyz), atol=1e-12
    )
    np.testing.assert_allclose(
        SO3().embed(a).reshape(3, 3), quaternions.quat2mat(a_wxyz), atol=1e-12
    )


def test_projection_finds_the_nearest_rotation():
    rng = np.random.default_rng(0)
    noisy = Rotation.random(50, 1).as_matrix() + 0.1 * rng.standard_normal((50, 3, 3))
    u, _, vt = np.linalg.svd(noisy)
    found = SO3().embed(SO3().project(torch.tensor(noisy).flatten(1)))
    np.testing.assert_allclose(found.reshape(-1, 3, 3), u @ vt, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("angle", [0.0, 1e-9, np.pi - 1e-6, np.pi])
def test_so3_gradients_are_finite_at_zero_and_pi(angle, dtype):
    so3, identity = SO3(), torch.tensor([0, 0, 0, 1], dtype=dtype)
    step = torch.tensor([0, angle, 0], dtype=dtype, requires_grad=True)
    back = so3.minus(so3.plus(identity, step), identity)
    back.sum().backward()
    assert float(back.detach().norm()) == pytest.approx(angle, abs=1e-5)
    assert step.grad.isfinite().all()
    assert angle > 1 or torch.allclose(step.grad, torch.ones(3, dtype=dtype))


@each_manifold
@pytest.mark.parametrize("angle", [0.0, np.pi])
def test_every_manifold_has_finite_gradients_at_zero_and_pi(m, angle):
    start = points(m, 0).requires_grad_()
    step = torch.zeros(len(start), m.dim, dtype=torch.float64)
    step[:, -1] = angle
    error = m.minus(m.plus(start, step).detach(), start)
    error.square().sum().backward()
    torch.testing.assert_close(error.norm(dim=1), step.norm(dim=1))
    assert start.grad.isfinite().all()


@given(seed=seeds)
def test_the_sphere_and_the_circle_agree_with_scipy(seed):
    a, b = points(Sphere(), seed, 2)
    angle = Rotation.align_vectors([b.numpy()], [a.numpy()])[0].magnitude()
    assert float(Sphere().minus(b, a).norm()) == pytest.approx(angle)
    a, b = 5 * points(Circle(), seed, 2)
    turn = Rotation.from_rotvec([0, 0, float(b)]) * Rotation.from_rotvec([0, 0, -float(a)])
    assert float(Circle().minus(b, a)) == pytest.approx(turn.as_rotvec()[2])


@pytest.mark.parametrize("z", [-1.0, 1.0])
def test_the_spheres_axes_are_sound_at_the_poles(z):
    pole = torch.tensor([0, 0, z])
    axes = torch.cat([Sphere().tangent_map(pole), pole[None]])
    torch.testing.assert_close(axes @ axes.T, torch.eye(3))

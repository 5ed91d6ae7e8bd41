import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_t

from evidential_pose.manifolds import SE3
from evidential_pose.nn.correction import Correction
from evidential_pose.nn.error_frame import ErrorFrame
from evidential_pose.nn.evidence import Evidence
from evidential_pose.nn.history_encoder import KEYS, PAST
from evidential_pose.nn.scale import student_t_loss


def test_loss_is_the_student_t_density():
    torch.manual_seed(0)
    factor = torch.eye(6).double() + 0.2 * torch.randn(6, 6).double().tril()
    errors = torch.randn(10, 6).double()
    expected = -multivariate_t(shape=(factor @ factor.T).numpy(), df=4).logpdf(errors.numpy())
    loss = student_t_loss(errors, factor, torch.tensor([0.25]).double()) + 3 * np.log(2 * np.pi)
    np.testing.assert_allclose(loss, expected)


def test_ray_axes_point_at_the_object_and_body_axes_follow_it():
    frame, turn = ErrorFrame(), Rotation.from_rotvec([0.3, -1, 2])
    frame.choose("ray", "body", torch.tensor([0.0, 0, 1]))
    axes = frame(torch.tensor([[0.6, 0, 0.8]]), torch.tensor(turn.as_quat()[None]).float())[0]
    np.testing.assert_allclose(axes[:3, 2], [0.6, 0, 0.8], atol=1e-3)
    np.testing.assert_allclose(axes[3:, 3:], turn.as_matrix(), atol=1e-6)
    behind = frame(torch.tensor([[0.0, 0, -1]]), torch.tensor([[0.0, 0, 0, 1]]))[0]
    torch.testing.assert_close(behind @ behind.T, torch.eye(6))


def test_the_correction_propagates_variance_as_autograd_does():
    torch.manual_seed(0)
    mean = Correction(ErrorFrame(), 8, 0)
    for parameter in (mean.gates, mean.queries):
        torch.nn.init.normal_(parameter, std=0.3)
    pose, trend = torch.tensor([[0.0, 0, 1, 0, 0, 0, 1]]), torch.randn(2, 1, 6, 1) / 1e3
    past, keys = torch.randn(1, 6, PAST) / 1e2, torch.randn(1, KEYS, PAST)
    context = (*pose.split([3, 4], 1), torch.eye(6)[None], None, *trend, past, keys, None)
    hidden, identity = torch.randn(1, 8), torch.tensor([[0.0, 0, 0, 0, 0, 0, 1]])
    expected = torch.autograd.functional.jacobian(
        lambda h: SE3().minus(mean(h, None, context).point, identity), hidden
    )
    variance, jacobian = torch.rand(1, 8), expected[0, :, 0]
    found, expected = (
        mean(hidden, None, context, variance).propagated[0],
        jacobian * variance @ jacobian.T,
    )
    assert (found - expected).norm() < 0.01 * expected.norm()


def test_evidence_counts_the_data_and_misses_it_in_a_hole():
    def novelty(count, at):
        torch.manual_seed(0)
        evidence, side = Evidence(1, 2), torch.linspace(0.5, 1.5, count)[:, None]
        evidence.watch(torch.ones(1))
        evidence.fit(torch.cat([-side, side]), torch.ones(2 * count, 2))
        x = torch.tensor([[at]])
        return float(evidence(evidence.basis(x, torch.ones(1, 2)), 0 * x))

    assert novelty(500, 0.0) > 20 * novelty(500, 1.0)
    assert novelty(500, 1.0) / novelty(8000, 1.0) == pytest.approx(16, rel=0.3)

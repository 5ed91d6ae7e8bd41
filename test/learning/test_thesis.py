import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation

import evidential_pose as ep
from evidential_pose.learning.manifolds import SE2, SE3, SO3, Circle, Euclidean, Sphere
from evidential_pose.learning.thesis.distances import distances, groups_of_axes
from evidential_pose.learning.thesis.network import evidential_loss
from evidential_pose.learning.thesis.quaternions import perturb, to_hemisphere

TURN = Rotation.from_rotvec([0, 1.0, 0]).as_quat().tolist()
FLIPPED, IDENTITY = [-value for value in TURN], [0, 0, 0, 1]
SINGLE = {"uncertainty": "single"}


@pytest.mark.parametrize(
    ("manifold", "target", "point", "options", "expected"),
    [
        (Euclidean(2), [3, -4], [0, 0], {}, [3, 4]),
        (Euclidean(2), [3, -4], [0, 0], SINGLE, [5]),
        (Circle(), [-3 - 4 * np.pi], [3], {}, [2 * np.pi - 6]),
        (Circle(), [1 + 2 * np.pi], [0], {"distance": "cosine"}, [1 - np.cos(1)]),
        (Sphere(), [1, 0, 0], [3, 3, 0], {"distance": "cosine"}, [1 - np.sqrt(0.5)]),
        (Sphere(), [1, 0, 0], [3, 3, 0], {}, [np.pi / 4]),
        (SO3(), FLIPPED, IDENTITY, {}, [1]),
        (SO3(), FLIPPED, IDENTITY, {"distance": "absolute_cosine"}, [1 - np.cos(0.5)]),
        (SO3(), FLIPPED, [0, 0, 0, 5], {"distance": "cosine"}, [1 + np.cos(0.5)]),
        (SE2(), [3, 4, 1], [0, 0, 0], {}, [3, 4, 1]),
        (SE2(), [3, 4, 1], [0, 0, 0], SINGLE | {"distance": "cosine"}, [5.1 - 0.1 * np.cos(1)]),
        (SE3(), [1, 2, 2, *TURN], [0, 0, 0, *IDENTITY], {}, [1, 2, 2, 1]),
        (SE3(), [1, 2, 2, *TURN], [0, 0, 0, *IDENTITY], SINGLE | {"rotation_weight": 2}, [5]),
    ],
)
def test_the_distances_of_chapter_3(manifold, target, point, options, expected):
    settings = ep.ThesisSettings(**options)
    target, point = (
        manifold.normalise(torch.tensor(v, dtype=torch.float64)) for v in (target, point)
    )
    np.testing.assert_allclose(distances(manifold, target, point, settings), expected)
    groups, rotations = groups_of_axes(manifold, settings)
    assert (len(groups), len(rotations)) == (manifold.dim, len(expected))


def test_the_loss_is_a_student_t_plus_the_regulariser():
    error, nu, alpha, beta = values = 0.7, 2.0, 3.0, 0.5
    density = stats.t.logpdf(error, 2 * alpha, scale=np.sqrt(beta * (1 + nu) / (nu * alpha)))
    found = evidential_loss(*torch.tensor(values, dtype=torch.float64), 0.1)
    assert float(found) == pytest.approx(-density + 0.1 * error * (2 * nu + alpha))


def test_the_hemisphere_breaks_ties_in_order():
    given = torch.tensor([[0.6, 0, 0, -0.8], [-0.6, 0.8, 0, 0], [0, -0.6, 0.8, 0], [0, 0, -1, 0]])
    torch.testing.assert_close(to_hemisphere(given), -given)
    torch.testing.assert_close(to_hemisphere(-given), -given)


def test_the_sampler_turns_by_a_normal_angle():
    start = torch.tensor(TURN).expand(5000, 4)
    turned = perturb(start, torch.full((5000,), 0.2), torch.Generator().manual_seed(0))
    assert (
        stats.kstest(SO3().minus(turned, start).norm(dim=1), stats.halfnorm(scale=0.2).cdf).pvalue
        > 0.01
    )


@pytest.mark.parametrize("uncertainty", ["per_dimension", "single"])
def test_the_thesis_method_learns_a_curve_from_arrays(uncertainty):
    t = np.linspace(-1, 1, 300)
    y = np.c_[t, -t, 2 * t] + 0.05 * np.random.default_rng(0).standard_normal((300, 3))
    settings = ep.TrainingSettings(
        method="thesis", thesis={"steps": 300, "uncertainty": uncertainty}
    )
    model = ep.fit(t, y, "se2", settings, device="cpu")
    found = model.predict(t)
    assert np.abs(model.error(found, y)).mean() < 0.07
    assert (found.aleatoric[:, 0, 0] == found.aleatoric[:, 2, 2]).all() == (uncertainty == "single")
    assert not found.epistemic[:, 0, 1].any()

import numpy as np
import pytest
import torch

from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.learning.head.fit_depth import Looks, fit_depth_head
from evidential_pose.model.manifest import Predictive

TAILS = Predictive(dof=1e3, scale=1)


def looks_of(fit_std, own_std, seed=0, count=1200, scale=0.0):
    """The fit claims a std of 1. The first measure is the log of its real one."""
    rng = np.random.default_rng(seed)
    stds = rng.choice(fit_std, (count, 1))
    errors = stds * rng.standard_normal((count, 6))
    back = errors + own_std * rng.standard_normal((count, 6))
    measures = np.c_[np.log(stds), rng.random((count, 3))]
    ray = rng.uniform(300, 900, (count, 1)) * np.eye(6)[2]
    errors, back = errors + scale * ray, back + scale * ray
    inputs = {"measures": measures, "variances": 0 * measures + 1e-3, "back": back, "ray": ray}
    inputs["log_size"] = np.zeros((count, 1))
    return Looks(inputs, errors, np.zeros((count, 6, 6)), np.arange(count) % 6)


def served(graph, looks):
    found = OnnxEngine(graph)(looks.inputs)
    left, total = looks.errors - found["step"], found["aleatoric"] + found["epistemic"]
    distances = np.einsum("ni,nij,nj->n", left, np.linalg.inv(total), left)
    return left, total, (distances < 12.59).mean(), found["unfamiliar"] > 0


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_a_fit_that_is_as_good_as_it_claims_gets_no_head():
    assert not fit_depth_head(looks_of([1.0], 30), TAILS, 0.3)
    assert not fit_depth_head(looks_of([3.0], 30, count=60), TAILS, 0.3)


def test_the_head_returns_to_an_estimator_that_is_better_than_the_fit():
    graph = fit_depth_head(looks_of([2.0], 0.3), TAILS, 0.3)
    left, _, coverage, _ = served(graph, looks_of([2.0], 0.3, seed=1))
    assert left.std() < 0.32 and 0.94 < coverage < 0.99


def test_a_sensors_wrong_scale_is_taken_out():
    graph = fit_depth_head(looks_of([1.0], 30, scale=0.02), TAILS, 0.3)
    assert served(graph, looks_of([1.0], 30, seed=1, scale=0.02))[0][:, 2].std() < 1.25


def test_the_measures_size_the_covariance_and_strange_ones_are_named():
    graph, new = fit_depth_head(looks_of([0.3, 3.0], 30), TAILS, 1), looks_of([0.3, 3.0], 30, 1)
    _, total, coverage, unfamiliar = served(graph, new)
    is_rough = new.inputs["measures"][:, 0] > 0
    assert total[is_rough, 0, 0].mean() > 30 * total[~is_rough, 0, 0].mean()
    assert 0.94 < coverage < 0.99 and unfamiliar.mean() < 0.05
    assert served(graph, looks_of([30.0], 30))[3].all()

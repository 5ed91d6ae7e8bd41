import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from evidential_pose import Tolerance
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.model.holdout import Holdout
from evidential_pose.model.manifest import Predictive
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel

GAUSSIAN = Predictive(dof=200, scale=1)


@pytest.mark.parametrize("dof", [1.5, 4, 100])
def test_risk_matches_sampling(dof):
    rng = np.random.default_rng(0)
    mixing = np.eye(6) + rng.choice([0, 0.3, 3], (150, 1, 1)) * rng.standard_normal((150, 6, 6))
    sizes = np.exp(rng.normal(-1, 1.2, (150, 6, 1))) * (rng.random((150, 6, 1)) > 0.2)
    factors = sizes * mixing / np.linalg.norm(mixing, axis=2, keepdims=True)
    draws = rng.standard_normal((6, 40_000)) * np.sqrt(0.7 * dof / rng.chisquare(dof, 40_000))
    sampled = [(np.abs(factor @ draws).max(0) > 1).mean() for factor in factors]
    np.testing.assert_allclose(
        RiskModel(Predictive(dof=dof, scale=0.7))(np.eye(6), factors @ factors.swapaxes(1, 2)).risk,
        sampled,
        atol=0.02,
    )


def test_three_degrees_count_as_eight_millimetres_at_the_fingers():
    box = Box(Tolerance(half_widths=[1] * 6, grasp_pose=[0.15, 0, 0, 0, 0, 0, 1])).matrix
    np.testing.assert_allclose(
        (box @ [0, 0, 0, 0, 0, np.radians(3)])[:3], [0, 0.00785, 0], atol=1e-5
    )


def test_the_box_turns_with_the_grasp_and_inf_frees_an_axis():
    quarter = Rotation.from_euler("z", 90, degrees=True).as_quat()
    box = Box(
        Tolerance(half_widths=[0.1, np.inf, 1, 1, 1, 1], grasp_pose=[0, 0, 0, *quarter])
    ).matrix
    np.testing.assert_allclose(box @ [5, 0.2, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0], atol=1e-9)


def test_a_covariance_beyond_float32_is_a_sure_miss():
    assert RiskModel(GAUSSIAN)(np.eye(6), 1e200 * (np.eye(6) + 0.1)).risk[0] == 1


def test_the_miss_head_corrects_a_student_t_that_flatters_calm_frames():
    """Small covariances are 1.5 times too small here, and large ones as much too large."""
    rng = np.random.default_rng(0)
    stds = np.exp(rng.uniform(-2, 0, (2, 6000)))
    real = stds * 1.5 ** (-1 - np.log(stds))
    errors = rng.standard_normal((2, 6000, 6)) * real[..., None]
    covariances = stds[..., None, None] ** 2 * np.eye(6)
    seen = Holdout(np.tile(np.eye(7)[6], (6000, 1)), errors[0], covariances[0], np.arange(6000) % 9)
    head = fit_miss_head(seen, GAUSSIAN, SymmetryGroup())
    calm = stds[1] < 0.25
    missed = (np.abs(errors[1][calm]) > 0.7).any(1).mean()
    plain, fitted = (
        RiskModel(predictive)(np.eye(6) / 0.7, covariances[1][calm]).risk.mean()
        for predictive in (GAUSSIAN, GAUSSIAN.model_copy(update={"head": head}))
    )
    assert plain < missed / 4
    assert fitted == pytest.approx(missed, rel=0.5)

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from evidential_pose import Tolerance
from evidential_pose.model_file import Holdout, Predictive
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import box_risk
from evidential_pose.takeover.threshold import Promise

UNIT_BOX = Box(Tolerance(half_widths=[1] * 6))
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
        box_risk(factors @ factors.swapaxes(1, 2), Predictive(dof=dof, scale=0.7)),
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


def holdout(stds, groups, surprise=1.0):
    errors = np.random.default_rng(0).standard_normal((len(stds), 6)) * (stds * surprise)[:, None]
    poses = np.tile([0, 0, 1.0, 0, 0, 0, 1], (len(stds), 1))
    return Holdout(poses, errors, stds[:, None, None] ** 2 * np.eye(6), groups)


def test_a_few_clean_runs_support_the_level_but_not_one_in_a_million():
    clean = holdout(np.full(500, 0.1), np.arange(500) // 125)
    promise = Promise(clean, GAUSSIAN, UNIT_BOX)
    assert promise.limit(0.05) == 0.05
    assert promise.limit(1e-6) is None
    assert re.search(
        r"max_risk of 0\.02 .* needs over 9,999,990 held-out frames, not 500",
        promise.shortfall(1e-6),
    )
    assert promise.limit(0.02) is not None


def test_a_pessimistic_model_gets_a_higher_cut_but_at_most_twice_the_level():
    cautious = holdout(np.linspace(0.3, 0.6, 4000), np.arange(4000) % 10, surprise=0.5)
    assert 0.08 < Promise(cautious, GAUSSIAN, UNIT_BOX).limit(0.05) <= 0.1


def test_one_confidently_wrong_run_weighs_more_than_scattered_misses():
    rows = np.arange(4000)
    stds, groups = np.full(4000, 0.1), rows // 400
    scattered = holdout(stds, groups, np.where(rows % 33 == 0, 50, 1))
    bunched = holdout(stds, groups, np.where(rows < 121, 50, 1))
    assert Promise(scattered, GAUSSIAN, UNIT_BOX).limit(0.05) is not None
    assert Promise(bunched, GAUSSIAN, UNIT_BOX).limit(0.05) is None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_covariance_beyond_float32_is_a_sure_miss():
    assert box_risk(1e200 * (np.eye(6) + 0.1)[None], GAUSSIAN)[0] == pytest.approx(1)


def test_where_every_frame_misses_no_level_is_offered():
    poses = np.tile(np.eye(7)[6], (500, 1))
    covariances = np.tile(1e6 * np.eye(6), (500, 1, 1))
    holdout = Holdout(poses, np.full((500, 6), 1e3), covariances, np.arange(500) % 5)
    assert "supports no max_risk" in Promise(holdout, GAUSSIAN, UNIT_BOX).shortfall(0.05)

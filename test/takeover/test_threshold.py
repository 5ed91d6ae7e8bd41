import re

import numpy as np
import pytest
from support import frames_of, noisy_run

import evidential_pose as ep
from evidential_pose.model.holdout import Holdout
from evidential_pose.model.manifest import MissHead, Predictive
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel
from evidential_pose.takeover.threshold import PastMisses

UNIT_BOX = Box(ep.Tolerance(half_widths=[1] * 6))
NEUTRAL = MissHead(sizes=(0, 1), offsets=(0, 0), slopes=(1, 1))
RISK_OF = RiskModel(Predictive(dof=200, scale=1, head=NEUTRAL))


def holdout(stds, groups, surprise=1.0, seed=0):
    errors = (
        np.random.default_rng(seed).standard_normal((len(stds), 6)) * (stds * surprise)[:, None]
    )
    poses = np.tile([0, 0, 1.0, 0, 0, 0, 1], (len(stds), 1))
    return Holdout(poses, errors, stds[:, None, None] ** 2 * np.eye(6), groups)


def accepted(seen, new, max_risk=0.05):
    """Mark the frames that keep a flag down, and are within the verified limit on size."""
    threshold = PastMisses(seen, None, RISK_OF, UNIT_BOX).threshold(max_risk)
    risk, _, sizes = RISK_OF.in_box(UNIT_BOX, new.covariances, new.poses)
    return (risk <= threshold.stay.risk) & (sizes <= threshold.size)


def test_a_few_clean_runs_support_the_level_but_not_one_in_a_million():
    clean = holdout(np.full(500, 0.1), np.arange(500) // 125)
    assert accepted(clean, clean, 0.05).all()
    assert accepted(clean, clean, 0.02).all()
    past = PastMisses(clean, None, RISK_OF, UNIT_BOX)
    assert past.threshold(1e-6).size == -np.inf
    assert re.search(
        r"max_risk of 0\.02 .* needs over 9,999,990 held-out frames, not 500", past.shortfall(1e-6)
    )


def test_it_accepts_most_of_what_hindsight_allows_and_keeps_the_level():
    stds, groups = np.linspace(0.1, 0.7, 4000), np.arange(4000) % 12
    seen, new = holdout(stds, groups), holdout(stds, groups, seed=1)
    taken, missed = accepted(seen, new), UNIT_BOX.misses(new.errors)
    hindsight = np.flatnonzero(np.cumsum(missed) <= 0.05 * np.arange(1, 4001))[-1]
    assert taken.sum() > 0.85 * hindsight
    assert missed[taken].mean() <= 0.05


def test_no_frame_is_accepted_at_over_four_times_the_odds():
    stds = np.r_[np.full(3900, 0.1), np.linspace(0.3, 2, 100)]
    seen = holdout(stds, np.arange(4000) % 10)
    risk = RISK_OF.in_box(UNIT_BOX, seen.covariances, seen.poses).risk[accepted(seen, seen)]
    assert 0.1 < risk.max() <= 0.174


def test_where_most_frames_miss_a_rare_calm_one_is_not_believed():
    rows = np.arange(4000)
    seen = holdout(np.where(rows < 160, 0.1, 0.8), rows // 400)
    assert not accepted(seen, seen, 0.2).any()
    seen = holdout(np.where(rows < 160, 0.1, 0.8), rows % 10)  # Now every run has some.
    assert not accepted(seen, seen, 0.2).any()
    seen = holdout(np.where(rows < 1600, 0.1, 0.8), rows % 10)  # And now they are not rare.
    assert accepted(seen, seen).tolist() == (rows < 1600).tolist()


def test_misses_that_no_covariance_foresaw_count_against_every_frame():
    rows, stds = np.arange(4000), np.full(4000, 0.1)
    few, many = (holdout(stds, rows // 400, np.where(rows < n, 50, 1)) for n in (80, 240))
    assert accepted(few, few).all()
    assert not accepted(many, many).any()


def test_where_every_frame_misses_no_level_is_offered():
    hopeless = holdout(np.full(500, 1e3), np.arange(500) % 5)
    assert "supports no max_risk" in PastMisses(hopeless, None, RISK_OF, UNIT_BOX).shortfall(0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_wider_tolerance_or_level_accepts_every_frame_that_a_tighter_one_did(pose_model, seed):
    """One random axis, or the level, widens at each step."""
    rng, frames = np.random.default_rng(seed), frames_of(noisy_run(70 + seed, 400)[2])
    limits, before, shares = np.array([0.001] * 3 + [0.004] * 3 + [0.02]), np.zeros(400, bool), []
    predictor = ep.Predictor(pose_model, device="cpu")
    for axis in rng.permuted(np.tile(np.arange(7), (14, 1)), axis=1).ravel():
        limits[axis] *= rng.uniform(1.01, 1.9 if axis < 6 else 1.3)
        tolerance = ep.Tolerance(half_widths=limits[:6], max_risk=limits[6])
        predictor.configure(ep.TakeoverSettings(tolerance=tolerance))
        now = ~predictor.run(frames).takeover
        assert now[before].all()
        before = now
        shares.append(now.mean())
    assert shares[0] < 0.1 < 0.9 < shares[-1]

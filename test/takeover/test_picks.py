"""The flag as a planner uses it: reset, look, and grasp at the first `go`."""

import numpy as np
import pytest
from support import PRECISE, QUICK, START_NS, frames_of, white_run, write_folder

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.model.holdout import Holdout, Picks
from evidential_pose.model.manifest import GAUSSIAN
from evidential_pose.recordings.alignment.parts import part_starts
from evidential_pose.simulation import cell
from evidential_pose.takeover.advice import Trend, best_move
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel
from evidential_pose.takeover.threshold import PastMisses

AHEAD = np.array([0, 0, 1.0, 0, 0, 0, 1])
AGES = np.arange(12)


def rows(stds, groups, rng, offsets=None):
    errors = stds[:, None] * (rng.standard_normal((len(stds), 6)) if offsets is None else offsets)
    return Holdout(
        np.tile(AHEAD, (len(stds), 1)), errors, stds[:, None, None] ** 2 * np.eye(6), groups
    )


def picks(rng, count=1500):
    """Each pick keeps one offset, which shrinks with its covariance as it ages."""
    stds = (rng.uniform(0.5, 1.5, (count, 1)) / np.sqrt(1 + AGES)).ravel()
    numbers = np.arange(count).repeat(len(AGES))
    frames = rows(stds, numbers % 20, rng, rng.standard_normal((count, 6))[numbers])
    return Picks(frames, numbers, np.tile(AGES / 4, count), np.ones_like(numbers))


def first_go(some, box, largest):
    """Say which grasps miss, under a limit on size for each age."""
    sizes = RiskModel(GAUSSIAN).sizes(some.frames.covariances).reshape(-1, len(AGES))
    passes, missed = sizes <= largest, box.misses(some.frames.errors).reshape(sizes.shape)
    return missed[np.arange(len(passes)), passes.argmax(1)][passes.any(1)]


def test_the_limit_for_frames_fails_grasps_and_the_one_for_picks_does_not():
    rng, box = np.random.default_rng(0), Box(ep.Tolerance(half_widths=[1] * 6))
    long_tracks = rows(
        np.r_[np.full(3800, 0.1), np.linspace(0.2, 1, 200)], np.arange(4000) % 20, rng
    )
    limits = PastMisses(long_tracks, picks(rng), RiskModel(GAUSSIAN), box).threshold(0.05)
    new, by_age = picks(rng), [limits.after(age / 4)[1].size for age in AGES]
    assert first_go(new, box, limits.size).mean() > 0.3
    assert first_go(new, box, by_age).mean() <= 0.05
    assert len(first_go(new, box, by_age)) > 500


def test_a_first_go_asks_for_more_while_there_is_time_to_look_on():
    rng, box = np.random.default_rng(0), Box(ep.Tolerance(half_widths=[1] * 6))
    seen = picks(rng)
    limits = PastMisses(seen.frames, seen, RiskModel(GAUSSIAN), box).threshold(0.05)
    again, first = np.transpose([limits.after(t) for t in (0, 0.5, 2, 3, 5)], (1, 0, 2))
    assert (np.diff(first, axis=0) >= 0).all() and (first[0] < first[2]).all()
    assert first[0, 1] < 0.05 / 4 and (first[:, 1] <= again[:, 1]).all()


def test_a_wider_tolerance_never_has_a_lower_limit_for_picks():
    rng = np.random.default_rng(1)
    seen, widths, limits = picks(rng, 200), np.full(6, 0.4), []
    for axis in rng.permutation(np.tile(range(6), 13)):
        widths[axis] *= 1.25
        past = PastMisses(
            seen.frames, seen, RiskModel(GAUSSIAN), Box(ep.Tolerance(half_widths=widths))
        )
        limits.append(past.threshold(0.05).young.size)
    assert limits == sorted(limits) and limits[0] == -np.inf and limits[-1] == np.inf


def test_a_model_keeps_its_picks(precise_model, tmp_path):
    precise_model.save(tmp_path / "copy")
    np.testing.assert_equal(ep.load_model(tmp_path / "copy").picks, precise_model.picks)
    assert set(precise_model.picks.every) == {1, 3, 10}


def test_no_part_in_view_is_idle_and_one_that_vanishes_is_not(precise_model):
    predictor, given = ep.Predictor(precise_model), white_run(90)[2]
    assert predictor.action == "idle"
    given[:200] = given[250:] = 0
    actions = predictor.run(frames_of(given)).actions
    assert (set(actions[:200]), actions[249], actions[-1]) == ({"idle"}, "go", "call_person")
    predictor.reset()
    assert (predictor.action, predictor.ask(ep.Tolerance()).action) == ("idle", "idle")
    predictor.interrupt("stale: the estimator is gone")
    assert predictor.action == "call_person"


@pytest.mark.parametrize("rate", [1, 0.3])
def test_a_slow_stream_gets_its_go_without_a_call(precise_model, rate):
    given = poses.moved(AHEAD, PRECISE * np.random.default_rng(0).standard_normal((30, 6)))
    frames = ep.Frames(START_NS + (1e9 / rate * np.arange(30)).astype(np.int64), given)
    settings = ep.TakeoverSettings(tolerance={"half_widths": [0.1] * 3 + [0.3] * 3})
    actions = ep.Predictor(ep.load_model("untrained"), settings).run(frames).actions
    assert set(actions[4:]) == {"go"} and "call_person" not in actions
    predictor = ep.Predictor(precise_model, settings)
    predictor.run(frames.select(slice(5)))
    predictor.reset()
    assert predictor.update(list(frames)[5]).action == "go"


@pytest.mark.parametrize(("power", "waits"), [(-2, True), (-0.1, False), (0.5, False)])
def test_waiting_will_do_while_the_risk_falls_fast(power, waits):
    trend = Trend()
    assert [trend.will_reach(age, 0.2 * age**power, 0.05, 2.5) for age in np.arange(1, 11) / 10][
        -1
    ] == waits


def test_an_error_in_range_sends_the_camera_sideways_and_one_across_it_nearer():
    box = Box(ep.Tolerance())
    in_range, across = np.diag([1, 1, 100, 1, 1, 1]) * 1e-5, np.diag([100, 1, 1, 1, 1, 1]) * 1e-5
    assert abs(best_move(AHEAD, in_range, box)[2]) < 1e-6
    np.testing.assert_allclose(best_move(AHEAD, across, box), [0, 0, 1])


def test_in_a_cell_the_bound_holds_and_the_direction_beats_holding_still(tmp_path):
    runs = [cell.record(seed) for seed in range(50)]
    folders = [write_folder(tmp_path / str(k), *run[:4], run.cameras) for k, run in enumerate(runs)]
    model = ep.train(folders[:40], QUICK, progress=False)
    advisers = [cell.Core(ep.Predictor(model, cell.SETTINGS)) for _ in range(2)]
    moving, still = (
        cell.run_cell(a, range(500, 600), 10, may_move=k == 0) for k, a in enumerate(advisers)
    )
    assert max(moving.failed, still.failed) <= 5 and 2 * moving.calls < still.calls
    found = ep.evaluate(model, folders[40:], cell.SETTINGS, watch=2)
    figures = found.figures["picks"]
    assert figures["missed_when_grasped"] < figures["missed_if_always_grasped"]
    assert figures["watch"] == 2 and 0 < figures["best_score_threshold"]["grasped"] <= 1
    assert "picks of 2 s" in found.verdict.points[0] and "0.015" in found.suggested_parameters()


def test_a_few_lucky_runs_do_not_narrow_a_model(noisy_model, tmp_path):
    lucky = [write_folder(tmp_path / str(k), *white_run(91 + k)) for k in range(2)]
    frames = frames_of(white_run(95)[2])
    before, after = (
        ep.Predictor(m).run(frames).covariance
        for m in (noisy_model, ep.calibrate(noisy_model, lucky))
    )
    assert (after.diagonal(0, 1, 2) >= 0.999 * before.diagonal(0, 1, 2)).all()


@pytest.mark.parametrize(
    ("places", "starts"), [("ABCDE", [30, 60, 90, 120]), ("ABA", []), ("AB", [])]
)
def test_a_still_reference_is_split_by_part_but_not_by_a_wrong_mode(places, starts):
    rng = np.random.default_rng(0)
    where = dict(zip("ABCDE", rng.uniform(-0.3, 0.3, (5, 6)), strict=True))
    steps = np.repeat([where[name] for name in places], 30, 0)
    placed = poses.moved(AHEAD, steps + PRECISE * rng.standard_normal(steps.shape))
    assert part_starts(placed, np.zeros(0, int)).tolist() == starts
    assert places != "AB" or part_starts(placed, np.array([30])).tolist() == [30]

"""What a robot is told to do, and what it tells back."""

import numpy as np
import pytest
from support import PRECISE, START_NS, frames_of, kind_of, white_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses

STAMPS, TRUTH, ESTIMATE = white_run(80)
STILL = poses.moved(TRUTH[0], PRECISE * np.random.default_rng(0).standard_normal((400, 6)))


def test_a_passing_cause_calls_a_person_once_patience_has_run_out(precise_model):
    estimate = STILL.copy()
    estimate[50:60] = estimate[100:200] = 0
    estimate[300, 0] = np.nan
    result = ep.Predictor(precise_model, ep.TakeoverSettings(patience=2)).run(frames_of(estimate))
    assert set(result.actions[50:60]) == set(result.actions[100:141]) == {"look_again"}
    assert set(result.actions[141:202]) == set(result.actions[300:303]) == {"call_person"}
    assert [action == "go" for action in result.actions] == (~result.takeover).tolist()


@pytest.mark.parametrize(("hidden", "calls", "pauses"), [(10, 0, 180), (150, 180, 0)])
def test_evaluate_counts_calls_apart_from_pauses(precise_model, tmp_path, hidden, calls, pauses):
    estimate = STILL.copy()
    estimate[100 : 100 + hidden] = 0
    folder = write_folder(tmp_path / "run", STAMPS, np.tile(TRUTH[0], (400, 1)), estimate)
    found = ep.evaluate(precise_model, folder)
    counts = [found.figures[f"{name}_per_hour"] for name in ("calls", "pauses")]
    assert counts == pytest.approx([calls, pauses], rel=0.01)
    assert not calls or "could not keep up" in found.verdict.headline


@pytest.mark.parametrize(("seconds", "first_up"), [(0, 100), (2, 140)])
def test_a_still_object_may_be_hidden_for_the_time_that_was_asked(precise_model, seconds, first_up):
    predictor, frames = (
        ep.Predictor(precise_model),
        frames_of(STILL * (np.arange(400) < 100)[:, None]),
    )
    predictor.run(frames.select(slice(100)))
    assert not predictor.coast(seconds)
    flags = [predictor.update(frame).takeover for frame in frames.select(slice(100, None))]
    assert flags == [row >= first_up for row in range(100, 400)]
    assert kind_of(predictor.coast(1)) == "lost"


def test_a_moving_object_cannot_be_coasted_on(precise_model):
    predictor = ep.Predictor(precise_model)
    predictor.run(frames_of(ESTIMATE))
    assert "does not stand still" in predictor.coast(3)
    with pytest.raises(SettingsError, match="cannot coast"):
        predictor.coast(float("nan"))


def pick(predictor, rng, picks, fails):
    """Look at each new part for up to 15 frames, and grasp it on `go`. Return the grasps made."""
    grasps, stamp = 0, START_NS
    for _ in range(picks):
        predictor.reset()
        for pose in poses.moved(TRUTH[rng.integers(400)], PRECISE * rng.standard_normal((15, 6))):
            action = predictor.update(ep.Frame(stamp := stamp + 50_000_000, pose)).action
            if action != "look_again":
                break
        if action == "go":
            grasps += 1
            predictor.report(rng.random() >= fails)
    return grasps


@pytest.fixture
def picker(precise_model):
    """At a tolerance that a young track only just meets, so that any tightening shows."""
    tolerance = ep.Tolerance(half_widths=[0.005] * 3 + [0.03] * 3)
    return ep.Predictor(precise_model, ep.TakeoverSettings(tolerance=tolerance))


def test_a_few_failures_for_other_reasons_cost_few_picks(picker):
    assert pick(picker, np.random.default_rng(0), 600, 0.025) >= 0.9 * 600


def test_a_bias_that_fails_every_grasp_stops_the_robot_until_it_is_acknowledged(picker):
    rng = np.random.default_rng(1)
    assert pick(picker, rng, 50, 0) == 50
    assert 2 < pick(picker, rng, 50, 1) <= 12
    assert (kind_of(picker.ask(ep.Tolerance()).reason), picker.action) == ("failing", "call_person")
    assert not picker.acknowledge()  # With no good estimate yet, it changes nothing.
    stills = frames_of(STILL).select(slice(20))
    assert kind_of(list(map(picker.update, stills))[-1].reason) == "failing"
    assert picker.acknowledge()
    assert pick(picker, rng, 20, 0) == 20


def test_failures_tighten_the_threshold_and_successes_loosen_it_no_further_than_it_was(picker):
    picker.run(frames_of(STILL[:100]))
    widths = np.linspace(0.001, 0.006, 100)

    def tightest():
        tolerances = (ep.Tolerance(half_widths=[width] * 3 + [1] * 3) for width in widths[::4])
        return sum(picker.ask(tolerance).action != "go" for tolerance in tolerances)

    trained, seen = tightest(), []
    for reports in ([False, True] * 4, [True] * 500):
        for success in reports:
            picker.report(success)
        seen.append(tightest())
    assert seen[0] > seen[1] == trained


@pytest.mark.parametrize("rate", [5, 20, 120])
def test_travel_counts_in_real_time_from_the_last_pose(precise_model, rate):
    """A belt goes 20 mm a second, so the part may be hidden for a little over one second."""
    seconds = np.arange(12 * rate) / rate
    noise = PRECISE * np.random.default_rng(rate).standard_normal((len(seconds), 6))
    given = poses.moved(TRUTH[0], noise + 0.02 * seconds[:, None] * np.eye(6)[0])
    given[seconds >= 5] = 0
    predictor, down = ep.Predictor(precise_model), []
    for time, pose in zip(seconds, given, strict=True):
        if time >= 4.8:
            predictor.coast(0.5)
        if not predictor.update(ep.Frame(START_NS + round(1e9 * time), pose)).takeover:
            down.append(time)
    assert 5.3 < down[-1] < 6.5


def test_a_coast_ends_if_the_object_sets_off_after_it_was_granted(precise_model):
    rows = np.arange(400)[:, None]
    given = poses.moved(STILL, 0.01 * (rows - 100).clip(0) * np.eye(6)[0]) * (rows < 106)
    predictor, frames = ep.Predictor(precise_model), frames_of(given)
    predictor.run(frames.select(slice(100)))
    assert not predictor.coast(2)
    flags = [predictor.update(frame).takeover for frame in frames.select(slice(100, 140))]
    assert all(flags[10:])


def test_a_successful_report_leaves_a_marginal_flag_down(precise_model):
    predictor = ep.Predictor(precise_model)
    predictor.run(frames_of(STILL[:100]))
    predictor.supervisor._recent.clear()  # As when all that could be judged anew is marginal.
    predictor.report(True)
    assert not predictor.flag.reason

import numpy as np
import pytest
from support import PERIOD_NS, QUICK, START_NS, frames_of, kind_of, white_run, write_folder

import evidential_pose as ep

SECOND = 10**9
STAMPS, TRUTH, ESTIMATE = white_run(40, 200)


def predictor_for(model, **settings):
    return ep.Predictor(model, ep.TakeoverSettings(**settings), "cpu")


@pytest.mark.parametrize(
    ("age", "max_age", "kind"),
    [
        (0.3, "auto", ""),
        (2, "auto", "stale"),
        (59, "auto", "stale"),
        (61, "auto", ""),
        (-1e9, "auto", ""),
        (2, 3.0, ""),
        (2, float("inf"), ""),
        (61, 3.0, "stale"),
    ],
)
def test_an_old_stamp_is_stale_unless_it_is_on_another_clock(precise_model, age, max_age, kind):
    predictor = predictor_for(precise_model, max_age=max_age)
    found = [predictor.update(f, f.stamp_ns + round(age * SECOND)) for f in frames_of(ESTIMATE)]
    assert {kind_of(estimate.reason) for estimate in found[5:]} == {kind}


def test_a_stream_that_falls_a_minute_behind_stays_stale(precise_model):
    predictor = predictor_for(precise_model)
    found = [
        predictor.update(frame, frame.stamp_ns + row * SECOND)
        for row, frame in enumerate(frames_of(ESTIMATE))
    ]
    assert {kind_of(estimate.reason) for estimate in found[2:]} == {"stale"}


@pytest.mark.parametrize("creep", [0, 1])
@pytest.mark.parametrize("start", [0, 100])
def test_stamps_that_stop_advancing_raise_the_flag(precise_model, start, creep):
    stamps = np.minimum(STAMPS, STAMPS[start]) * (start > 0) + creep * np.arange(200)
    result = predictor_for(precise_model).run(ep.Frames(stamps, ESTIMATE))
    assert all("stamps have stopped advancing" in r for r in result.reasons[start + 4 :])
    assert result.takeover[: start + 4].all() == (start == 0)


def test_a_clock_that_ticks_slowly_is_served(precise_model):
    stamps = STAMPS - STAMPS % (2 * PERIOD_NS)
    assert predictor_for(precise_model).run(ep.Frames(stamps, ESTIMATE)).takeover[10:].mean() < 0.05


def test_the_timeout_follows_the_models_rate(tmp_path):
    slow = START_NS + 12 * PERIOD_NS * np.arange(600)
    model = ep.train(
        write_folder(tmp_path / "run", slow, *white_run(0, 600)[1:]), QUICK, progress=False
    )
    assert predictor_for(model).supervisor.freshness.timeout == pytest.approx(1.8)
    assert predictor_for(model, input_timeout=0.7).supervisor.freshness.timeout == 0.7
    assert not predictor_for(model, latch=True).run(ep.Frames(slow[:200], ESTIMATE)).takeover.any()


@pytest.mark.parametrize("silent", [True, False])
@pytest.mark.parametrize(("seconds", "step", "up"), [(1, 0, 0), (1, 0.07, 3), (8, 0, 2)])
def test_after_a_pause_the_first_pose_that_agrees_brings_the_flag_down(
    precise_model, seconds, step, up, silent
):
    hidden = 20 * seconds
    estimate = np.insert(ESTIMATE, [100] * hidden, 0, 0)
    estimate[100 + hidden :, 0] += step
    frames = frames_of(estimate)
    frames = frames.select(estimate.any(1)) if silent else frames
    assert predictor_for(precise_model).run(frames).takeover[-100:].sum() == up
    assert predictor_for(precise_model, latch=True).run(frames).takeover[-100:].all()


def test_another_child_frame_is_invalid_with_both_names(format1_model):
    """Format 1 does not know training's, so there the first one counts."""
    frames = ep.Frames(STAMPS, ESTIMATE, child_frame_ids=["base"] * 100 + ["sensor"] * 100)
    reasons = predictor_for(format1_model).run(frames).reasons
    assert set(reasons[99:]) == {"", "invalid: child_frame_id is 'sensor', but it was 'base'"}

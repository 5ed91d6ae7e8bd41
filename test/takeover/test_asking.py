import numpy as np
import pytest
from support import frames_of, kind_of, noisy_run, white_run

import evidential_pose as ep

TIGHT, WIDE = (ep.Tolerance(half_widths=[width] * 3 + [0.3] * 3) for width in (1e-4, 0.3))
FRAMES = list(frames_of(white_run(50, 100)[2]))


def following(model, frames=FRAMES[:50], **settings):
    predictor = ep.Predictor(model, ep.TakeoverSettings(**settings), "cpu")
    for frame in frames:
        predictor.update(frame)
    return predictor


def test_an_answer_is_what_a_flag_of_that_tolerance_says(pose_model):
    estimate = noisy_run(51, 300)[2]
    estimate[[40, 41, 90]], estimate[60, 0], estimate[110:, 1] = 0, np.nan, estimate[110:, 1] + 0.03
    tolerance = ep.Tolerance(half_widths=[0.02] * 3 + [0.1] * 3)
    asked, own = (
        following(pose_model, [], tolerance=WIDE),
        following(pose_model, [], tolerance=tolerance),
    )
    kinds = set()
    for frame in frames_of(estimate):
        asked.update(frame)
        expected, answer = own.update(frame), asked.ask(tolerance)
        assert answer.risk == expected.risk
        # An asker that has had no `go` lately is held to the limit of a first one.
        assert answer.reason == expected.reason or "is above 0.04" in answer.reason
        kinds.add(kind_of(answer.reason))
    assert kinds >= {"", "lost", "invalid", "jump", "noisy", "recovering"}


def test_asking_changes_nothing_and_does_not_latch(precise_model):
    predictor = following(precise_model, latch=True)
    assert [predictor.ask(t).action == "go" for t in (TIGHT, WIDE, TIGHT)] == [False, True, False]
    assert not predictor.flag.reason
    np.testing.assert_equal(
        predictor.update(FRAMES[50]), following(precise_model).update(FRAMES[50])
    )


def test_a_latched_node_answers_no_one_with_go(precise_model):
    predictor = following(precise_model, latch=True)
    predictor.interrupt("my timer")
    assert [predictor.update(frame) for frame in FRAMES[50:]][-1].takeover
    assert predictor.ask(WIDE).action == "call_person"


def test_a_tolerance_that_is_set_after_a_run_raises_the_flag(precise_model):
    predictor = following(precise_model, [])
    assert not predictor.run(frames_of(white_run(50, 100)[2])).takeover[-1]
    assert predictor.configure(ep.TakeoverSettings(tolerance=TIGHT)) > 0.99
    assert predictor.flag.reason
    assert predictor.configure(ep.TakeoverSettings()) < 0.01
    assert not predictor.flag.reason


@pytest.mark.parametrize(("seen", "holds"), [(0, False), (1, False), (50, True)])
def test_a_latch_that_is_set_during_a_takeover_holds_it(precise_model, seen, holds):
    predictor = following(precise_model, FRAMES[:seen])
    if seen != 1:
        predictor.interrupt("stale: nothing comes")
    predictor.configure(ep.TakeoverSettings(latch=True))
    assert [predictor.update(frame) for frame in FRAMES[seen:]][-1].takeover == holds
    assert predictor.flag.acknowledge()

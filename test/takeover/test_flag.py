import pickle

from hypothesis import given
from hypothesis import strategies as st

from evidential_pose import TakeoverSettings, action_for
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.takeover.criteria import Verdict
from evidential_pose.takeover.flag import Flag

LOST, JUMP = Reason(Kind.LOST, "test"), Reason(Kind.JUMP, "test")
GOOD, BAD = Verdict(0, NO_REASON), Verdict(1, JUMP)
MARGINAL = Verdict(0.06, Reason(Kind.NOISY, "test"), marginal=True)


@given(st.lists(st.sampled_from([GOOD, GOOD, BAD, None]), max_size=40), st.integers(1, 5))
def test_the_flag_is_down_exactly_after_enough_good_estimates(events, needed):
    """None is a lost frame, which is up itself and leaves the count alone."""
    flag, seen = Flag(TakeoverSettings(recovery_frames=needed)), []
    assert flag.reason
    for event in events:
        flag.judge(event) if event else flag.pause_for(LOST)
        seen += [event] * bool(event)
        assert (not flag.reason) == (event is not None and seen[-needed:] == [GOOD] * needed)


def test_a_marginal_estimate_keeps_the_flag_where_it_is():
    flag, down = Flag(TakeoverSettings(recovery_frames=2)), []
    for verdict in (GOOD, MARGINAL, GOOD, GOOD, MARGINAL, MARGINAL, BAD, MARGINAL, MARGINAL):
        flag.judge(verdict)
        down.append(not flag.reason)
    assert down == [False] * 3 + [True] * 3 + [False] * 3


def test_a_latch_holds_until_acknowledged_and_not_while_the_cause_lasts():
    flag = Flag(TakeoverSettings(latch=True, recovery_frames=1))
    flag.raise_for(Reason(Kind.STALE, "before the first input"))
    flag.judge(GOOD)
    assert not flag.reason
    for fault, cause in ((flag.raise_for, JUMP), (flag.pause_for, LOST)):
        fault(cause)
        assert not flag.acknowledge()
        flag.start_anew()
        flag.judge(GOOD)
        assert flag.reason == f"latched: acknowledge {cause}"
        assert flag.acknowledge()
        assert not flag.reason


def test_a_reason_is_its_text_and_keeps_its_kind():
    for kind in set(Kind) - {Kind.NONE, Kind.OTHER, Kind.NOVEL, Kind.SILENT, Kind.REPEATING}:
        reason = Reason(kind, "a: b")
        assert reason == f"{kind.name.lower()}: a: b"
        for copy in (Reason.of(str(reason)), pickle.loads(pickle.dumps(reason))):
            assert (copy.kind, copy.detail) == (kind, "a: b")
    assert (Reason.of("my timer"), action_for("my timer")) == ("my timer", "call_person")

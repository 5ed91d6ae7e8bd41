from hypothesis import given
from hypothesis import strategies as st

from evidential_pose import TakeoverSettings
from evidential_pose.takeover.flag import Flag


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 5))
def test_the_flag_is_down_exactly_after_enough_good_estimates(goods, needed):
    flag = Flag(TakeoverSettings(recovery_frames=needed))
    assert flag.reason
    for count, good in enumerate(goods, 1):
        flag.count_good() if good else flag.raise_for("lost: test")
        assert (not flag.reason) == (count >= needed and all(goods[count - needed : count]))


def test_a_latch_holds_until_acknowledged_and_not_while_the_cause_lasts():
    flag = Flag(TakeoverSettings(latch=True, recovery_frames=1))
    flag.raise_for("stale: before the first input")
    flag.count_good()
    assert not flag.reason
    flag.raise_for("jump: test")
    assert not flag.acknowledge()
    flag.count_good()
    assert flag.reason.startswith("latched")
    assert "jump: test" in flag.reason
    assert flag.acknowledge()
    assert not flag.reason

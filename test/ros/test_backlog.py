import time

from evidential_pose.ros.backlog import Backlog


def test_a_message_without_times_may_have_waited_through_a_stall(monkeypatch):
    """So it comes on Humble."""
    now = [10**12]
    monkeypatch.setattr(time, "monotonic_ns", lambda: now[0])
    backlog = Backlog()
    for seconds, beats, waited in (
        (0.1, True, 0),
        (1.5, True, 1.5),
        (0.1, False, 0),
        (2, False, 2),
    ):
        now[0] += round(seconds * 1e9)
        if beats:
            backlog.note_awake()
        assert (now[0] - backlog.sent_ns({})) / 1e9 == waited

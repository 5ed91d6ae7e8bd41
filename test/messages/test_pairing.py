from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.messages.parts import Part

MS = 1_000_000


def pair(events, period=0.1):
    """Return (pose number, feature number or None) for events of (arrival, role, stamp, number)."""
    pairing, groups = Pairing(["pose", "features"], skew_for(period)), []
    for arrival, role, stamp, number in sorted(events):
        groups += pairing.add(role, Arrival(arrival * MS, Part(stamp and stamp * MS, number)))
    groups += pairing.flush()
    assert all(("unpaired" in pairing.fault(g)) == ("features" not in g) for g in groups)
    return [
        (g["pose"].part.values, g["features"].part.values if "features" in g else None)
        for g in groups
    ]


def test_a_dropped_unstamped_feature_does_not_shift_the_rest():
    events = [(100 * k + 40, "pose", 100 * k, k) for k in range(1, 6)]
    events += [(100 * k, "features", None, k) for k in (1, 2, 4, 5)]
    assert pair(events) == [(1, 1), (2, 2), (3, None), (4, 4), (5, 5)]


def test_features_may_follow_their_pose():
    events = [(100 * k, "pose", 100 * k, k) for k in (1, 2, 3)]
    events += [(100 * k + 5, "features", None, k) for k in (2, 3)]
    assert pair(events) == [(1, None), (2, 2), (3, 3)]


def test_stamped_features_pair_by_stamp_however_late_they_come():
    events = [(100 * k, "pose", 100 * k, k) for k in range(1, 6)]
    events += [(100 * k + 310, "features", 100 * k, k) for k in (1, 3, 4, 5)]
    assert pair(events) == [(1, 1), (2, None), (3, 3), (4, 4), (5, 5)]

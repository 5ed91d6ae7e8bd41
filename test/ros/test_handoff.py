"""What a planner gets without matching topics by hand."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import wrist_run

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.messages.parts import pose_part, stamp_of

pytestmark = pytest.mark.ros
STAMPS, _, ESTIMATE, _, CAMERAS = wrist_run(60, 200)


def test_every_accepted_pose_and_no_other_is_handed_off_through_faults_and_resets(
    live, wrist_model_path
):
    from diagnostic_msgs.msg import DiagnosticArray
    from std_srvs.srv import Trigger

    from evidential_pose.ros.client import PlannerClient

    def send(row, pose):
        seen = len(statuses)
        cameras.publish(live.pose_message(STAMPS[row], CAMERAS[row], "base"))
        estimator.publish(live.pose_message(STAMPS[row], pose))
        probe.wait(lambda: len(statuses) > seen)

    spoiled = ESTIMATE.copy()
    spoiled[20], spoiled[30, 0], spoiled[45:48, 1] = 0, np.nan, spoiled[45:48, 1] + 0.3
    with live.live_node(wrist_model_path, input_timeout=60, pose_topic="seen") as probe:
        client = PlannerClient(probe.node, silence=20)
        accepted, statuses = (
            probe.listen(live.PoseStamped, "accepted"),
            probe.listen(DiagnosticArray, "status"),
        )
        fixed = probe.listen(live.PoseWithCovarianceStamped, "pose_fixed")
        cameras, estimator = (
            probe.publisher(live.PoseStamped, t) for t in ("input/camera", "seen")
        )
        for row in range(100):
            send(row, spoiled[row])
            if row == 60:
                send(58, spoiled[58])
            if row == 70:
                assert client.estimate(30) is not None
                assert probe.call(Trigger, "reset").success
                assert client.estimate(30) is None
        verdict = json.loads(probe.call(Trigger, "verdict").message)

        assert client.reset(timeout=30)
        assert client.takeover
        refused = client.pick(ep.Tolerance(), 0.1)
        assert (refused.action != "go", refused.pose) == (True, None)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(client.pick, ep.Tolerance(), 30)
            for row in range(100, 130):
                send(row, spoiled[row])
        pick = waiting.result()
        probe.heartbeats(2)
        assert not client.takeover
        client.close()

    said = [(stamp_of(m.header), {v.key: v.value for v in m.status[0].values}) for m in statuses]
    assert [stamp for stamp, _ in said] == [*STAMPS[:61], STAMPS[58], *STAMPS[61:130]]
    kinds = {words["reason"].partition(":")[0] for _, words in said}
    assert kinds >= {"", "lost", "invalid", "jump", "late"}
    goes = [stamp for stamp, words in said if words["action"] == "go"]
    assert (len(goes) > 60, STAMPS[71] in goes) == (True, False)
    in_base = {stamp_of(m.header): pose_part(m)[:3] for m in fixed}
    assert [pose_part(m)[:3] for m in accepted] == [in_base[stamp] for stamp in goes]
    assert (pick.stamp_ns, tuple(pick.pose), pick.frame_id) == in_base[pick.stamp_ns]
    assert (pick.action, pick.frame_id, pick.stamp_ns in goes) == ("go", "base", True)
    assert (verdict["stamp_ns"], tuple(verdict["fixed_pose"]), "base") == in_base[STAMPS[99]]
    np.testing.assert_allclose(
        poses.compose(CAMERAS[99], verdict["pose"]), verdict["fixed_pose"], atol=1e-6
    )

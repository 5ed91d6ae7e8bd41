"""The node on its first day, and as an operator and a planner meet it."""

import json

import numpy as np
import pytest
from support import PRECISE, ROOT, white_run

from evidential_pose.geometry import poses

pytestmark = pytest.mark.ros
STAMPS, TRUTH, _ = white_run(71)
STILL = poses.moved(TRUTH[0], PRECISE * np.random.default_rng(0).standard_normal((400, 6)))
SAVED = ROOT / "test/data/format1/precise.model"


def feed(live, probe, rows, publisher=None, **options):
    publisher = publisher or probe.publisher(options.get("kind", live.PoseStamped), "input/pose")
    for row in rows:
        probe.send(publisher, live.pose_message(STAMPS[row], STILL[row], "camera", **options))
    return publisher


def test_the_untrained_model_serves_any_type_with_an_action_and_markers(live):
    from nav_msgs.msg import Odometry
    from std_msgs.msg import String
    from visualization_msgs.msg import MarkerArray

    wide = {"tolerance.half_widths": [0.2] * 6}
    with live.live_node("untrained", input_timeout=60, **wide) as probe:
        actions, markers = probe.listen(String, "action"), probe.listen(MarkerArray, "markers")
        probe.wait(lambda: actions)
        assert (actions[-1].data != "go", "verified" in probe.values["untrained"]) == (True, True)
        publisher = feed(live, probe, range(40), kind=Odometry)
        probe.wait(lambda: actions[-1].data == "go" and markers[-1].markers[0].text == "go")
        publisher.publish(live.pose_message(STAMPS[40], np.zeros(7), kind=Odometry))
        probe.wait(lambda: actions[-1].data == "look_again")
        probe.wait(lambda: "lost" in markers[-1].markers[0].text)
        assert {marker.header.frame_id for marker in markers[-1].markers} == {"camera"}
        overflowing = live.pose_message(0, STILL[41], "camera", Odometry)
        overflowing.header.stamp.sec, overflowing.header.stamp.nanosec = 2**31 - 1, 10**9
        publisher.publish(overflowing)
        probe.wait(lambda: "invalid: the stamp" in markers[-1].markers[0].text)
        feed(live, probe, [42], publisher, kind=Odometry)


def test_failed_grasps_outlast_the_node_for_their_own_model_until_acknowledged(
    live, pose_model_path
):
    from std_srvs.srv import SetBool, Trigger

    def verdict():
        feed(live, probe, range(20))
        return json.loads(probe.call(Trigger, "verdict").message)["reason"].partition(":")[0]

    with live.live_node(SAVED, namespace="/same", input_timeout=60) as probe:
        assert not verdict()
        for _ in range(4):
            probe.call(SetBool, "outcome", data=False)
        probe.wait(lambda: probe.takeover)
    with live.live_node(pose_model_path, namespace="/same", input_timeout=60) as probe:
        assert not verdict()
    with live.live_node(SAVED, namespace="/same", input_timeout=60) as probe:
        assert verdict() == "failing"
        assert probe.call(Trigger, "acknowledge").success


def test_a_planner_may_coast_through_silence(live):
    from evidential_pose.ros.client import PlannerClient

    with live.live_node(SAVED, input_timeout=60) as probe:
        client = PlannerClient(probe.node)
        assert not client.coast(1, 30)
        feed(live, probe, range(60))
        assert client.coast(5, 30)
        assert probe.set_parameters({"input_timeout": 0.1}).successful
        probe.heartbeats(5)
        assert not probe.takeover
        probe.wait(lambda: probe.takeover)
        assert client.report(True, 30)
        client.close()


def test_several_objects_of_one_array_have_their_own_outputs(live):
    from geometry_msgs.msg import PoseArray
    from std_msgs.msg import Bool
    from std_srvs.srv import Trigger

    with live.live_node(SAVED, object_names="a,b", input_timeout=60, ready=False) as probe:
        flags = {name: probe.listen(Bool, f"{name}/takeover") for name in "ab"}
        got = {name: probe.listen(live.PoseWithCovarianceStamped, f"{name}/pose") for name in "ab"}
        publisher = probe.node.create_publisher(PoseArray, "input/pose", 100)
        probe.wait(lambda: publisher.get_subscription_count() and len(flags["b"]) > 10)
        for row in range(30):
            both = [
                live.pose_message(STAMPS[row], STILL[row] + x * np.eye(7)[0]) for x in (0, 0.08)
            ]
            both = both[:: -1 if row % 2 else 1]
            publisher.publish(PoseArray(header=both[0].header, poses=[one.pose for one in both]))
            probe.wait(lambda row=row: min(map(len, got.values())) > row)
        for name, x in zip("ab", TRUTH[0, 0] + np.array([0, 0.08]), strict=True):
            assert [m.pose.pose.position.x for m in got[name]] == pytest.approx([x] * 30, abs=0.01)
        probe.wait(lambda: not (flags["a"][-1].data or flags["b"][-1].data))
        assert probe.call(Trigger, "a/reset").success
        probe.wait(lambda: flags["a"][-1].data)
        assert probe.call(Trigger, "b/verdict").success

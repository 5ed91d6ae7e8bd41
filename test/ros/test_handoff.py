"""What a planner gets without matching topics by hand."""

import itertools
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


def test_no_request_or_parameter_stops_the_node_and_overrides_are_obeyed(live):
    from rcl_interfaces.msg import Parameter, ParameterValue
    from rcl_interfaces.srv import SetParametersAtomically
    from rclpy.qos import ReliabilityPolicy

    names = [name for name, _, _ in ep.TakeoverSettings().flatten()]
    names += ["", ".", "self", "seconds", "object", "tolerance", "tolerance.half_widths.0", "model"]
    numbers = [0.0, -1.0, 1e-300, 0.5, 1e300, np.inf, np.nan]
    values = [ParameterValue(type=3, double_value=number) for number in numbers]
    values += [
        ParameterValue(type=8, double_array_value=[x] * n) for x in numbers for n in (3, 6, 7)
    ]
    values += [ParameterValue(type=2, integer_value=number) for number in (-1, 2, 2**62)]
    values += [
        ParameterValue(type=5, byte_array_value=[b"1"] * 6),
        ParameterValue(type=4, string_value="é"),
    ]
    values += [ParameterValue(type=kind) for kind in (0, 1, 4, 6, 7, 9)]
    reliable = {"qos_overrides./fuzzed/input/pose.subscription.reliability": "reliable"}
    with live.live_node("untrained", namespace="/fuzzed", input_timeout=60, **reliable) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        (own,) = probe.node.get_subscriptions_info_by_topic("/fuzzed/input/pose")
        assert own.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        for row in range(10):
            probe.send(publisher, live.pose_message(STAMPS[row], ESTIMATE[row]))
        for service in ("ask", "coast", "set_parameters_atomically", "reset_object"):
            client = probe.node.create_client(SetParametersAtomically, f"evidential_pose/{service}")
            probe.wait(client.service_is_ready)
            is_own = service != "set_parameters_atomically"
            taken = {"coast": ("seconds", "object"), "reset_object": ("object", "")}.get(
                service, names
            )
            for name, value in itertools.product(
                taken, [*values, *[ParameterValue(type=99)] * is_own]
            ):
                request = SetParametersAtomically.Request(
                    parameters=[Parameter(name=name, value=value)]
                )
                probe.wait((future := client.call_async(request)).done)
                result = future.result().result
                assert result.successful or result.reason
                if service == "ask":
                    assert json.loads(result.reason).keys() & {"error", "action"}
        assert not any(reason.startswith("fault") for reason in probe.reasons)
        # rclpy's own service raises on a type that it does not know, and never replies.
        client = probe.node.create_client(
            SetParametersAtomically, "evidential_pose/set_parameters_atomically"
        )
        probe.wait(client.service_is_ready)
        client.call_async(
            SetParametersAtomically.Request(parameters=[Parameter(value=ParameterValue(type=99))])
        )
        probe.heartbeats(5)
        probe.send(publisher, live.pose_message(STAMPS[10], ESTIMATE[10]))


def test_with_no_part_in_view_the_node_idles_but_long_silence_after_one_is_an_error(live, capfd):
    from diagnostic_msgs.msg import DiagnosticArray
    from std_msgs.msg import String

    from evidential_pose.ros.client import PlannerClient

    wide = {"tolerance.half_widths": [0.3] * 6}
    with live.live_node("untrained", input_timeout=60, patience=0.2, **wide) as probe:
        actions, client = probe.listen(String, "action"), PlannerClient(probe.node)
        diagnostics = probe.listen(DiagnosticArray, "/diagnostics")
        probe.wait(lambda: actions and actions[-1].data == "call_person")  # No estimator is there.
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        probe.wait(lambda: actions[-1].data == "idle")
        still = poses.moved(ESTIMATE[0], np.random.default_rng(0).normal(0, 2e-4, (40, 6)))
        for row in range(30):
            probe.send(publisher, live.pose_message(STAMPS[row], still[row]))
        assert client.coast(0.2, 30)
        assert client.reset(timeout=30)
        assert probe.set_parameters({"input_timeout": 0.2}).successful
        actions.clear()
        probe.heartbeats(10)
        assert {message.data for message in actions} <= {"idle"}
        assert (client.pick(ep.Tolerance(), 0.3).action, probe.values["action"]) == ("idle", "idle")
        assert probe.takeover
        probe.send(publisher, live.pose_message(STAMPS[31], still[31]))
        probe.wait(
            lambda: (
                probe.values["action"] == "call_person"
                and diagnostics[-1].status[0].level == b"\x02"
            )
        )
        assert probe.values["risk"] == "1"
        client.close()
    assert capfd.readouterr().err.count("needs a person: stale") == 2


def test_a_faulty_camera_is_remembered_across_a_restart_at_rest(live):
    from std_srvs.srv import Trigger

    def verdict(cameras):
        camera, pose = (probe.publisher(live.PoseStamped, f"input/{t}") for t in ("camera", "pose"))
        seen = poses.compose(poses.inverse(poses.compose(cameras, slipped)), part)
        seen = poses.moved(seen, np.random.default_rng(0).normal(0, 5e-4, (len(seen), 6)))
        for stamp, given, found in zip(STAMPS, cameras, seen, strict=False):
            camera.publish(live.pose_message(stamp, given, "base"))
            probe.send(pose, live.pose_message(stamp, found))
        return json.loads(probe.call(Trigger, "verdict").message)["reason"].partition(":")[0]

    part = poses.compose(CAMERAS[0], ESTIMATE[0])
    slipped = poses.moved(poses.IDENTITY, [0, 0, 0, 0.2, 0.2, 0])
    sway = np.sin(np.arange(200)[:, None] / [11, 13, 17, 19, 23, 29]) * [
        0.2,
        0.2,
        0.1,
        0.2,
        0.2,
        0.4,
    ]
    options = {"namespace": "/same", "camera_topic": "input/camera", "input_timeout": 60}
    options |= {"tolerance.half_widths": [0.1] * 3 + [0.3] * 3}
    with live.live_node("untrained", **options) as probe:
        assert verdict(poses.moved(CAMERAS[0], sway)) == "miscalibrated"
    with live.live_node("untrained", **options) as probe:
        assert verdict(CAMERAS[[0] * 30]) == "miscalibrated"
        assert probe.call(Trigger, "acknowledge").success

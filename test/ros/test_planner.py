import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, noisy_run

import evidential_pose as ep

pytestmark = pytest.mark.ros
STAMPS, _, ESTIMATE = noisy_run(90, 3000, bursts=False)


def test_the_client_gets_the_verdict_and_takes_silence_for_takeover(live, pose_model_path):
    from evidential_pose.ros.client import PlannerClient

    with live.live_node(pose_model_path, input_timeout=60, planar_output=True) as probe:
        client, planar = PlannerClient(probe.node), []
        probe.node.create_subscription(
            live.PoseWithCovarianceStamped, "evidential_pose/pose_planar", planar.append, 1
        )
        assert client.takeover
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        assert client.ask(ep.Tolerance(), 30).action == "idle"
        for stamp, pose in zip(STAMPS[:40], ESTIMATE, strict=False):
            probe.send(publisher, live.pose_message(stamp, pose))
        tight, wide = (
            client.ask(ep.Tolerance(half_widths=[width] * 6), 30) for width in (0.002, 0.1)
        )
        assert (tight.action != "go", tight.risk > 0.5, wide.action, wide.risk < 0.001) == (
            True,
            True,
            "go",
            True,
        )
        probe.wait(
            lambda: (
                not client.takeover and planar and planar[-1].header == probe.got["pose"][-1].header
            )
        )

        matrix, total = (
            m.pose.covariance.reshape(6, 6) for m in (planar[-1], probe.got["pose"][-1])
        )
        np.testing.assert_array_equal(matrix[2:5], np.diag(total.diagonal())[2:5])
        np.testing.assert_array_equal(
            matrix[np.ix_([0, 1, 5], [0, 1, 5])], total[np.ix_([0, 1, 5], [0, 1, 5])]
        )

        probe.process.kill()
        probe.process.wait()
        time.sleep(0.25)
        assert client.takeover
        assert client.ask(ep.Tolerance(), 0.2).action == "call_person"
        client.close()


def test_two_planners_get_their_own_answers_and_their_own_takeover(live, pose_model_path):
    from evidential_pose.errors import SettingsError
    from evidential_pose.ros.client import PlannerClient

    tolerances = [ep.Tolerance(half_widths=[width] * 3 + [0.2] * 3) for width in (5e-4, 0.02, 0.5)]
    with live.live_node(pose_model_path, input_timeout=60, latch=True) as probe:
        clients = [PlannerClient(probe.node, silence=20) for _ in tolerances]
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        for stamp, pose in zip(STAMPS[:40], ESTIMATE, strict=False):
            probe.send(publisher, live.pose_message(stamp, pose))
        with ThreadPoolExecutor() as pool:
            goes = pool.map(
                lambda c, t: {c.ask(t, 30).action == "go" for _ in range(30)}, clients, tolerances
            )
        assert list(goes) == [{False}, {True}, {True}]
        probe.heartbeats(3)
        assert [client.takeover for client in clients] == [True, False, False]
        assert not probe.takeover

        # A step that only the second planner minds, and then a fault that all do.
        probe.send(publisher, live.pose_message(STAMPS[40], ESTIMATE[40]))
        assert probe.set_parameters({"tolerance.half_widths": [1.0] * 6}).successful
        probe.send(publisher, live.pose_message(STAMPS[41], ESTIMATE[41] + 0.1 * np.eye(7)[0]))
        probe.wait(lambda: clients[1].takeover)
        probe.heartbeats(3)
        assert (clients[2].takeover, probe.takeover) == (False, False)
        publisher.publish(live.pose_message(STAMPS[42], np.zeros(7)))
        probe.wait(lambda: clients[2].takeover)
        with pytest.raises(SettingsError, match="max_risk"):
            clients[0].ask(ep.Tolerance().model_copy(update={"max_risk": 7.0}), 30)
        for client in clients:
            client.close()


def test_a_hidden_object_means_look_again_until_patience_runs_out(live, pose_model_path):
    from evidential_pose.ros.client import PlannerClient

    with live.live_node(pose_model_path, patience=600) as probe:
        client, publisher = (
            PlannerClient(probe.node),
            probe.publisher(live.PoseStamped, "input/pose"),
        )
        for stamp, pose in zip(STAMPS[:40], ESTIMATE, strict=False):
            probe.send(publisher, live.pose_message(stamp, pose))
        probe.reasons.clear()
        probe.wait_for_reason("stale: no input")
        assert client.ask(ep.Tolerance(), 30).action == "look_again"
        probe.reasons.clear()
        probe.send(publisher, live.pose_message(STAMPS[60], ESTIMATE[40]))
        probe.wait(lambda: "" in probe.reasons)
        assert probe.set_parameters({"patience": 0.1}).successful
        probe.wait(lambda: client.ask(ep.Tolerance(), 30).action == "call_person")
        client.close()


@pytest.mark.parametrize(("seconds", "outcome"), [(0.3, "grasped"), (60, "aborted: takeover")])
def test_the_example_planner_picks_the_safest_grasp_and_aborts_on_takeover(
    live, pose_model_path, tmp_path, seconds, outcome
):
    log = tmp_path / "log"
    with live.live_node(pose_model_path, input_timeout=60) as probe, log.open("w") as file:
        command = [
            sys.executable,
            ROOT / "examples/grasp_planner.py",
            pose_model_path,
            "--seconds",
            str(seconds),
            "--silence",
            "5",
        ]
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        with subprocess.Popen(
            [*command, "--ros-args", "-r", f"__ns:={probe.namespace}"], stdout=file
        ) as planner:
            for stamp, pose in zip(STAMPS, ESTIMATE, strict=True):
                lost = seconds > 1 and "moving" in log.read_text()
                publisher.publish(live.pose_message(stamp, pose * (not lost)))
                time.sleep(0.02)
                if planner.poll() is not None:
                    break
            planner.kill()
    first, last = log.read_text().splitlines()
    assert first.startswith("moving: wrap the body")
    assert (last, planner.returncode) == (outcome, int(seconds > 1))

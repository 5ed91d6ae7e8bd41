import subprocess
import sys

import numpy as np
import pytest
from support import assert_same_matrices, wrist_run, write_folder

import evidential_pose as ep

pytestmark = pytest.mark.ros
STAMPS, _, ESTIMATE, _, CAMERAS = wrist_run(60, 100)


def test_a_replayed_folder_gives_predicts_numbers_in_the_fixed_frame(
    live, wrist_model_path, wrist_model, tmp_path
):
    folder = write_folder(tmp_path / "run", STAMPS, estimate=ESTIMATE, cameras=CAMERAS)
    expected = ep.predict(wrist_model, folder, device="cpu", stream="fixed")
    with live.live_node(wrist_model_path) as probe:
        got = probe.listen(live.PoseWithCovarianceStamped, "pose_fixed")
        command = [sys.executable, "-m", "evidential_pose", "replay", folder, "--rate", "4"]
        command += [f"--{role}-topic={probe.namespace}/input/{role}" for role in ("pose", "camera")]
        subprocess.run([*command, "--fixed-frame-id", "base"], check=True, timeout=60)
        probe.wait(lambda: len(got) == 100)
    assert {message.header.frame_id for message in got} == {"base"}
    np.testing.assert_allclose(
        [m.pose.pose.position.x for m in got], expected.poses[:, 0], atol=1e-6
    )
    assert_same_matrices(
        np.reshape([m.pose.covariance for m in got], (-1, 6, 6)), expected.covariance
    )


def test_a_pose_waits_for_its_camera_a_silent_one_is_named_and_reset_forgets(
    live, wrist_model_path
):
    from nav_msgs.msg import Odometry
    from std_srvs.srv import Trigger

    def send(row):
        seen = len(probe.got["pose"])
        camera.publish(live.pose_message(STAMPS[row], CAMERAS[row], "odom", Odometry))
        probe.send(pose, live.pose_message(STAMPS[row], ESTIMATE[row]))
        return probe.got["pose"][seen].pose.pose.position.z

    with live.live_node(wrist_model_path, input_timeout=60) as probe:
        camera, pose = (
            probe.publisher(Odometry, "input/camera"),
            probe.publisher(live.PoseStamped, "input/pose"),
        )
        for row in range(40):
            send(row)
        probe.wait(lambda: not probe.takeover)
        pose.publish(live.pose_message(STAMPS[40], ESTIMATE[40]))
        probe.wait_for_reason("camera: no pose at this stamp; the newest is 0.05 s older")
        probe.wait(lambda: probe.takeover)
        send(41)
        probe.wait(lambda: not probe.takeover)

        assert probe.call(Trigger, "reset").success
        probe.wait(lambda: probe.takeover)
        first = ep.Predictor(ep.load_model(wrist_model_path)).update(
            ep.Frame(0, ESTIMATE[42], camera=CAMERAS[42])
        )
        assert send(42) == pytest.approx(first.pose[2], abs=1e-6)

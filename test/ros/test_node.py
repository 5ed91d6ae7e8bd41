import signal
import subprocess
import sys
from pathlib import Path

import bags
import numpy as np
import pytest
from scenes import HEIGHT, MATRIX, WIDTH, scene
from support import (
    assert_same_matrices,
    image_run,
    keypoint_run,
    noisy_run,
    write_folder,
    write_images,
)

import evidential_pose as ep
from evidential_pose.simulation import simulate

pytestmark = pytest.mark.ros


def calm_messages(live, count=40, **options):
    stamps, _, estimate = noisy_run(40, count, bursts=False)
    return [live.pose_message(*pair, **options) for pair in zip(stamps, estimate, strict=True)]


def bring_down(probe, publisher, messages):
    for message in messages:
        probe.send(publisher, message)
    probe.wait(lambda: not probe.takeover)


def assert_published(probe, expected):
    """The node's poses, stamps and matrices are those of `predict`."""
    answered = expected.answered
    matrices = {
        "pose": expected.covariance,
        "pose_aleatoric": expected.aleatoric,
        "pose_epistemic": expected.epistemic,
    }
    probe.wait(lambda: all(len(probe.got[name]) >= answered.sum() for name in matrices))
    for name, values in matrices.items():
        got = probe.got[name]
        assert [
            m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in got
        ] == expected.stamps_ns[answered].tolist()
        np.testing.assert_allclose(
            [m.pose.pose.position.z for m in got], expected.poses[answered, 2], atol=1e-6
        )
        assert_same_matrices(
            np.reshape([m.pose.covariance for m in got], (-1, 6, 6)), values[answered]
        )


def test_a_replayed_folder_gives_predicts_numbers(live, pose_model_path, pose_model, tmp_path):
    stamps, _, estimate = noisy_run(41, 200)
    estimate[[60, 61, 120]] = 0
    folder = write_folder(tmp_path / "run", stamps, estimate=estimate)
    expected = ep.predict(pose_model, folder, device="cpu")
    with live.live_node(pose_model_path) as probe:
        topic = f"{probe.namespace}/input/pose"
        command = [sys.executable, "-m", "evidential_pose", "replay", folder, "--rate", "5"]
        subprocess.run([*command, "--pose-topic", topic], check=True, timeout=60)
        assert_published(probe, expected)
        probe.wait(lambda: probe.values.get("served") == "197")
        assert probe.values["dropped_lost"] == "3"
        assert sum(reason.startswith("lost") for reason in probe.reasons) >= 2
        assert "torch" not in Path(f"/proc/{probe.process.pid}/maps").read_text()


def test_poses_and_features_are_paired_as_in_a_bag(live, tracker_model_path, tracker_model):
    from std_msgs.msg import Float64MultiArray

    sim = simulate(42, 2)
    expected = ep.Predictor(tracker_model, device="cpu").run(
        ep.Frames(sim.stamps_ns, sim.estimates, sim.features)
    )
    with live.live_node(tracker_model_path) as probe:
        features = probe.publisher(Float64MultiArray, "input/features")
        pose = probe.publisher(live.PoseStamped, "input/pose")
        for stamp, estimate, row in zip(sim.stamps_ns, sim.estimates, sim.features, strict=True):
            message = live.pose_message(stamp, estimate, "camera")
            features.publish(Float64MultiArray(data=row.tolist()))
            probe.send(pose, message)
        assert_published(probe, expected)
        assert probe.got["pose"][0].header.frame_id == "camera"


def test_features_alone_are_served_in_whichever_type_is_published(live, keypoint_model_path):
    from std_msgs.msg import Float32MultiArray

    _, truth, _, features = keypoint_run(43, 1)
    with live.live_node(keypoint_model_path) as probe:
        publisher = probe.publisher(Float32MultiArray, "input/features")
        publisher.publish(Float32MultiArray(data=[1.0]))
        probe.wait_for_reason("1 features, trained on 9")
        probe.send(publisher, Float32MultiArray(data=features[0].tolist()))
        assert probe.got["pose"][0].pose.pose.position.z == pytest.approx(truth[0, 2], abs=0.02)


def test_silence_and_bad_input_raise_the_flag_and_the_node_goes_on(live, pose_model_path):
    from nav_msgs.msg import Odometry
    from rclpy.qos import qos_profile_sensor_data

    messages = calm_messages(live, 60, kind=Odometry)
    with live.live_node(pose_model_path, "-r", "input/pose:=odom", use_sim_time=True) as probe:
        assert all(message.data for message in probe.got["takeover"])
        assert probe.reasons[0] == f"stale: no input on {probe.namespace}/odom"
        publisher = probe.publisher(Odometry, "odom", qos_profile_sensor_data)
        bring_down(probe, publisher, messages[:30])
        messages[30].pose.pose.position.x = float("nan")
        messages[31].pose.covariance = [1.7e308] * 36
        for message, reason in zip(
            messages[30:32], ["invalid", "lost: the input's variance"], strict=True
        ):
            publisher.publish(message)
            probe.wait_for_reason(reason)
        probe.wait(lambda: probe.takeover)
        bring_down(probe, publisher, messages[32:])
        assert len(probe.got["pose"]) == 58
        probe.reasons.clear()
        probe.wait_for_reason("stale")
        probe.wait(lambda: probe.takeover)


def test_parameters_apply_at_once_and_a_latch_needs_acknowledging(live, pose_model_path):
    from std_srvs.srv import Trigger

    messages = calm_messages(live, 60)
    with live.live_node(pose_model_path, latch=True, max_position_std=1) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        assert probe.set_parameters({"input_timeout": 60}).successful
        bring_down(probe, publisher, messages[:30])
        refused = probe.set_parameters({"max_position_std": 1e-9, "tolerance.max_risk": 7.0})
        assert (refused.successful, "max_risk" in refused.reason) == (False, True)
        assert not probe.set_parameters({"model": "other"}).successful
        probe.heartbeats(3)
        assert not probe.takeover

        assert probe.set_parameters({"tolerance.half_widths": [1e-4] * 6}).successful
        probe.wait(lambda: probe.takeover and probe.got["risk"][-1].data > 0.99)
        assert not probe.call(Trigger, "acknowledge").success
        assert probe.set_parameters({"tolerance.half_widths": [1] * 6}).successful
        for message in messages[30:]:
            probe.send(publisher, message)
        probe.wait_for_reason("latched")
        assert probe.call(Trigger, "acknowledge").success
        probe.wait(lambda: not probe.takeover)


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("model:=missing.model", "missing.model"),
        ("device:=gpu", "auto, cpu or cuda"),
        ("input_timeout:=-1", "input_timeout"),
    ],
)
def test_a_bad_start_ends_in_one_line(live, pose_model_path, parameter, message):
    command = [*live.NODE, "--ros-args", "-p", f"model:={pose_model_path}", "-p", parameter]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert message in done.stderr.splitlines()[-1]


def test_images_are_served_raw_and_compressed(live, image_model_path, image_model, tmp_path):
    from sensor_msgs.msg import Image

    stamps, _, pictures, _ = image_run(44, 12)
    expected = ep.Predictor(image_model, device="cpu").run(ep.Frames(stamps, images=pictures))
    with live.live_node(image_model_path) as probe:
        publisher = probe.publisher(Image, "input/image")
        for stamp, picture in zip(stamps[:6].tolist(), pictures, strict=False):
            padded = np.pad(picture[..., ::-1].reshape(48, -1), ((0, 0), (0, 4)))
            message = Image(height=48, width=48, step=148, encoding="bgr8", data=padded.tobytes())
            message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp, 10**9)
            probe.send(publisher, message)
        probe.node.destroy_publisher(publisher)
        folder = write_images(write_folder(tmp_path / "run", stamps), stamps[6:], pictures[6:])
        command = [sys.executable, "-m", "evidential_pose", "replay", folder, "--image-topic"]
        subprocess.run([*command, f"{probe.namespace}/input/image"], check=True, timeout=60)
        assert_published(probe, expected)


def test_a_backbone_is_served_and_follows_the_live_intrinsics(live, crop_model_path, crop_model):
    from sensor_msgs.msg import CameraInfo, Image

    stamps, _, estimate, pictures, _ = scene(9, 8)
    expected = ep.Predictor(crop_model).run(ep.Frames(stamps, estimate, images=pictures))
    with live.live_node(crop_model_path) as probe:
        kinds = {"camera_info": CameraInfo, "image": Image, "pose": live.PoseStamped}
        lens, camera, estimator = (probe.publisher(k, f"input/{n}") for n, k in kinds.items())
        shifted = np.add(MATRIX, 20.0 * np.eye(9)[2]).tolist()
        lens.publish(CameraInfo(height=HEIGHT, width=WIDTH, k=shifted))
        probe.heartbeats(2)
        for stamp, pose, picture in zip(stamps, estimate, np.roll(pictures, 20, 2), strict=True):
            message, data = live.pose_message(stamp, pose), picture.tobytes()
            sizes = {"height": HEIGHT, "width": WIDTH, "step": 3 * WIDTH}
            camera.publish(Image(header=message.header, encoding="rgb8", data=data, **sizes))
            probe.send(estimator, message)
        assert_published(probe, expected)


def test_the_thesis_method_is_served(live, thesis_model_path, thesis_model):
    stamps, _, estimate = noisy_run(40, 20, bursts=False)
    with live.live_node(thesis_model_path) as probe:
        publisher = probe.publisher(live.PoseStamped, "input/pose")
        for message in calm_messages(live, 20):
            probe.send(publisher, message)
        assert_published(
            probe, ep.Predictor(thesis_model, device="cpu").run(ep.Frames(stamps, estimate))
        )


def test_a_bag_replays_with_a_clock_into_fields_of_a_stamped_message(
    live, tracker_model_path, tracker_model, tmp_path
):
    from rosgraph_msgs.msg import Clock

    sim, clock = simulate(45, 1), []
    expected = ep.Predictor(tracker_model, device="cpu").run(
        ep.Frames(sim.stamps_ns, sim.estimates, sim.features)
    )
    messages = [
        ("/fields/odom", t, bags.odometry(t, pose, np.r_[0, row, np.zeros(32)]))
        for t, pose, row in zip(sim.stamps_ns, sim.estimates, sim.features, strict=True)
    ]
    bag = bags.write_bag(tmp_path / "bag", messages)
    remaps = ["-r", "input/pose:=/fields/odom", "-r", "input/features:=/fields/odom"]
    fields = ",".join(f"pose.covariance.{k}" for k in (1, 2, 3))
    with live.live_node(
        tracker_model_path, *remaps, feature_fields=fields, use_sim_time=True
    ) as probe:
        listener = probe.node.create_subscription(Clock, "/clock", clock.append, 1000)
        # The replay starts once the node listens, so hold the node until the probe does too.
        probe.process.send_signal(signal.SIGSTOP)
        command = [sys.executable, "-m", "evidential_pose", "replay", bag, "--clock", "--wait=60"]
        with subprocess.Popen(command) as replay:
            try:
                probe.wait(lambda heard=listener: probe.hears(heard))
            finally:
                probe.process.send_signal(signal.SIGCONT)
            assert replay.wait(90) == 0
        assert_published(probe, expected)
        probe.wait(lambda: len(clock) > 90)
        assert clock[0].clock.sec == sim.stamps_ns[0] // 10**9

import csv
import logging

import bags
import numpy as np
import pytest
from support import PERIOD_NS, QUICK, kind_of, run_cli, trajectory, wrist_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import RecordingError, TrainingError
from evidential_pose.geometry import poses
from evidential_pose.learning.dataset import build_dataset
from evidential_pose.learning.fit_track import fit_tracking
from evidential_pose.recordings import read_recording

STAMPS, TRUTH, ESTIMATE, _, CAMERAS = wrist_run(0, 150)
MOUNT = trajectory(5, 1)[0]


def bag_with(path, delay_ns=0, kept=slice(None)):
    """The camera on a topic, and on /tf behind a static mount. Poses are in `camera`."""
    flanges = poses.compose(CAMERAS, poses.inverse(MOUNT))
    messages = bags.pose_topics(STAMPS, pose=ESTIMATE, truth=TRUTH)
    messages += [("/tf_static", STAMPS[1], bags.tf(bags.transform(0, MOUNT, "flange", "camera")))]
    for stamp, flange, camera in zip(STAMPS[kept], flanges[kept], CAMERAS[kept], strict=True):
        link, own = (
            bags.transform(stamp, flange, "base", "flange"),
            bags.pose_stamped(stamp, camera),
        )
        own.header.frame_id = "base"
        messages += [
            ("/tf", stamp + delay_ns, bags.tf(link)),
            ("/camera_pose", stamp + delay_ns, own),
        ]
    return bags.write_bag(path, sorted(messages, key=lambda message: message[1]))


def read(path, camera):
    return read_recording(path, ep.Sources(pose="/pose", camera=camera)).frames


@pytest.mark.parametrize("source", ["/camera_pose", "/tf:base:camera", "/tf:base:flange"])
def test_every_source_gives_the_pose_of_the_estimates_own_frame(tmp_path, source):
    frames = read(bag_with(tmp_path / "bag", delay_ns=3 * PERIOD_NS), source)
    assert np.abs(poses.error(frames.cameras, CAMERAS)).max() < 1e-9
    assert set(frames.fixed_frame_ids) == {"base"}


@pytest.mark.parametrize("has_mount", [True, False])
def test_odometry_of_the_cameras_carrier_goes_through_tf_or_is_invalid(tmp_path, has_mount):
    bodies = poses.compose(CAMERAS, poses.inverse(MOUNT))
    messages = [("/tf_static", 1, bags.tf(bags.transform(0, MOUNT, "base", "camera")))] * has_mount
    for stamp, body, pose in zip(STAMPS[:20], bodies, ESTIMATE, strict=False):
        (odometry := bags.odometry(stamp, body)).header.frame_id = "odom"
        messages += [("/odom", stamp, odometry), ("/pose", stamp, bags.pose_stamped(stamp, pose))]
    frames = read(bags.write_bag(tmp_path / "bag", messages), "/odom")
    if has_mount:
        assert np.abs(poses.error(frames.cameras, CAMERAS[:20])).max() < 1e-9
    else:
        assert all("pose of 'base', but the poses are in 'camera'" in f for f in frames.faults)


def test_a_slower_camera_is_interpolated_but_never_across_a_gap(tmp_path):
    kept = np.r_[2:60:2, 80:150:2]
    frames = read(bag_with(tmp_path / "bag", kept=kept), "/tf:base:camera")
    known = np.isfinite(frames.cameras[:, 0])
    assert np.flatnonzero(~known).tolist() == [0, 1, *range(59, 80), 149]
    assert np.abs(poses.error(frames.cameras, CAMERAS))[known].max() < 1e-3
    assert [kind_of(fault) for fault in frames.faults] == ["" if k else "camera" for k in known]


def test_a_camera_that_comes_too_late_is_a_reason_and_training_names_it(tmp_path):
    bag = bag_with(tmp_path / "bag", delay_ns=10 * PERIOD_NS)
    assert read(bag, "/camera_pose").faults[50].endswith("the newest is 0.25 s older")
    with pytest.raises(TrainingError, match="most are refused, as in `camera: no pose"):
        ep.train(bag, sources=ep.Sources(pose="/pose", camera="/camera_pose"))


def test_a_missing_link_is_named(tmp_path):
    with pytest.raises(RecordingError, match="no frame 'map' among base, camera, flange"):
        read(bag_with(tmp_path / "bag"), "/tf:map:camera")


def test_inspect_suggests_the_camera(tmp_path):
    command = ep.inspect(bag_with(tmp_path / "bag"))["train"]
    assert command.endswith("--pose /pose --camera /tf:base:camera --reference /truth")


def test_the_file_is_used_unless_left_out_and_the_model_remembers_it(wrist_model, tmp_path):
    folder = write_folder(tmp_path / "run", *wrist_run(0, 150))
    np.testing.assert_allclose(read_recording(folder).frames.cameras, CAMERAS, atol=1e-12)
    assert read_recording(folder, ep.Sources(camera="none")).frames.cameras is None
    (folder / "camera.tum").unlink()
    with pytest.raises(RecordingError, match=r"lacks the model's camera.*--camera"):
        ep.predict(wrist_model, folder)


def test_an_inverted_camera_is_named_and_not_followed(tmp_path, caplog):
    def follows(name, cameras):
        folder = write_folder(tmp_path / name, STAMPS, TRUTH, ESTIMATE, cameras=cameras)
        dataset = build_dataset([read_recording(folder)], QUICK)
        return fit_tracking(dataset.runs, dataset.description).follows_camera

    with caplog.at_level(logging.WARNING):
        assert follows("right", CAMERAS)
        assert "inverse" not in caplog.text
        assert not follows("inverted", poses.inverse(CAMERAS))
        assert "not the inverse" in caplog.text


def test_predict_writes_either_stream_and_a_bag_has_both(
    capsys, wrist_model_path, wrist_model, pose_model_path, tmp_path
):
    bag, table = bag_with(tmp_path / "bag"), tmp_path / "out.csv"
    words = [bag, "--pose", "/pose", "--stream", "fixed", "--output"]
    camera = ["--camera", "/tf:base:camera"]
    for output in (table, tmp_path / "out.mcap"):
        assert run_cli(capsys, "predict", wrist_model_path, *words, output, *camera)[0] == 0
    seen = ep.predict(wrist_model, write_folder(tmp_path / "run", *wrist_run(0, 150))).poses
    with table.open() as file:
        rows = [[float(row[name]) for name in "xyz"] for row in csv.DictReader(file)]
    np.testing.assert_allclose(rows, poses.compose(CAMERAS, seen)[:, :3], atol=1e-7)
    for topic, expected, frame_id in (
        ("pose", seen[:, :3], "camera"),
        ("pose_fixed", rows, "base"),
    ):
        written = read_recording(
            tmp_path / "out.mcap", ep.Sources(pose=f"/evidential_pose/{topic}")
        )
        np.testing.assert_allclose(written.frames.poses[:, :3], expected, atol=1e-7)
        assert written.frame_id == frame_id
    code, _, error = run_cli(capsys, "predict", pose_model_path, *words, table)
    assert (code, "trained with --camera" in error) == (1, True)

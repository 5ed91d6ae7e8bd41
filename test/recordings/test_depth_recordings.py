import csv
import json
import shlex

import bags
import numpy as np
import pytest
from depth_scenes import (
    MATRIX,
    TIGHT,
    TRUTH,
    depth_message,
    depth_of,
    estimated,
    frames_of,
    metres_off,
    write_depth_folder,
    write_mesh,
)
from support import run_cli

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.messages.depth import KEPT, DepthJoin, Shot, info_topic
from evidential_pose.recordings.inspection import inspect

DEPTH, GIVEN, MODEL = depth_of(TRUTH), estimated(8), ep.load_model("untrained")
STAMPS = (10**9 + 10**8 * np.arange(8)).tolist()
INFO = ("/cam/depth/camera_info", 10**9, bags.camera_info(320, 240, MATRIX.ravel()))
POSES = [
    ("/pose", stamp + 4 * 10**8, bags.pose_stamped(stamp, pose))
    for stamp, pose in zip(STAMPS, GIVEN, strict=True)
]
"""They come 0.4 s after their images."""


@pytest.fixture
def mesh(tmp_path):
    return write_mesh(tmp_path / "box.ply")


def bag_of(folder, *messages):
    return bags.write_bag(folder / "bag", sorted([*POSES, *messages], key=lambda one: one[1]))


def shots(depth=DEPTH, topic="/cam/depth/image", late=0, **fields):
    return [(topic, stamp + late, depth_message(stamp, depth, **fields)) for stamp in STAMPS]


def test_a_folder_and_a_bag_give_what_frames_give(tmp_path, mesh):
    predictor = ep.Predictor(MODEL, TIGHT, mesh=mesh)
    expected = [predictor.update(frame).pose for frame in frames_of(GIVEN, DEPTH)]
    between = [
        (topic, at + 5 * 10**7, depth_message(at + 5 * 10**7, 0 * DEPTH))
        for topic, at, _ in shots()
    ]
    bag = bag_of(tmp_path, INFO, *shots(DEPTH * np.float32(0.001), encoding="32FC1"), *between)
    for recording in (bag, write_depth_folder(tmp_path / "run", GIVEN, [DEPTH])):
        found = ep.predict(MODEL, recording, TIGHT, mesh=mesh)
        assert found.is_confirmed.all() and found.actions[-1] == "go"
        np.testing.assert_allclose(found.poses, expected, atol=1e-9)
        assert not ep.predict(MODEL, recording).is_confirmed.any()


@pytest.mark.parametrize(("late", "is_used"), [(45 * 10**7, True), (8 * 10**8, False)])
def test_a_pose_waits_briefly_for_its_depth(tmp_path, mesh, caplog, late, is_used):
    found = ep.predict(MODEL, bag_of(tmp_path, INFO, *shots(late=late)), mesh=mesh)
    assert found.answered.all() and (found.is_confirmed[1:] == is_used).all()
    assert ("none came in time" in caplog.text) != is_used


@pytest.mark.parametrize("has_link", [True, False])
def test_depth_in_another_frame_goes_through_tf(tmp_path, mesh, has_link):
    beside = poses.moved(poses.IDENTITY, [0.06, 0, 0, 0, -0.1, 0.2])
    depth = depth_of(poses.compose(poses.inverse(beside), TRUTH))
    link = ("/tf_static", 10**9, bags.tf(bags.transform(0, beside, "camera", "ir")))
    bag = bag_of(tmp_path, INFO, *shots(depth, frame="ir"), *[link] * has_link)
    found = ep.predict(MODEL, bag, TIGHT, mesh=mesh)
    if has_link:
        assert metres_off(found.poses).max() < 0.003
    else:
        assert found.takeover.all() and "the depth is in 'ir'" in found.reasons[-1]


def test_what_is_wrong_with_the_depth_is_named(tmp_path, mesh):
    folder = write_depth_folder(
        tmp_path / "run", GIVEN, [DEPTH, DEPTH[:180], DEPTH, DEPTH[::2, ::2]]
    )
    (folder / "2.png").unlink()
    found = ep.predict(MODEL, folder, mesh=mesh)
    assert "320x180" in found.reasons[1] and "2.png" in found.reasons[2]
    assert found.is_confirmed[3], "decimated images keep their camera_info"
    with pytest.raises(RecordingError, match="--mesh"):
        ep.predict(MODEL, folder, sources=ep.Sources(depth="depth.txt"))
    (folder / "camera_info.yaml").unlink()
    with pytest.raises(RecordingError, match="camera_info"):
        ep.predict(MODEL, folder, mesh=mesh)
    with pytest.raises(RecordingError, match=r"choose one of .* with --depth"):
        ep.predict(MODEL, bag_of(tmp_path, *shots(), *shots(topic="/other/depth")), mesh=mesh)


def test_inspect_suggests_a_command_that_runs(tmp_path, mesh, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    info = ("/cam/aligned_depth/camera_info", *INFO[1:])
    bag = bag_of(tmp_path, info, *shots(0 * DEPTH), *shots(topic="/cam/aligned_depth/image"))
    assert (
        run_cli(capsys, *shlex.split(inspect(bag)["depth"].replace("MESH", mesh.name))[1:])[0] == 0
    )
    rows = list(csv.DictReader((tmp_path / "estimates.csv").read_text().splitlines()))
    assert rows[-1]["confirmed"] == "1" and float(rows[-1]["supported"]) > 0.8


def test_the_report_counts_what_is_confirmed_and_contradicted(tmp_path, mesh, capsys):
    truth, depths = np.tile(TRUTH, (8, 1)), [DEPTH, DEPTH, DEPTH, depth_of()]
    folder = write_depth_folder(tmp_path / "run", GIVEN, depths, truth)
    page, data = tmp_path / "report.html", tmp_path / "report.json"
    words = "evaluate", "untrained", folder, "--mesh", mesh, "--report", page, "--json", data
    assert run_cli(capsys, *words)[0] == 0
    assert "75.0% are confirmed and 25.0% contradicted" in page.read_text()
    assert json.loads(data.read_text())["depth"]["seen_through"] == pytest.approx(0.25, abs=0.02)


def test_the_history_is_bounded_and_camera_info_is_found_by_name():
    join = DepthJoin()
    join.shots.extend(Shot(stamp, "", list) for stamp in range(3 * KEPT))
    assert len(join.shots) == KEPT
    for topic in ("/a/depth/image_raw", "/a/depth/image_raw/compressedDepth"):
        assert info_topic(topic) == "/a/depth/camera_info"

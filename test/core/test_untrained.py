import csv

import bags
import numpy as np
import pytest
from support import (
    PERIOD_NS,
    START_NS,
    coverage,
    errors_in,
    frames_of,
    kind_of,
    run_cli,
    white_run,
    wrist_run,
    write_folder,
)

import evidential_pose as ep
from evidential_pose.geometry import poses

MODEL, ROWS = ep.load_model("untrained"), np.arange(400)[:, None]
WIDE = ep.Tolerance(half_widths=[0.1] * 3 + [0.3] * 3)
STAMPS, TRUTH, ESTIMATE = white_run(60)


def run(frames, **settings):
    return ep.Predictor(MODEL, ep.TakeoverSettings(tolerance=WIDE, **settings)).run(frames)


def test_any_stream_is_served_at_once_and_its_first_pose_is_unchanged():
    result = run(frames_of(ESTIMATE))
    np.testing.assert_allclose(result.poses[0], ESTIMATE[0], atol=1e-9)
    assert not result.takeover[40:].any()
    assert coverage(TRUTH, result) > 0.95
    assert errors_in(WIDE, TRUTH, result.poses).max() < 0.25


def test_the_covariance_holds_the_stated_allowance_and_the_streams_own_noise():
    ranges = np.linalg.norm(ESTIMATE[:, :3], axis=1)
    result = run(frames_of(ESTIMATE), bias_allowance=(0.001, 0.04, 0.02))
    values = np.linalg.eigvalsh(result.epistemic[:, :3, :3])
    np.testing.assert_allclose(np.sqrt(values[:, 2]), 0.04 * ranges, rtol=1e-3)
    np.testing.assert_allclose(np.sqrt(result.epistemic[:, 4, 4]), 0.02, rtol=1e-3)
    loud = run(frames_of(poses.moved(TRUTH, 10 * poses.error(ESTIMATE, TRUTH))))
    assert np.median(loud.aleatoric[:, 0, 0] / result.aleatoric[:, 0, 0]) > 5


def test_it_has_the_guards():
    estimate = poses.moved(ESTIMATE, (ROWS >= 200) * 0.12 * np.eye(6)[0])
    estimate[300:] = estimate[300]
    reasons = run(frames_of(estimate)).reasons
    assert [kind_of(reasons[row]) for row in (199, 200, 299, 320)] == ["", "jump", "", "frozen"]


def test_it_learns_the_rate_of_a_slow_stream():
    result = run(ep.Frames(START_NS + 16 * PERIOD_NS * np.arange(400), ESTIMATE), latch=True)
    assert not result.takeover[40:].any()


def test_it_uses_the_cameras_motion_where_there_is_one():
    _, truth, estimate, _, cameras = wrist_run(61)
    predictor = ep.Predictor(MODEL)
    errors = [
        np.abs(poses.error(truth, predictor.run(frames_of(estimate, None, c)).poses)[:, 3:]).mean()
        for c in (cameras, None, cameras)
    ]
    assert errors[0] == errors[2] < 0.6 * errors[1]


@pytest.mark.parametrize(("variance", "added"), [(0.0, 0), (1e-2, 1e-2), (-1.0, 0)])
def test_it_adds_the_messages_own_covariance(tmp_path, variance, added):
    reported = np.diag([variance, 1e-6, 1e6, 0, 0, 0])
    messages = [
        ("/pose", t, bags.pose_with_covariance(t, pose, reported))
        for t, pose in zip(STAMPS, ESTIMATE, strict=True)
    ]
    found = ep.predict(MODEL, bags.write_bag(tmp_path / "bag", messages)).covariance
    extra = (found - run(frames_of(ESTIMATE)).covariance)[100].diagonal()
    np.testing.assert_allclose(extra, [added, 0, 0, 0, 0, 0], atol=2e-5)


def test_the_commands_take_it_and_say_that_nothing_has_verified_it(capsys, tmp_path):
    folder, table = write_folder(tmp_path / "run", *wrist_run(62, 200)), tmp_path / "out.csv"
    words = ["--stream", "fixed", "--bias-allowance", 0, 0.5, 0, "--output", table]
    assert run_cli(capsys, "predict", "untrained", folder, *words)[0] == 0
    with table.open() as file:
        assert {row["takeover"] for row in csv.DictReader(file)} == {"1"}
    code, said, _ = run_cli(
        capsys, "evaluate", "untrained", folder, "--report", tmp_path / "r.html"
    )
    assert (code, "nothing has verified" in said) == (0, True)
    assert "nothing has verified" in (tmp_path / "r.html").read_text()

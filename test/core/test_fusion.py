"""The measurement for filters that take each message as independent."""

import csv
import importlib.util

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support import PRECISE, ROOT, frames_of, run_cli, white_run, wrist_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import sums_of
from evidential_pose.simulation.ground import CORRELATION


def inside(truth, estimates, count):
    """Whether each weighted mean of so many messages holds the truth."""
    rows = np.flatnonzero(estimates.answered)
    rows = rows[: len(rows) // count * count].reshape(-1, count)
    information = np.linalg.inv(estimates.covariance[rows])
    pull = (information @ poses.error(truth[rows], estimates.poses[rows])[..., None]).sum(1)
    return (pull * np.linalg.solve(information.sum(1), pull)).sum((1, 2)) <= 12.5916


@pytest.mark.parametrize("count", [1, 2, 7, 16, 40, 41])
def test_sums_keep_small_rows_after_a_huge_one(count):
    values = np.r_[1e30, np.random.default_rng(0).random(39)]
    expected = [values[start : start + count].sum() for start in range(41 - count)]
    np.testing.assert_allclose(sums_of(values, count), expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["wrist_model", "untrained", "format1_model"])
def test_a_filter_stays_consistent_on_the_fusion_stream(request, name):
    model = ep.load_model(name) if name == "untrained" else request.getfixturevalue(name)
    found = {"pose": [], "fusion": []}
    for seed in range(80, 84):
        _, truth, estimate, *rest = (white_run if name == "format1_model" else wrist_run)(seed, 900)
        for stream, rows in found.items():
            result = ep.Predictor(model).run(frames_of(estimate, *rest), stream)
            assert result.answered.mean() > 0.9
            rows += list(inside(truth, result, 60))
    assert np.mean(found["fusion"]) >= 0.9
    assert np.mean(found["pose"]) < 0.6 or name == "untrained"  # Its bias allowance is ample here.


def test_the_gain_follows_the_errors_correlation(localiser_model):
    lags = np.abs(np.subtract.outer(np.arange(16), np.arange(16)))
    expected = (CORRELATION**lags).sum() / 16
    assert localiser_model.manifest.fusion_gains[4] == pytest.approx(expected, rel=0.35)


def test_it_is_the_input_less_its_bias_and_the_horizon_sizes_it(wrist_model):
    _, _, estimate, *rest = wrist_run(85, 200)
    short, long = (
        ep.Predictor(wrist_model, ep.TakeoverSettings(fusion_horizon=horizon)).run(
            frames_of(estimate, *rest), "fusion"
        )
        for horizon in (2, 600)
    )
    rows = long.answered
    assert np.ptp(poses.error(long.poses, estimate)[rows, :3], axis=0).max() < 5e-4
    assert (
        long.covariance[rows].diagonal(0, 1, 2) > 5 * short.covariance[rows].diagonal(0, 1, 2)
    ).all()
    np.testing.assert_array_equal(long.covariance, long.aleatoric + long.epistemic)


def test_a_spike_a_repeat_and_old_input_are_left_out_whatever_the_tolerance(precise_model):
    _, _, estimate = white_run(86, 120)
    estimate[50, 0] += 30 * PRECISE[0]
    estimate[80] = estimate[79]
    frames, wide = frames_of(estimate), ep.TakeoverSettings(tolerance={"half_widths": [9] * 6})
    predictor = ep.Predictor(precise_model, wide)
    live = [
        predictor.update(f, stream="fusion", waited=9 * (k == 100)) for k, f in enumerate(frames)
    ]
    left_out = {row for row, one in enumerate(live) if one.pose is None}
    assert {50, 80, 100} <= left_out and len(left_out) < 12
    bulk = predictor.run(frames, "fusion")
    np.testing.assert_allclose(bulk.covariance[99], live[99].covariance, rtol=1e-3, atol=1e-12)


def test_the_commands_write_and_score_it(capsys, wrist_model_path, wrist_model, tmp_path):
    folder = write_folder(tmp_path / "run", *wrist_run(87, 1500))
    for name in ("o.csv", "o.mcap"):
        options = ["--stream", "fusion", "--fusion-horizon", 8, "--output", tmp_path / name]
        assert run_cli(capsys, "predict", wrist_model_path, folder, *options)[0] == 0
    expected = ep.predict(
        wrist_model, folder, ep.TakeoverSettings(fusion_horizon=8), stream="fusion"
    )
    with (tmp_path / "o.csv").open() as file:
        written = [float(row["cov_0"] or "nan") for row in csv.DictReader(file)]
    np.testing.assert_array_equal(written, expected.covariance[:, 0, 0])
    with AnyReader([tmp_path / "o.mcap"]) as reader:
        topic = reader.topics["/evidential_pose/pose_fusion"]
        assert topic.msgcount == expected.answered.sum()
    fused = ep.evaluate(wrist_model, folder).figures["fused"]
    assert fused["fusion"]["coverage"]["60"] > 0.85 > 0.6 > fused["pose"]["coverage"]["60"]


def test_odometry_has_no_pose_to_fuse(odometry_model, drive):
    with pytest.raises(SettingsError, match="fuse the twist"):
        ep.Predictor(odometry_model).run(drive.odometry, "fusion")


def test_the_example_filter_is_consistent(odometry_model, localiser_model):
    spec = importlib.util.spec_from_file_location("ekf", ROOT / "examples/ground_robot_ekf.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    found = example.compare(odometry_model, localiser_model, range(100, 108))
    (error, nees), (their_error, their_nees) = found["~/pose_fusion"], found["the localiser's own"]
    assert nees == pytest.approx(3, rel=0.3)
    assert their_nees > 6
    assert error < 1.05 * their_error

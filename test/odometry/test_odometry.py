"""Drifting odometry: the covariance of its motion, and its faults."""

import csv
from dataclasses import replace

import bags
import numpy as np
import pytest
from support import QUICK, kind_of, rotation_of, run_cli, trajectory, write_folder

import evidential_pose as ep
from evidential_pose.errors import RecordingError, TrainingError
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.alignment.reference import align_reference

PLANE = [0, 1, 5]
WORLD = poses.moved(poses.IDENTITY, [400, -90, 0, 0, 0, 2])


def steps_of(path):
    """By SciPy, as an oracle."""
    turns = rotation_of(path)
    back = turns[:-1].inv()
    return np.c_[back.apply(np.diff(path[:, :3], axis=0)), (back * turns[1:]).as_rotvec()]


def run(model, drive, path=None, rows=slice(None)):
    frames = replace(drive.odometry, poses=drive.odometry.poses if path is None else path)
    return ep.Predictor(model).run(frames.select(rows))


def distances(truth, result, count):
    seconds = np.diff(result.stamps_ns)[:, None] / 1e9
    errors = (steps_of(truth) - result.twists[1:] * seconds)[:, PLANE]
    covariances = (result.twist_covariance[1:] * seconds[..., None] ** 2)[:, PLANE][..., PLANE]
    e, c = (
        v[: len(v) // count * count].reshape(-1, count, *v.shape[1:]).sum(1)
        for v in (errors, covariances)
    )
    return np.einsum("ni,nij,nj->n", e, np.linalg.inv(c), e)


def moving_row(drive):
    """A frame amid a fast stretch of smooth floor."""
    steps = steps_of(drive.truth)
    speeds = np.convolve(steps[:, 0] - 10 * np.abs(steps[:, 1]), np.ones(100), "same")
    return 200 + int(speeds[200:-200].argmax())


@pytest.mark.parametrize(("stride", "count"), [(1, 1), (1, 10), (1, 30), (3, 3)])
def test_the_summed_twist_holds_the_motion(odometry_model, drive, stride, count):
    result = run(odometry_model, drive, rows=slice(None, None, stride))
    assert result.answered[1:].all()
    found = distances(drive.truth[::stride], result, count)
    assert (found < 7.815).mean() > 0.88 and found.mean() > 1


def test_it_holds_when_fed_five_times_as_fast(odometry_model, drive):
    def faster(path):
        shares = np.tile(np.arange(5) / 5, len(path) - 1)[:, None]
        before, after = path[:-1].repeat(5, 0), path[1:].repeat(5, 0)
        return poses.moved(before, shares * poses.error(after, before))

    path = faster(drive.odometry.poses[:1500])
    stamps = drive.odometry.stamps_ns[0] + 20_000_000 * np.arange(len(path))
    result = ep.Predictor(odometry_model).run(ep.Frames(stamps, path))
    sent = np.flatnonzero(np.isfinite(result.twists[:, 0]))
    assert len(sent) > 1400
    rows = np.r_[0, sent]
    seconds = np.diff(stamps[rows])[:, None] / 1e9
    errors = steps_of(faster(drive.truth[:1500])[rows]) - result.twists[sent] * seconds
    variances = result.twist_covariance[sent].diagonal(0, 1, 2) * seconds**2
    second = (stamps[sent] - stamps[0]) // 10**9
    sums = [[np.bincount(second, v[:, axis]) for axis in PLANE] for v in (errors, variances)]
    assert ((np.square(sums[0]) / sums[1]).sum(0)[1:] < 7.815).mean() > 0.88


def test_the_wheels_scale_is_corrected_and_stops_are_no_fault(odometry_model, drive):
    result = run(odometry_model, drive)
    way = steps_of(drive.truth)[:, 0].sum()
    assert np.nansum(result.twists[:, 0]) / 10 == pytest.approx(way, rel=0.005)
    assert (np.diff(drive.odometry.poses, axis=0) == 0).all(1).sum() > 100
    assert result.takeover.mean() < 0.02


def test_it_needs_no_world_and_makes_no_claim_on_the_pose(odometry_model, drive):
    here, there = (
        run(odometry_model, drive),
        run(odometry_model, drive, poses.compose(WORLD, drive.odometry.poses)),
    )
    np.testing.assert_allclose(there.twists, here.twists, atol=1e-5)
    np.testing.assert_allclose(here.poses[1:], drive.odometry.poses[1:], atol=1e-12)
    assert (here.covariance[1:].diagonal(0, 1, 2) >= 1e6).all()
    predictor = ep.Predictor(odometry_model)
    live = [predictor.update(frame) for frame in drive.odometry.select(slice(300))]
    assert (live[0].twist, kind_of(live[0].reason)) == (None, "starting")
    np.testing.assert_allclose(
        live[-1].twist_covariance, here.twist_covariance[299], rtol=1e-3, atol=1e-12
    )
    assert [one.risk for one in live] == pytest.approx(here.risk[:300], abs=1e-4)


def test_a_reset_gives_no_twist_and_the_motion_after_it_is_served(odometry_model, drive):
    path, row = drive.odometry.poses.copy(), moving_row(drive)
    path[row:] = poses.compose(poses.inverse(path[row]), path[row:])
    result = run(odometry_model, drive, path)
    assert result.takeover[row] and not result.takeover[row + 10]
    assert "jump" in map(kind_of, result.reasons[row : row + 2])
    assert np.nanmax(np.abs(result.twists)) < 1


@pytest.mark.parametrize("metres", [0.02, 0.04, 0.06, 0.3])
def test_a_small_leap_is_covered_or_left_out(odometry_model, drive, metres):
    path, row = drive.odometry.poses.copy(), moving_row(drive)
    path[row:, 1] += metres
    result = run(odometry_model, drive, path)
    assert not result.answered[row] or distances(drive.truth, result, 1)[row - 1] < 16
    assert result.takeover[row] or metres < 0.05


def test_frozen_input_is_flagged_while_it_lasts(odometry_model, drive):
    path, row = drive.odometry.poses.copy(), moving_row(drive)
    path[row : row + 40] = path[row - 1]
    result = run(odometry_model, drive, path)
    assert set(map(kind_of, result.reasons[row : row + 40])) == {"frozen"}
    assert not result.answered[row : row + 41].any()
    assert not result.takeover[row + 50]


def test_divergence_is_flagged(odometry_model, drive):
    path, row = drive.odometry.poses.copy(), moving_row(drive)
    path[row:, 0] += 0.5 * (np.arange(len(path) - row) / 10) ** 2
    result = run(odometry_model, drive, path, slice(row + 60))
    assert result.takeover[row + 20 :].all()  # Until then the robot might really go so fast.
    assert (kind_of(result.reasons[-1]), result.actions[-1]) == ("diverged", "call_person")


def test_the_commands_write_and_score_the_twist(capsys, odometry_model_path, drive, tmp_path):
    drive.save(bag := tmp_path / "drive.mcap")
    for name in ("o.csv", "o.mcap"):
        assert (
            run_cli(capsys, "predict", odometry_model_path, bag, "--output", tmp_path / name)[0]
            == 0
        )
    expected = run(model := ep.load_model(odometry_model_path), drive)
    with (tmp_path / "o.csv").open() as file:
        rows = [
            [float(r[n] or "nan") for n in ("vx", "wz", "twist_cov_35")]
            for r in csv.DictReader(file)
        ]
    np.testing.assert_array_equal(
        rows, np.c_[expected.twists[:, [0, 5]], expected.twist_covariance[:, 5, 5]]
    )
    evaluation = ep.evaluate(model, bag)
    second = evaluation.figures["horizons"][1]
    assert second["coverage"] == pytest.approx(
        (distances(drive.truth, expected, 10) < 7.815).mean(), abs=0.03
    )
    assert second["coverage"] == pytest.approx(evaluation.figures["coverage"], abs=1e-3)
    assert second["output_error"][0] < second["input_error"][0] / 2 and second["sharpness"] > 2
    evaluation.save_report(tmp_path / "report.html")
    assert "10 s" in (tmp_path / "report.html").read_text()


def test_it_can_be_calibrated_anew(odometry_model, drive, tmp_path):
    noise = np.random.default_rng(0).normal(0, [0.004, 0.004, 0, 0, 0, 0], drive.truth[:, :6].shape)
    truth = poses.moved(drive.truth, noise.cumsum(0))
    folder = write_folder(tmp_path / "run", drive.stamps_ns, truth, drive.odometry.poses)
    before, after = (
        (distances(truth, run(model, drive), 10) < 7.815).mean()
        for model in (odometry_model, ep.calibrate(odometry_model, folder))
    )
    assert before < 0.6 < 0.9 < after


def flight(seed, count=1500):
    """Stamps, truth, and odometry in six degrees of freedom whose own covariance is exact."""
    rng, truth = np.random.default_rng(seed), trajectory(seed, count)
    stds = np.repeat(rng.choice([1, 4], count // 50), 50)[:, None] * np.repeat([1e-4, 2e-4], 3)
    steps = poses.moved(poses.steps(truth), stds[1:] * rng.standard_normal((count - 1, 6)))
    path = [poses.IDENTITY]
    for step in steps:
        path.append(poses.compose(path[-1], step))
    return 10**11 + 50_000_000 * np.arange(count), truth, np.array(path), stds / 0.05


def flight_bag(path, seed, claimed=1.0):
    stamps, truth, estimate, stds = flight(seed)
    twists = np.r_[np.zeros((1, 6)), steps_of(estimate) / 0.05]
    messages = [
        (
            "/odom",
            t,
            bags.odometry(t, pose, twist=twist, twist_covariance=np.diag((claimed * s) ** 2)),
        )
        for t, pose, twist, s in zip(stamps, estimate, twists, stds, strict=True)
    ]
    return bags.write_bag(path, messages + bags.pose_topics(stamps, reference=truth))


@pytest.mark.parametrize(("claimed", "coverage"), [(1, 0.95), (0.5, 0.21)])
def test_an_estimators_own_twist_covariance_is_scored(tmp_path, claimed, coverage):
    figures = ep.evaluate_topic(
        "/odom", flight_bag(tmp_path / "bag", 0, claimed), relative=True
    ).figures
    assert figures["horizons"][0]["coverage"] == pytest.approx(coverage, abs=0.05)


def test_the_twists_own_covariance_is_an_input_and_the_twist_is_in_the_child_frame(tmp_path):
    *runs, new = (flight_bag(tmp_path / f"bag{seed}", seed, 0.1) for seed in range(4))
    model = ep.train(runs, QUICK.updated({"relative": True}), progress=False)
    assert "stated" in model.manifest.graph_inputs
    own = ep.evaluate(model, new).figures["own"]
    assert (own["factor"], own["sharpness"]) == pytest.approx((100, 1), rel=0.3)
    assert set(ep.predict(model, new).twist_frame_ids) == {"base"}


def test_a_turned_sensor_other_units_and_a_camera_are_named(tmp_path):
    stamps, truth, estimate, _ = flight(0)
    mount, settings = (
        poses.moved(poses.IDENTITY, [0.2, 0, 0, 0, 0, 1.57]),
        QUICK.updated({"relative": True}),
    )
    turned = write_folder(tmp_path / "turned", stamps, poses.compose(truth, mount), estimate)
    with pytest.raises(TrainingError, match=r"body offset of 0\.[12].* and (89|90).*--align body"):
        ep.train(turned, settings)
    aligned = align_reference(
        read_recording(turned), ep.LineupSettings(align=["body"]), relative=True
    )
    np.testing.assert_allclose(steps_of(aligned.truth), steps_of(truth), atol=3e-4)
    with pytest.raises(RecordingError, match="millimetres"):
        ep.train(
            write_folder(tmp_path / "mm", stamps, truth * ([1e3] * 3 + [1] * 4), estimate), settings
        )
    with pytest.raises(TrainingError, match="--camera none"):
        ep.train(write_folder(tmp_path / "cam", stamps, truth, estimate, cameras=truth), settings)

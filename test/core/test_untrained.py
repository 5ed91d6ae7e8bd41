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


def test_it_has_the_monitor():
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
    reported = np.diag([variance, 1e-6, 0, 0, 0, 0])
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


def with_covariance(covariance, estimate=ESTIMATE):
    return ep.Frames(STAMPS, estimate, covariances=np.tile(covariance.ravel(), (400, 1)))


def test_axes_that_a_message_calls_unknown_are_unknown():
    frames = with_covariance(np.diag([1e-6] * 3 + [1e6] * 3))
    result = run(frames)
    assert result.takeover.all() and result.epistemic[:, 3:, 3:].diagonal(0, 1, 2).min() > 9e5
    free = ep.TakeoverSettings(tolerance={"half_widths": [0.1] * 3 + [np.inf] * 3})
    assert not ep.Predictor(MODEL, free).run(frames).takeover[40:].any()


def test_an_identity_covariance_is_not_supplied():
    found, plain = run(with_covariance(np.eye(6))), run(frames_of(ESTIMATE))
    np.testing.assert_array_equal(found.covariance, plain.covariance)


@pytest.mark.parametrize("rotation", [[0, np.pi / 2, 0], [np.pi, 0, 0], [-np.pi / 2, 0, 0]])
def test_no_axis_is_taken_to_look_ahead(rotation):
    far = poses.moved(ESTIMATE, 3 * np.eye(6)[2])
    turned = poses.compose(poses.moved(poses.IDENTITY, [0, 0, 0, *rotation]), far)
    plain, found = (run(frames_of(values)) for values in (far, turned))
    sizes = [np.trace(r.covariance[50:, :3, :3], axis1=1, axis2=2) for r in (plain, found)]
    np.testing.assert_allclose(*sizes, rtol=0.02)


def test_a_bad_first_pose_decides_nothing():
    spoiled = np.r_[[[3.0, 0, -0.2, 0, 0, 0, 1]], ESTIMATE[1:]]
    found, plain = run(frames_of(spoiled)), run(frames_of(ESTIMATE))
    assert not found.takeover[100:].any()
    np.testing.assert_allclose(found.epistemic[100:], plain.epistemic[100:], atol=1e-5)


def test_spikes_do_not_switch_the_test_for_a_jump_off():
    steps = 0.12 * np.isin(ROWS, (150, 170, 190)) + 0.15 * (ROWS >= 200)
    assert (
        kind_of(run(frames_of(poses.moved(ESTIMATE, steps * np.eye(6)[0]))).reasons[200]) == "jump"
    )


def test_an_estimator_that_only_extrapolates_never_becomes_normal():
    coasting = poses.moved(ESTIMATE[99], 1e-4 * np.arange(1, 3000)[:, None] * np.ones(6))
    reasons = run(frames_of(np.r_[ESTIMATE[:100], coasting])).reasons
    assert {kind_of(reason) for reason in reasons[110:]} == {"frozen"}


def test_a_slow_estimator_that_is_sent_again_calls_no_one():
    result = run(frames_of(ESTIMATE[::12].repeat(12, 0)))
    assert "call_person" not in result.actions and "go" in result.actions


@pytest.mark.parametrize(("braking", "is_parked"), [(20, True), (1, False)])
def test_a_robot_may_park_but_not_stop_dead(braking, is_parked):
    speeds = 0.03 * ((200 - ROWS) / braking).clip(0, 1)
    noise = poses.error(ESTIMATE, TRUTH) * (ROWS < 200)
    path = poses.moved(poses.IDENTITY, noise + (2 + speeds.cumsum(0)) * np.eye(6)[0])
    result = run(ep.Frames(STAMPS, path, frame_ids=["map"] * 400))
    assert set(result.actions[350:]) == {"go" if is_parked else "call_person"}


@pytest.mark.parametrize("frame_id", ["", "camera_optical_frame"])
def test_a_mirrored_pose_is_never_accepted_even_after_a_reset(frame_id):
    predictor = ep.Predictor(MODEL, ep.TakeoverSettings(tolerance=WIDE))
    mirrored = np.where(ROWS >= 100, ESTIMATE * [-1, -1, -1, 1, 1, 1, 1], ESTIMATE)
    for row, frame in enumerate(ep.Frames(STAMPS, mirrored, frame_ids=[frame_id] * 400)):
        if row == 200:
            predictor.reset()
        found = predictor.update(frame)
        assert row < 100 or "behind the camera" in found.reason


def test_millimetres_in_an_optical_frame_are_named():
    frame = ep.Frame(0, [20, 10, 800, 0, 0, 0, 1], frame_id="camera_optical_frame")
    assert "millimetres" in ep.Predictor(MODEL).update(frame).reason

"""A camera that has gone wrong since training."""

import numpy as np
import pytest
from support import QUICK, coverage, frames_of, kind_of, run_cli, wrist_run, write_folder

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids

STAMPS, TRUTH, ESTIMATE, _, CAMERAS = wrist_run(70, 900)
BUMP = poses.moved(poses.IDENTITY, [0, 0, 0, 0.035, 0, 0])
FAULTS = {
    "mount": (poses.compose(BUMP, ESTIMATE), CAMERAS),
    "inverted mount": (ESTIMATE, poses.compose(CAMERAS, [0.1, 0, 0.05, 1, 0, 0, 0])),
    "gross intrinsics": (ESTIMATE * [2, 2, 2, 1, 1, 1, 1], CAMERAS),
    "intrinsics": (ESTIMATE * [1, 1, 1.06, 1, 1, 1, 1], CAMERAS),
    "stamps": (ESTIMATE, np.r_[CAMERAS[:3], CAMERAS[:-3]]),
}


def run(model, estimate, cameras):
    return ep.Predictor(model, device="cpu").run(frames_of(estimate, None, cameras))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_flagged_then_named_and_covered(wrist_model, fault):
    result = run(wrist_model, *FAULTS[fault])
    named = np.array([kind_of(reason) == "miscalibrated" for reason in result.reasons])
    assert result.takeover[150:].all() and named[600:].all()
    assert np.mean([fault.split()[-1] in reason for reason in result.reasons[600:]]) > 0.9
    truth = poses.compose(CAMERAS, TRUTH)
    fixed = ep.Predictor(wrist_model).run(
        frames_of(FAULTS[fault][0], None, FAULTS[fault][1]), "fixed"
    )
    assert (
        ellipsoids(poses.error(truth, fixed.poses), fixed.covariance).distances[named] < 12.59
    ).mean() > 0.9


@pytest.mark.parametrize("motion", ["auto", "moving"])
def test_a_part_that_travels_is_served_only_if_that_is_declared(wrist_model, motion):
    steps = 0.1 * np.sin(np.arange(900) / 50)[:, None] * np.eye(6)[0]
    placed = poses.moved(poses.compose(CAMERAS, ESTIMATE), steps)
    frames = frames_of(poses.compose(poses.inverse(CAMERAS), placed), None, CAMERAS)
    result = ep.Predictor(wrist_model, ep.TakeoverSettings(motion=motion)).run(frames)
    if motion == "moving":
        assert result.takeover.mean() < 0.05
    else:
        assert all("`motion" in reason for reason in result.reasons[100:])


def test_short_picks_of_different_parts_raise_no_alarm(wrist_model):
    predictor, calls = ep.Predictor(wrist_model), 0
    for pick in range(200):
        predictor.reset()
        stamps, _, estimate, _, cameras = wrist_run(100 + pick, 20)
        frames = ep.Frames(stamps + pick * 2 * 10**9, estimate, cameras=cameras)
        estimates = [predictor.update(frame) for frame in frames]
        assert not {"miscalibrated", "wandering"} & {kind_of(one.reason) for one in estimates}
        calls += any(one.action == "call_person" for one in estimates)
    assert calls <= 2  # The limit on novelty is a quantile.


def test_the_fault_outlasts_a_reset_and_a_refused_acknowledge(wrist_model):
    predictor, frames = ep.Predictor(wrist_model), frames_of(FAULTS["mount"][0], None, CAMERAS)
    predictor.run(frames.select(slice(800)))
    predictor.reset()
    assert not predictor.acknowledge()
    assert all(predictor.update(frame).takeover for frame in frames.select(slice(800, 820)))
    assert predictor.acknowledge()
    assert not predictor.update(next(iter(frames.select(slice(820, None))))).takeover


def test_the_cameras_own_noise_is_covered_in_the_fixed_frame(tmp_path):
    def shaken(seed):
        stamps, truth, estimate, _, cameras = wrist_run(seed, 400)
        noise = np.random.default_rng(seed).normal(0, [0.002] * 3 + [0] * 3, (20, 6))
        noise = (
            noise.repeat(20, 0) * np.sin(np.arange(400) * np.pi / 20)[:, None] ** 2
        )  # It is slow.
        precise = poses.moved(truth, 0.1 * poses.error(estimate, truth))
        return stamps, truth, precise, None, poses.moved(cameras, noise)

    model = ep.train(
        [write_folder(tmp_path / str(k), *shaken(k)) for k in range(5)], QUICK, progress=False
    )
    _, truth, estimate, _, cameras = shaken(9)
    fixed = ep.Predictor(model).run(frames_of(estimate, None, cameras), "fixed")
    assert coverage(poses.compose(wrist_run(9, 400)[4], truth), fixed) > 0.9


@pytest.mark.parametrize(
    ("estimate", "words"), [(ESTIMATE, "no fault"), (FAULTS["mount"][0], "mount")]
)
def test_evaluate_checks_the_camera_without_a_reference(
    capsys, wrist_model_path, tmp_path, estimate, words
):
    folder = write_folder(tmp_path / "run", STAMPS, None, estimate, cameras=CAMERAS)
    outputs = ["--report", tmp_path / "r.html", "--json", tmp_path / "r.json"]
    code, said, _ = run_cli(capsys, "evaluate", wrist_model_path, folder, *outputs)
    assert (code, words in said, "Trustworthy" in said) == (0, True, False)
    assert all(words in path.read_text() for path in outputs[1::2])

"""A camera that has gone wrong since training."""

import numpy as np
import pytest
from support import coverage, frames_of, kind_of, run_cli, wrist_run, write_folder

import evidential_pose as ep
from evidential_pose.geometry import poses

STAMPS, TRUTH, ESTIMATE, _, CAMERAS = wrist_run(70, 900)
BUMP = poses.moved(poses.IDENTITY, [0, 0, 0, 0.035, 0, 0])
FAULTS = {
    "mount": (poses.compose(BUMP, ESTIMATE), CAMERAS),
    "intrinsics": (ESTIMATE * [1, 1, 1.06, 1, 1, 1, 1], CAMERAS),
    "stamps": (ESTIMATE, np.r_[CAMERAS[:3], CAMERAS[:-3]]),
}


def run(model, estimate, cameras):
    return ep.Predictor(model, device="cpu").run(frames_of(estimate, None, cameras))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_widens_the_covariance(wrist_model, fault):
    result = run(wrist_model, *FAULTS[fault])
    named = [r for r in result.reasons if kind_of(r) == "miscalibrated"]
    assert len(named) > (300 if fault == "stamps" else 750)  # A delay shows only as speeds change.
    assert np.mean([fault in reason for reason in named]) > 0.7
    assert result.actions[-1] == "call_person"
    assert fault == "stamps" or coverage(TRUTH, result) > 0.6


@pytest.mark.parametrize("speed", [0, 0.002])
def test_a_sound_camera_raises_no_alarm_even_if_the_part_travels(wrist_model, speed):
    steps = 0.1 * np.sin(np.arange(900) * speed / 0.1)[:, None] * np.eye(6)[0]
    placed = poses.moved(poses.compose(CAMERAS, ESTIMATE), steps)
    result = run(wrist_model, poses.compose(poses.inverse(CAMERAS), placed), CAMERAS)
    assert "miscalibrated" not in set(map(kind_of, result.reasons))


def test_the_fault_outlasts_a_reset_until_it_is_acknowledged(wrist_model):
    predictor, frames = ep.Predictor(wrist_model), frames_of(FAULTS["mount"][0], None, CAMERAS)
    predictor.run(frames.select(slice(800)))
    predictor.reset()
    assert all(predictor.update(frame).takeover for frame in frames.select(slice(800, 820)))
    predictor.acknowledge()
    assert not [predictor.update(frame) for frame in frames.select(slice(820, 830))][-1].takeover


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

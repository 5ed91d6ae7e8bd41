import numpy as np
import pytest
from support import QUICK, coverage, frames_of, keypoint_run, noisy_run, wrist_run, write_folder

import evidential_pose as ep
from evidential_pose.errors import TrainingError
from evidential_pose.geometry import poses
from evidential_pose.learning.crossfit.folds import assign_folds, split_into_blocks
from evidential_pose.simulation.box import scatter

BRIEF = ep.TrainingSettings(effort=0.1)
"""For tests of what does not hang on how well the network has learnt."""


def predict(model, estimate, features=None):
    return ep.Predictor(model, device="cpu").run(frames_of(estimate, features))


def test_a_pose_model_is_calibrated_sharp_and_does_no_harm(pose_model, tmp_path):
    runs = [write_folder(tmp_path / str(k), *noisy_run(k)) for k in range(10, 14)]
    figures = ep.evaluate(pose_model, runs, device="cpu").figures
    assert 0.93 <= figures["coverage"] <= 0.975
    assert figures["sharpness"] > 5
    assert figures["missed_output"] < figures["missed_input"]
    assert figures["accepted"] > 0.7
    assert figures["missed_when_accepted"] < 0.05


def test_features_alone_give_the_pose(keypoint_model):
    _, truth, _, features = keypoint_run(10, 2000)
    result = predict(keypoint_model, None, features)
    rms = np.sqrt((poses.error(truth, result.poses) ** 2).mean(0))
    assert (rms < np.repeat([0.005, 0.02], 3)).all()
    assert 0.92 <= coverage(truth, result) <= 0.98
    assert result.takeover.mean() < 0.1
    assert predict(keypoint_model, None, features + 1).takeover.all()


def test_awkward_data_in_one_short_recording_gives_a_seeded_finite_model(tmp_path):
    """A planar estimator with 0.1 mm errors and flips, far from the origin, with dull features."""
    rng = np.random.default_rng(0)
    stamps, truth, _ = noisy_run(0, 400)
    truth[:, :3] += [4e5, 5e6, 0]
    errors = 1e-4 * rng.standard_normal((400, 6)) * [1, 1, 0, 0, 0, 1]
    errors[::50, 5] = 3
    estimate, features = poses.moved(truth, errors), np.c_[rng.normal(145, 1, 400), np.zeros(400)]
    folder = write_folder(tmp_path / "run", stamps, truth, estimate, features)
    first, second = (ep.train(folder, BRIEF, device="cpu", progress=False) for _ in range(2))
    np.testing.assert_equal(vars(first), vars(second))
    result = predict(first, estimate, features)
    assert result.answered.all()
    assert np.linalg.eigvalsh(result.covariance).min() > 0
    assert np.median(np.abs(poses.error(truth, result.poses)[:, :3])) < 2e-4


def test_too_little_data_says_how_much_is_needed(tmp_path):
    with pytest.raises(TrainingError, match=r"6 of 6 frames.*at least 100"):
        ep.train(write_folder(tmp_path / "run", *noisy_run(0, 6)))


def test_recordings_with_different_inputs_are_named(tmp_path):
    runs = [
        write_folder(tmp_path / "a", *noisy_run(0)),
        write_folder(tmp_path / "b", *keypoint_run(0)),
    ]
    with pytest.raises(TrainingError, match=r"a has pose, but .*b has 9 features"):
        ep.train(runs)


@pytest.mark.parametrize(
    "sizes", [[1000], [900, 100], [5, 5, 5, 985], [100] * 9, [3000, 20, 20, 20, 20]]
)
def test_folds_hold_long_unbroken_blocks_and_leave_most_rows_to_train_on(sizes):
    recordings = np.repeat(np.arange(len(sizes)), sizes)
    groups = split_into_blocks(recordings)
    folds = assign_folds(groups)
    assert set(np.diff(groups)) == {0, 1}
    assert groups.max() < len(sizes) + 8
    assert set(folds) == {0, 1, 2, 3}
    assert np.bincount(folds).max() <= len(folds) / 2
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))


def test_where_nothing_can_be_learned_the_default_is_as_good_as_a_constant(tmp_path):
    def run(seed):
        truth = scatter(seed, 150)
        errors = np.random.default_rng(seed).normal(
            0, [0.002, 0.004, 0.01, 0.02, 0.02, 0.01], (150, 6)
        )
        return write_folder(
            tmp_path / str(seed), 10**8 * np.arange(150), truth, poses.moved(truth, errors)
        )

    model = ep.train([run(seed) for seed in range(4)], QUICK, device="cpu", progress=False)
    figures = ep.evaluate(model, [run(seed) for seed in range(4, 14)], device="cpu").figures
    assert "constant covariance" in model.manifest.summary.choice
    assert figures["sharpness"] > 0.98
    assert np.allclose(figures["output_error"]["noise"], figures["input_error"]["noise"], rtol=1e-3)


def test_a_run_that_is_flipped_throughout_is_named_and_costs_no_sharpness(tmp_path, caplog):
    runs = [noisy_run(seed, 300, bursts=False) for seed in range(8)]
    stamps, truth, estimate = runs[3]
    runs[3] = stamps, truth, poses.compose(estimate, [0, 0, 0, 0, 0, 1, 0])
    folders = [write_folder(tmp_path / str(k), *run) for k, run in enumerate(runs)]
    model = ep.train(folders, BRIEF, device="cpu", progress=False)
    assert f"{folders[3]}: the estimate is steadily off by" in caplog.text
    result = predict(model, noisy_run(20, 300, bursts=False)[2])
    assert np.median(np.sqrt(result.covariance[:, 5, 5])) < 0.006
    assert result.takeover.mean() > 0.8  # One run in eight missed, and nothing showed it.


def test_a_still_reference_leaves_room_for_the_bias_that_it_shares(tmp_path):
    """Every range is 3 mm long, and the reference is made from these very estimates."""

    def run(seed):
        stamps, truth, estimate, _, cameras = wrist_run(seed, 400)
        estimate[:, 2] += 0.003
        return write_folder(tmp_path / str(seed), stamps, truth, estimate, cameras=cameras)

    still = ep.Sources(reference="still:camera.tum")
    model = ep.train([run(k) for k in range(5)], BRIEF, sources=still, progress=False)
    tight = ep.TakeoverSettings(tolerance={"half_widths": [0.003] * 3 + [0.1] * 3})
    real = ep.Sources(reference="reference.tum")
    figures = ep.evaluate(model, [run(k) for k in (8, 9)], tight, sources=real).figures
    assert figures["coverage"] > 0.9
    assert figures["accepted"] == 0

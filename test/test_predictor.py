import depth_scenes as scenes
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import (
    QUICK,
    assert_same_matrices,
    frames_of,
    join,
    kind_of,
    noisy_run,
    rotation_of,
    write_folder,
)

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.simulation import simulate


@pytest.fixture
def calm():
    return noisy_run(50, 150, bursts=False)[2]


def run(model, estimate, **settings):
    return ep.Predictor(model, ep.TakeoverSettings(**settings), "cpu").run(frames_of(estimate))


def test_the_flag_starts_up_and_comes_down_on_good_input(pose_model, calm):
    result = run(pose_model, calm)
    assert result.takeover[:2].all()
    assert not result.takeover[20:].any()


def test_the_total_is_exactly_the_sum_of_two_positive_definite_terms(tracker_model):
    sim = simulate(20, unfamiliar=True)
    result = ep.Predictor(tracker_model, device="cpu").run(
        ep.Frames(sim.stamps_ns, sim.estimates, sim.features)
    )
    total, *terms = (
        m[result.answered] for m in (result.covariance, result.aleatoric, result.epistemic)
    )
    np.testing.assert_array_equal(total, sum(terms))
    for matrices in (total, *terms):
        np.testing.assert_array_equal(matrices, matrices.swapaxes(1, 2))
        assert np.linalg.eigvalsh(matrices).min() > 0
    assert result.takeover[sim.unfamiliar].all()
    assert kind_of(result.reasons[np.flatnonzero(sim.unfamiliar)[5]]) == "unfamiliar"
    share = result.epistemic[:, 2, 2] / result.aleatoric[:, 2, 2]
    assert np.nanmedian(share[sim.unfamiliar]) > 10 * np.nanmedian(share[~sim.unfamiliar])


def test_an_unfamiliar_input_gets_neither_a_tight_covariance_nor_a_low_risk(tracker_model):
    sim = simulate(20, unfamiliar=True)
    frames = ep.Frames(sim.stamps_ns, sim.estimates, sim.features)
    result = ep.Predictor(tracker_model, device="cpu").run(frames)
    strange = sim.unfamiliar & result.answered
    errors = poses.error(sim.truth[strange], result.poses[strange])[:, 2]
    assert np.abs(errors).max() > 0.1
    assert (np.abs(errors) < 3 * np.sqrt(result.covariance[strange, 2, 2])).all()
    assert result.risk[strange].min() > 0.3


def test_frame_by_frame_equals_bulk_and_nothing_depends_on_the_future(pose_model):
    estimate = noisy_run(51, 400)[2]
    estimate[30:33] = 0
    bulk, predictor = run(pose_model, estimate), ep.Predictor(pose_model, device="cpu")
    for frame, expected in zip(frames_of(estimate[:300]), bulk, strict=False):
        found = predictor.update(frame)
        assert kind_of(found.reason) == kind_of(expected.reason)
        assert found.risk == pytest.approx(expected.risk, abs=1e-4)
        if expected.pose is not None:
            np.testing.assert_allclose(found.pose, expected.pose, atol=1e-6)
            assert_same_matrices(found.covariance, expected.covariance)


@pytest.mark.parametrize(
    ("pose", "kind"),
    [
        ([0, 0, 0, 0, 0, 0, 0], "lost"),
        ([0.1, 0, 1, 0, 0, 0, 0], "lost"),
        ([0, 0, 0, 0, 0, 0, 1], "lost"),
        ([np.nan, 0, 1, 0, 0, 0, 1], "invalid"),
        ([0, np.inf, 1, 0, 0, 0, 1], "invalid"),
        ([4e27, 0, 1, 0, 0, 0, 1], "invalid"),
        ([0, 0, 1, 0, np.nan, 0, 1], "invalid"),
        ([0, 0, 1, 1e200, 0, 0, 1], "invalid"),
    ],
)
def test_a_bad_pose_is_refused_and_leaves_the_history_alone(pose_model, calm, pose, kind):
    spoiled, frames = calm.copy(), frames_of(calm)
    spoiled[100] = pose
    result = run(pose_model, spoiled)
    assert (result.answered[100], result.risk[100], kind_of(result.reasons[100])) == (
        False,
        1,
        kind,
    )
    # A frame that is merely missing costs one frame. Nonsense needs good estimates after it.
    assert np.flatnonzero(result.takeover[90:]).tolist() == (
        [10] if kind == "lost" else [10, 11, 12]
    )
    without = ep.Frames(np.delete(frames.stamps_ns, 100), np.delete(calm, 100, 0))
    expected = ep.Predictor(pose_model, device="cpu").run(without)
    np.testing.assert_allclose(result.poses[101:], expected.poses[100:], atol=1e-7)


def test_a_trajectory_may_pass_through_the_origin(pose_model, calm):
    calm[:, :3] -= calm[50, :3]
    assert run(pose_model, calm).answered.all()


def test_the_sign_of_a_quaternion_does_not_matter(pose_model, calm):
    flipped = calm.copy()
    flipped[::3, 3:] *= -1
    expected, found = run(pose_model, calm), run(pose_model, flipped)
    assert np.abs(poses.error(expected.poses, found.poses)).max() < 1e-6
    assert_same_matrices(found.covariance, expected.covariance)


def test_a_jump_raises_the_flag_and_a_latch_keeps_it(pose_model):
    estimate = noisy_run(52, 300, bursts=False)[2]
    estimate[100:, 0] -= 0.3 * np.sign(estimate[100, 0])
    assert run(pose_model, estimate).takeover[99:102].tolist() == [False, True, True]
    assert run(pose_model, estimate, latch=True).takeover[100:].all()


@pytest.mark.parametrize("size", [0.07, 0.09, 0.17])
def test_after_the_object_is_bumped_no_accepted_pose_is_made_wrong(tracker_model, size):
    sim = simulate(21, 8)
    for track in (sim.truth, sim.estimates):
        track[60:, 2] += size * track[60:].any(1)
    frames = ep.Frames(sim.stamps_ns[:81], sim.estimates[:81], sim.features[:81])
    result = ep.Predictor(tracker_model, device="cpu").run(frames)
    errors = poses.in_body(poses.error(sim.truth[:81], result.poses), result.poses)
    errors = np.abs(errors[:, :3]).max(1)
    assert not result.takeover[[59, 80]].any()
    assert errors[61:80][~result.takeover[61:80]].max() < 0.05 + 0.01  # With the input's own noise.
    assert errors[69:80].max() < 0.02  # The step is not taken for a velocity.


def test_a_bias_that_is_corrected_is_no_jump(tmp_path):
    def biased(seed):
        stamps, truth, estimate = noisy_run(seed, 400, bursts=False)
        return stamps, truth, poses.moved(estimate, np.tile(0.15 * np.eye(6)[2], (400, 1)))

    runs = [write_folder(tmp_path / str(k), *biased(k)) for k in range(6)]
    model = ep.train(runs, QUICK.updated({"lineup": {"align": ["none"]}}), progress=False)
    _, truth, estimate = biased(9)
    result = run(model, estimate)
    assert np.abs(poses.error(truth, result.poses)[:, 2]).max() < 0.02
    assert result.takeover.mean() < 0.1


def test_a_flipping_tilt_gets_no_tight_covariance(pose_model, calm):
    tilt = Rotation.from_euler("x", np.resize([12, -12], (len(calm), 1)), degrees=True)
    result = run(pose_model, join(calm[:, :3], tilt * rotation_of(calm)))
    assert np.sqrt(result.covariance[5:, 3, 3]).min() > np.radians(12) / 2


def test_a_range_far_beyond_trainings_is_unfamiliar(pose_model, calm):
    calm[:, 2] += 3
    assert {kind_of(reason) for reason in run(pose_model, calm).reasons} == {"unfamiliar"}


def test_a_late_message_is_dropped_and_a_loop_restarts(pose_model, calm):
    predictor, frames = ep.Predictor(pose_model, device="cpu"), list(frames_of(calm))
    first = [predictor.update(frame) for frame in frames[:100]]
    assert kind_of(predictor.update(frames[97]).reason) == "late"
    assert not predictor.update(frames[100]).takeover
    again = predictor.update(frames[0])
    assert again.takeover
    np.testing.assert_array_equal(again.covariance, first[0].covariance)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"frame_id": "base"}, ["'base'", "'camera'"]),
        ({"features": [1.0, 2.0]}, ["2 features", "3"]),
        ({"features": [1.0, np.nan, 2.0]}, ["not finite"]),
        ({"features": None}, ["0 features"]),
        ({"pose": None}, ["needs a pose"]),
    ],
)
def test_input_unlike_the_training_data_is_named(tracker_model, change, words):
    frame = ep.Frame(0, [0, 0, 1, 0, 0, 0, 1], [0.5, 8, 0.7], "camera")._replace(**change)
    estimate = ep.Predictor(tracker_model, device="cpu").update(frame)
    assert estimate.pose is None
    assert all(word in estimate.reason for word in words)


@pytest.mark.parametrize("name", ["max_position_std", "max_rotation_std"])
def test_a_standard_deviation_above_its_limit_takes_over(pose_model, calm, name):
    assert name in run(pose_model, calm, **{name: 1e-4}).reasons[-1]
    assert not run(pose_model, calm, **{name: 0.1}).takeover[-1]


def test_the_track_rides_into_a_burst_only_while_its_pose_is_right(pose_model):
    tolerance, missed = ep.Tolerance(half_widths=[0.02] * 3 + [0.1] * 3), []
    for seed in range(50, 80):
        _, truth, estimate = noisy_run(seed, 200)
        result = run(pose_model, estimate, tolerance=tolerance)
        errors = np.abs(poses.in_body(poses.error(truth, result.poses), result.poses))
        missed += list((errors > tolerance.half_widths).any(1)[160:][~result.takeover[160:]])
    assert np.mean(missed) <= 0.05


def test_frames_are_selected_by_a_mask_with_their_frame_ids():
    frames = ep.Frames(np.arange(3), np.tile(poses.IDENTITY, (3, 1)), frame_ids=["a", "b", "c"])
    assert [f.frame_id for f in frames.select(np.array([True, False, True]))] == ["a", "c"]


def test_risk_follows_the_noise_and_the_tolerance(pose_model):
    estimate = noisy_run(53, 200)[2]
    result = run(pose_model, estimate, tolerance=ep.Tolerance(half_widths=[0.02] * 3 + [0.1] * 3))
    assert not result.takeover[20:160].any()
    assert result.takeover[175:].mean() > 0.9
    assert result.risk[165:].mean() > 20 * result.risk[20:160].mean()
    tight = run(pose_model, estimate, tolerance=ep.Tolerance(half_widths=[0.001] * 6))
    assert tight.takeover.all()
    assert tight.risk.min() > 0.9


def test_a_refused_acknowledgement_keeps_what_the_depth_has_shown(tmp_path):
    mesh = scenes.write_mesh(tmp_path / "box.ply")
    predictor = ep.Predictor(ep.load_model("untrained"), scenes.TIGHT, mesh=mesh)
    aside = scenes.depth_of(poses.moved(scenes.TRUTH, [0.025, 0, 0, 0, 0, 0]))
    *frames, last = scenes.frames_of(scenes.estimated(9), aside)
    assert [predictor.update(frame) for frame in frames][-1].reason.startswith("depth: ")
    assert not predictor.acknowledge()
    assert predictor.update(last).reason.startswith("depth: ")

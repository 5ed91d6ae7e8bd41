import tracemalloc

import numpy as np
import pytest
from support import PERIOD_NS, assert_same_matrices, coverage, frames_of, kind_of, wrist_run

import evidential_pose as ep
from evidential_pose.core.track.track import Track
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses

TIGHT = ep.TakeoverSettings(tolerance=ep.Tolerance(half_widths=[0.01] * 3 + [0.05] * 3))


def run(model, estimate, cameras, settings=TIGHT, **options):
    return ep.Predictor(model, settings, "cpu").run(frames_of(estimate, None, cameras), **options)


def misses(truth, found):
    errors = np.abs(poses.in_body(poses.error(truth, found), found))
    return (errors > TIGHT.tolerance.half_widths).any(1)


def shifted(values, cameras, steps):
    """Move the part by steps along the fixed frame's axes."""
    return poses.compose(poses.inverse(cameras), poses.moved(poses.compose(cameras, values), steps))


def test_the_cameras_motion_averages_out_what_one_view_gets_wrong(wrist_model):
    _, truth, estimate, _, cameras = wrist_run(30, 1500)
    result = run(wrist_model, estimate, cameras)
    assert misses(truth, estimate).mean() > 0.3
    assert misses(truth, result.poses).mean() < 0.03
    assert result.takeover.mean() < 0.15
    assert misses(truth, result.poses)[~result.takeover].mean() < 0.01
    assert coverage(truth, result) > 0.9


def test_the_fixed_stream_is_the_same_estimate_seen_from_the_fixed_frame(wrist_model, pose_model):
    _, truth, estimate, _, cameras = wrist_run(31, 80)
    seen, fixed = (run(wrist_model, estimate, cameras, stream=name) for name in ("pose", "fixed"))
    np.testing.assert_allclose(fixed.poses, poses.compose(cameras, seen.poses), atol=1e-12)
    assert_same_matrices(
        *(poses.covariance_in_body(r.covariance, r.poses) for r in (fixed, seen)), 1e-9
    )
    np.testing.assert_array_equal(fixed.covariance, fixed.aleatoric + fixed.epistemic)
    live = ep.Predictor(wrist_model, TIGHT, "cpu")
    for frame, expected in zip(frames_of(estimate, None, cameras), fixed, strict=True):
        found = live.update(frame._replace(fixed_frame_id="base"), stream="fixed")
        assert (found.frame_id, found.takeover) == ("base", expected.takeover)
        np.testing.assert_allclose(found.pose, expected.pose, atol=1e-6)
    with pytest.raises(SettingsError, match="trained with --camera"):
        run(pose_model, truth, cameras, stream="fixed")
    with pytest.raises(SettingsError, match="choose from pose, fixed, fusion"):
        run(wrist_model, estimate, cameras, stream="world")


def test_the_choice_of_fixed_frame_changes_nothing(wrist_model):
    _, _, estimate, _, cameras = wrist_run(32, 200)
    elsewhere = poses.compose([4e5, 5e6, 30, 0.5, -0.5, 0.5, 0.5], cameras)
    here, there = (run(wrist_model, estimate, path) for path in (cameras, elsewhere))
    assert np.abs(poses.error(here.poses, there.poses)).max() < 1e-6
    assert_same_matrices(there.covariance, here.covariance)


@pytest.mark.parametrize(
    "step", [[0.03, 0, 0, 0, 0, 0], [0, 0.1, 0.1, 0, 0, 0], [0, 0, 0, 0, 0, 0.4]]
)
def test_a_moved_part_starts_a_new_track(wrist_model, step):
    _, truth, estimate, _, cameras = wrist_run(33, 700)
    unmoved = run(wrist_model, estimate, cameras).takeover
    steps = (np.arange(700) >= 300)[:, None] * np.array(step)
    truth, estimate = (shifted(values, cameras, steps) for values in (truth, estimate))
    result = run(wrist_model, estimate, cameras)
    assert not result.takeover[299]
    assert "jump" in map(kind_of, result.reasons[300:303])
    wrong = misses(truth, result.poses) & ~result.takeover
    assert not wrong[300:305].any() and wrong.mean() < 0.005  # A young track has its own noise.
    assert result.takeover[500:].sum() <= unmoved[500:].sum() <= 10


def test_a_travelling_part_is_followed_or_flagged(wrist_model):
    _, truth, estimate, _, cameras = wrist_run(34, 600)
    steps = (np.arange(600) - 200).clip(0, 150)[:, None] * np.array([0.002, 0, 0, 0, 0, 0])
    truth, estimate = (shifted(values, cameras, steps) for values in (truth, estimate))
    result = run(wrist_model, estimate, cameras)
    assert misses(truth, result.poses)[~result.takeover].mean() < 0.05
    assert np.abs(poses.error(truth, result.poses)[:, :3]).max() < 0.03


@pytest.mark.parametrize("step", [[0.08, 0, 0, 0, 0, 0], [0, 0, 0, 0.1, 0.1, 0.1]])
def test_a_camera_that_jumps_is_named_and_does_not_drag_the_pose(wrist_model, step):
    _, truth, estimate, _, cameras = wrist_run(35, 400)
    cameras[200:] = poses.compose(poses.moved(poses.IDENTITY, 2 * np.array(step)), cameras[200:])
    result = run(wrist_model, estimate, cameras)
    assert [
        row for row, r in enumerate(result.reasons) if r.startswith("camera: its pose jumped")
    ] == [200]
    assert np.abs(poses.error(truth, result.poses)[200:, :3]).max() < 0.03
    assert not result.takeover[-1]


@pytest.mark.parametrize("camera", [None, [np.nan] * 7, [0.0] * 7, [0.0, 0, 1]])
def test_a_missing_camera_pose_costs_one_frame(wrist_model, camera):
    predictor = ep.Predictor(wrist_model, device="cpu")
    frames = list(frames_of(*wrist_run(36, 100)[2:]))
    frames[80] = frames[80]._replace(camera=camera)
    found = list(map(predictor.update, frames))
    assert [row for row in range(20, 100) if found[row].takeover] == [80]
    assert (found[80].pose, kind_of(found[80].reason)) == (None, "camera")
    assert ep.action_for(found[80].reason) == "look_again"


def test_a_fast_part_is_not_left_behind_with_a_tight_covariance(wrist_model):
    _, truth, estimate, _, cameras = wrist_run(39, 400)
    swing = 0.15 * np.sin((np.arange(400) - 100).clip(0) / 8)[:, None] * np.eye(6)[0]
    truth, estimate = (shifted(values, cameras, swing) for values in (truth, estimate))
    result = run(wrist_model, estimate, cameras, ep.TakeoverSettings(motion="moving"))
    errors = np.abs(poses.in_body(poses.error(truth, result.poses), result.poses))[~result.takeover]
    assert len(errors) > 200
    assert errors[:, :3].max() < 0.05
    assert coverage(truth, result) > 0.8


def test_reset_forgets_the_track(wrist_model):
    frames = list(frames_of(*wrist_run(37, 120)[2:]))
    used, fresh = (ep.Predictor(wrist_model, device="cpu") for _ in range(2))
    assert not [used.update(frame) for frame in frames[:100]][-1].takeover
    used.reset()
    assert kind_of(used.flag.reason) == "starting"
    for frame in frames[100:]:
        np.testing.assert_equal(used.update(frame), fresh.update(frame))


def test_a_tracks_memory_does_not_grow(wrist_model):
    track = Track(wrist_model.manifest.tracking, wrist_model.manifest.inputs)
    stamps, _, estimate, _, cameras = wrist_run(38, 500)
    track.add(ep.Frames(stamps, estimate, cameras=cameras))
    tracemalloc.start()
    for lap in range(1, 60):
        track.add(ep.Frames(stamps + lap * 500 * PERIOD_NS, estimate, cameras=cameras))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000


def test_steady_travel_is_not_taken_for_a_push(wrist_model):
    _, _, estimate, _, cameras = wrist_run(40, 300)
    steps = np.arange(300)[:, None] * np.array([0.001, 0, 0, 0, 0, 0])
    steps[250:, 1] += 0.1
    settings = ep.TakeoverSettings(motion="moving")
    result = run(wrist_model, shifted(estimate, cameras, steps), cameras, settings)
    # A filter that was trained on still parts may lag, and then gives way to its input.
    assert all("filtered" in r for r in result.reasons[:250] if kind_of(r) == "jump")
    assert result.takeover[:250].mean() < 0.1
    assert kind_of(result.reasons[250]) == "jump"

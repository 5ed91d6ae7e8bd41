from dataclasses import replace

import numpy as np
import pytest
from depth_scenes import (
    MATRIX,
    TIGHT,
    TRUTH,
    depth_of,
    estimated,
    frames_of,
    metres_off,
    write_mesh,
)

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.geometry.symmetry import Symmetry

DEPTH, GIVEN = depth_of(TRUTH), estimated(8)
CAMERA = poses.moved(poses.IDENTITY, [1, 2, 0.5, 0.3, 2, 1])


@pytest.fixture
def predictor(tmp_path):
    return ep.Predictor(ep.load_model("untrained"), TIGHT, mesh=write_mesh(tmp_path / "box.ply"))


def last(predictor, frames):
    return [predictor.update(frame) for frame in frames][-1]


def test_depth_removes_a_steady_bias_in_every_stream(predictor):
    frames = frames_of(GIVEN, DEPTH, camera=CAMERA.tolist())
    alone, found = last(predictor.with_mesh(None), frames), last(predictor, frames)
    assert alone.takeover and metres_off(alone.pose) > 0.02 and not alone.is_confirmed
    assert found.action == "go" and found.is_confirmed and found.depth_shares[0] > 0.8
    assert metres_off(found.pose) < 0.003 and metres_off(found.fusion_pose) < 0.003
    assert metres_off(found.fixed_pose, poses.compose(CAMERA, TRUTH)) < 0.003
    assert np.array_equal(found.covariance, found.aleatoric + found.epistemic)
    assert np.linalg.eigvalsh([found.aleatoric, found.epistemic]).min() > 0
    in_fixed = poses.covariance_in_body(found.fixed_terms.sum(0), CAMERA)
    np.testing.assert_allclose(in_fixed, found.covariance, atol=1e-12)


@pytest.mark.parametrize("bias", [0.003, 0.008])
def test_the_sensors_bias_does_not_average_away(predictor, bias):
    predictor.configure(TIGHT.updated({"depth_bias": bias}))
    found = last(predictor, frames_of(estimated(20), DEPTH))
    assert np.sqrt(found.epistemic[2, 2]) == pytest.approx(0.6 * bias, 0.15)
    assert found.fusion_terms[1, 2, 2] >= TIGHT.fusion_horizon * found.epistemic[2, 2]


@pytest.mark.parametrize("depth", [None, 0 * DEPTH, np.full_like(DEPTH, 300)])
def test_depth_that_says_nothing_leaves_what_the_poses_support(predictor, depth):
    frames = frames_of(GIVEN, DEPTH)
    frames[-1] = frames[-1]._replace(depth=depth)
    alone, found = last(predictor.with_mesh(None), frames), last(predictor, frames)
    assert np.array_equal(found.pose, alone.pose) and found.risk == alone.risk
    assert np.array_equal(found.covariance, alone.covariance) and found.takeover


def test_a_contradicted_pose_is_accepted_at_no_tolerance(predictor):
    found = last(predictor, frames_of(GIVEN[:4], depth_of()))
    assert found.reason.startswith("contradicted") and found.action == "look_again"
    assert found.is_contradicted and found.risk == 1 and found.fusion_pose is None
    assert predictor.ask(ep.Tolerance(half_widths=[10] * 6)).action != "go"


def test_an_estimator_that_turns_a_box_over_is_not_saved_by_its_depth(predictor):
    given = estimated(12)
    given[6::2] = poses.compose(given[6::2], [0, 0, 0, 1, 0, 0, 0])
    found = [predictor.update(frame) for frame in frames_of(given, DEPTH)][6:]
    assert all(each.takeover and each.covariance[3:, 3:].trace() > 0.2 for each in found)


def test_a_declared_spin_stays_open(tmp_path):
    model = ep.load_model("untrained")
    inputs = model.manifest.inputs.model_copy(update={"symmetries": (Symmetry((0, 0, 1)),)})
    model = replace(model, manifest=model.manifest.model_copy(update={"inputs": inputs}))
    predictor = ep.Predictor(model, TIGHT, mesh=write_mesh(tmp_path / "box.ply"))
    found = last(predictor, frames_of(GIVEN, DEPTH))
    variances = poses.covariance_in_body(found.covariance, found.pose).diagonal()
    assert found.action == "go" and variances[5] > 10 and variances[:5].max() < 0.01


def test_the_depth_may_come_from_another_camera(predictor):
    beside = poses.moved(poses.IDENTITY, [0.1, 0, 0.02, 0, -0.1, 0.3])
    depth = depth_of(poses.compose(poses.inverse(beside), TRUTH))
    found = last(predictor, frames_of(GIVEN, depth, depth_camera=beside.tolist()))
    assert found.action == "go" and metres_off(found.pose) < 0.003


def test_a_fault_of_the_set_up_outlasts_a_pick_until_the_looks_are_healthy(predictor):
    aside = depth_of(poses.moved(TRUTH, [0.025, 0, 0, 0, 0, 0]))
    found = last(predictor, frames_of(GIVEN, aside))
    assert "not registered" in found.reason and found.action == "call_person"
    assert not found.is_confirmed and metres_off(found.pose, GIVEN[-1]) < 0.005
    predictor.reset()
    assert predictor.update(frames_of(GIVEN, aside)[0]).reason.startswith("depth: ")
    assert predictor.sibling().update(frames_of(GIVEN, aside)[0]).reason.startswith("depth: ")
    assert last(predictor, frames_of(GIVEN, DEPTH)[1:]).action == "go"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"depth": DEPTH.astype("u1")}, "uint16"),
        ({"camera_matrix": None}, "camera_matrix"),
        ({"camera_matrix": MATRIX.T}, "outside"),
        ({"depth_camera": [0] * 7}, "depth_camera"),
    ],
)
def test_a_bad_image_costs_its_frame_alone(predictor, change, words):
    frames = frames_of(GIVEN, DEPTH)
    frames[2] = frames[2]._replace(**change)
    columns = {
        "depths": [frame.depth for frame in frames],
        "camera_matrices": [frame.camera_matrix for frame in frames],
        "depth_cameras": [frame.depth_camera for frame in frames],
    }
    live = [predictor.update(frame) for frame in frames]
    bulk = predictor.run(ep.Frames(np.array([f.stamp_ns for f in frames]), GIVEN, **columns))
    assert words in live[2].reason and live[2].pose is None and live[-1].action == "go"
    assert bulk.reasons == [each.reason for each in live]
    np.testing.assert_allclose(bulk.poses[-1], live[-1].pose, atol=1e-9)


def test_siblings_have_a_mesh_each(predictor, tmp_path):
    sides = np.array([0.06, 0.15, 0.1])
    other = predictor.with_mesh(write_mesh(tmp_path / "other.stl", 1000 * sides), 0.001)
    frames = frames_of(GIVEN[:4], depth_of(TRUTH, sides=sides))
    assert last(other, frames).is_confirmed and not last(predictor, frames).is_confirmed

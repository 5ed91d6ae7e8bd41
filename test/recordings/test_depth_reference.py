from dataclasses import replace

import numpy as np
import pytest
from depth_scenes import (
    SIDES,
    TIGHT,
    TRUTH,
    depth_of,
    estimated,
    metres_off,
    write_depth_folder,
    write_mesh,
)

import evidential_pose as ep
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.learning.depth_reference import with_depth_reference
from evidential_pose.recordings import read_recording

SOURCES, UNTRAINED = ep.Sources(reference="depth"), ep.load_model("untrained")
SEEN = depth_of(TRUTH)
HIDDEN = np.full_like(SEEN, 300)


@pytest.fixture
def mesh(tmp_path):
    return write_mesh(tmp_path / "box.ply")


def test_a_gap_is_bridged_only_where_the_part_has_stayed(tmp_path, mesh):
    moved = poses.moved(TRUTH, [0.05, 0, 0, 0, 0, 0])
    depths = [SEEN] * 6 + [HIDDEN] * 6 + [SEEN] * 6 + [HIDDEN] * 8 + [depth_of(moved)] * 6
    given = np.concatenate([estimated(20), estimated(12, moved)])
    folder = write_depth_folder(tmp_path / "run", given, depths)
    found = with_depth_reference(read_recording(folder, for_mesh=True), mesh, 1.0, ())
    assert metres_off(found.reference.values[:18]).max() < 0.003
    assert np.flatnonzero(found.unconfirmed).tolist() == list(range(18, 26))
    assert metres_off(found.reference.values[26:], moved).max() < 0.003


def test_evaluate_shows_the_bias_that_the_poses_hide(tmp_path, mesh):
    folder = write_depth_folder(tmp_path / "run", estimated(30), [SEEN] * 20 + [HIDDEN] * 10)
    found = ep.evaluate(UNTRAINED, folder, TIGHT, sources=SOURCES, mesh=mesh)
    assert abs(found.figures["output_error"]["bias"][2]) == pytest.approx(0.025, abs=0.002)
    assert any("10 that it could not confirm" in warning for warning in found.warnings)
    loose = ep.evaluate(UNTRAINED, folder, sources=SOURCES, mesh=mesh).figures
    assert loose["missed_when_accepted"] == 0 and loose["missed_when_accepted_at_worst"] >= 1 / 3
    with pytest.raises(RecordingError, match="--mesh"):
        ep.evaluate(UNTRAINED, folder, sources=SOURCES)
    with pytest.raises(RecordingError, match="confirms no pose"):
        hidden = write_depth_folder(tmp_path / "hidden", estimated(5), [HIDDEN])
        ep.evaluate(UNTRAINED, hidden, sources=SOURCES, mesh=mesh)


def test_training_learns_the_bias_and_counts_what_stays_open_as_misses(tmp_path, mesh):
    runs = [
        write_depth_folder(tmp_path / f"{k}", estimated(60, seed=k), [SEEN] * 48 + [HIDDEN] * 12)
        for k in range(3)
    ]
    settings = ep.TrainingSettings(effort=0.05)
    model = ep.train(runs, settings, sources=SOURCES, mesh=mesh, device="cpu", progress=False)
    assert (model.holdout.errors[:, 0] > 1).mean() == pytest.approx(0.2)
    assert (np.linalg.norm(model.picks.frames.errors, axis=1) > 1).any()
    alone, checked = ep.predict(model, runs[0]), ep.predict(model, runs[0], mesh=mesh)
    assert metres_off(alone.poses).max() < 0.006 and alone.epistemic[:, 2, 2].min() > 0.002**2
    assert alone.takeover.all() and not checked.takeover[:48].any()


def test_training_with_a_reference_learns_a_sensors_wrong_scale(tmp_path, mesh):
    """The depth is 2% long, which is four times its allowance."""
    rng = np.random.default_rng(0)
    places = poses.moved(TRUTH, rng.normal(0, [0.02] * 3 + [0.1] * 3, (20, 6)))
    depths, truth = (
        [np.uint16(1.02 * depth_of(place)) for place in places],
        places[np.arange(60) % 20],
    )
    runs = [
        write_depth_folder(
            tmp_path / f"{k}", poses.moved(truth, rng.normal(0, 0.01, (60, 6))), depths, truth
        )
        for k in range(5)
    ]
    settings = ep.TrainingSettings(effort=0.05)
    ep.train(runs[:4], settings, mesh=mesh, device="cpu", progress=False).save(tmp_path / "model")
    model = ep.load_model(tmp_path / "model")
    plain = replace(model, depth_graph=b"")
    assert "a head on the depth's fit" in model.manifest.summary.choice
    learnt, fitted = (ep.predict(one, runs[4], mesh=mesh).poses for one in (model, plain))
    assert (
        np.median(metres_off(learnt, truth)) < 0.003 < 0.008 < np.median(metres_off(fitted, truth))
    )

    blind = write_depth_folder(tmp_path / "blind", truth, [HIDDEN])
    without, hidden = ep.predict(model, blind), ep.predict(model, blind, mesh=mesh)
    assert (without.poses == hidden.poses).all() and (without.covariance == hidden.covariance).all()
    other = write_mesh(tmp_path / "other.ply", 1.05 * SIDES)
    ours, theirs = (ep.predict(one, runs[4], mesh=other) for one in (model, plain))
    assert ours.is_confirmed.any() and (ours.poses == theirs.poses).all()

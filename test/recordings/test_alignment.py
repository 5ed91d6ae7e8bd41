import bags
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import PERIOD_NS, START_NS, join, write_folder

import evidential_pose as ep
from evidential_pose.errors import RecordingError, TrainingError
from evidential_pose.geometry import poses
from evidential_pose.model.manifest import Caveat
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.alignment.reference import align_reference

RNG = np.random.default_rng(0)
STAMPS = START_NS + PERIOD_NS * np.arange(900)
WAVES = np.sin(
    np.arange(900)[:, None, None] * RNG.uniform(0.01, 0.08, (6, 3)) + RNG.uniform(0, 7, (6, 3))
).sum(-1)
TRUTH = join(0.2 * WAVES[:, :3] + [0, 0, 1], Rotation.from_rotvec(0.3 * WAVES[:, 3:]))
NOISE = 0.001 * RNG.standard_normal((900, 6))
ESTIMATE = poses.moved(TRUTH, NOISE)
WORLD = join(np.array([2.0, -1, 0.5]), Rotation.from_rotvec([0.2, 0.1, 2.5]))
BODY = join(np.array([0.1, 0.2, -0.1]), Rotation.from_rotvec([1.6, 0, 0.4]))


def folder_of(tmp_path, reference=TRUTH, estimate=ESTIMATE, shift=0.0):
    folder = write_folder(tmp_path / "run", STAMPS, estimate=estimate)
    other = write_folder(tmp_path / "other", STAMPS + round(shift * 1e9), reference)
    (other / "reference.tum").rename(folder / "reference.tum")
    return folder


def aligned(folder, **settings):
    return align_reference(read_recording(folder), ep.LineupSettings(**settings))


def assert_true(truth, tolerance=0.002):
    known = np.isfinite(truth[:, 0])
    assert known.mean() > 0.98
    assert np.abs(poses.error(truth[known], TRUTH[known])).max() < tolerance


def test_plain_noise_is_left_alone(tmp_path):
    truth, findings, notes, *_ = aligned(folder_of(tmp_path), align=["auto"])
    assert findings == notes == []
    assert_true(truth, 1e-12)


def test_a_far_clock_is_refused_with_both_ranges_and_an_estimate(tmp_path):
    folder = folder_of(tmp_path, shift=1e7)
    with pytest.raises(
        RecordingError,
        match=r"100\.000 to 144\.950 s.*10000100\.000 to.*-10000000\.000 s.*--align clock",
    ):
        aligned(folder)
    assert_true(aligned(folder, align=["clock"]).truth)
    assert_true(aligned(folder, clock_offset=-1e7).truth)


@pytest.mark.parametrize("shift", [0.08, -0.08, 2.5])
def test_a_near_clock_offset_is_estimated_and_offered(tmp_path, shift):
    folder = folder_of(tmp_path, shift=shift)
    (finding,) = aligned(folder).findings
    assert f"{-shift:+.3f} s" in finding.text
    assert not aligned(folder, align=["clock"]).findings


@pytest.mark.parametrize(
    ("world", "body", "kinds"),
    [(WORLD, poses.IDENTITY, "world"), (poses.IDENTITY, BODY, "body"), (WORLD, BODY, "world,body")],
)
def test_fixed_offsets_are_named_before_training_and_fitted_on_request(
    tmp_path, world, body, kinds
):
    spoiled = ESTIMATE.copy()
    spoiled[::15] = BODY
    folder = folder_of(tmp_path, poses.compose(poses.compose(world, TRUTH), body), spoiled)
    with pytest.raises(TrainingError, match=f"a fixed {kinds[:4]}.*--align {kinds} to fit"):
        ep.train(folder)
    assert_true(aligned(folder, align=kinds.split(",")).truth)


def test_a_clock_offset_is_found_behind_both_frames(tmp_path):
    folder = folder_of(tmp_path, poses.compose(poses.compose(WORLD, TRUTH), BODY), shift=0.08)
    assert [finding.kinds for finding in aligned(folder).findings] == [
        ("clock",),
        ("world", "body"),
    ]
    assert_true(aligned(folder, align=["auto"]).truth, 0.004)


def test_drifting_odometry_is_named_and_not_learned(tmp_path):
    drift = np.cumsum(NOISE + np.array([2e-4, 0, 0, 0, 0, 0]), 0) * [1, 1, 1, 0.1, 0.1, 0.1]
    path = poses.moved(TRUTH, [0, 0, -1.0, 0, 0, 0])
    folder = folder_of(tmp_path, poses.compose(WORLD, path), poses.moved(path, drift))
    with pytest.raises(TrainingError, match=r"drifts.*Train with --relative"):
        ep.train(folder, ep.TrainingSettings(lineup={"align": ["world"]}))
    _, findings, _, caveats, _ = aligned(folder, align=["world", "drift"])
    assert not findings
    assert caveats == [Caveat.FITTED, Caveat.DRIFT]


@pytest.mark.parametrize("in_camera", [True, False])
def test_a_slow_error_of_an_estimator_that_cannot_drift_is_noise(tmp_path, in_camera):
    truth = (
        poses.moved(np.array([0, 0, 1.0, 0, 0, 0, 1]), 0.05 * WAVES)
        if in_camera
        else np.tile(WORLD, (900, 1))
    )
    slow = 0.02 * np.sin(np.arange(900) / 150)[:, None] * np.eye(6)[2]
    _, findings, notes, *_ = aligned(
        folder_of(tmp_path, truth, poses.moved(truth, slow + NOISE / 10))
    )
    assert findings == notes == []


def slow_run(tmp_path, shift):
    rng, t = np.random.default_rng(3), np.arange(900)[:, None] / 20
    waves = np.sin(t * rng.uniform(0.1, 0.4, 6) + rng.uniform(0, 6, 6))
    truth = poses.moved(np.array([0, 0, 0.9, 0, 0, 0, 1]), waves * np.repeat([0.1, 0.5], 3))
    return folder_of(tmp_path, truth, poses.moved(truth, NOISE * np.repeat([2, 20], 3)), shift)


@pytest.mark.parametrize("shift", [0.4, -0.7, 1.5])
def test_a_clock_offset_is_found_in_slow_motion(tmp_path, shift):
    (finding,) = aligned(slow_run(tmp_path, shift)).findings
    assert float(finding.text.split(" need ")[1].split()[0]) == pytest.approx(-shift, abs=0.03)


def test_a_clock_search_that_ends_on_its_bound_has_failed(tmp_path, monkeypatch):
    monkeypatch.setattr("evidential_pose.recordings.alignment.clock.REACH", 0.1)
    monkeypatch.setattr(
        "evidential_pose.recordings.alignment.reference.rough_offset", lambda *_: None
    )
    with pytest.raises(
        RecordingError, match=r"does not show the reference's clock.*--clock-offset"
    ):
        aligned(slow_run(tmp_path, 0.4), align=["clock"])


@pytest.mark.parametrize("rows", [range(300, 420), range(50, 56), range(700, 900)])
def test_a_reference_that_repeats_its_last_pose_is_dropped_and_counted(tmp_path, rows):
    reference = TRUTH.copy()
    reference[rows] = TRUTH[rows.start - 1]
    truth, _, notes, *_ = aligned(folder_of(tmp_path, reference))
    assert np.flatnonzero(np.isnan(truth[:, 0])).tolist() == list(rows)
    assert f"repeats its last pose in {len(rows)} rows" in notes[0]


@pytest.mark.parametrize(
    "rows",
    [np.r_[:300, [300] * 200, 300:700], np.r_[:700, [700] * 200], np.arange(900) // 4 * 4],
    ids=["a pause", "a stop", "a slower source"],
)
def test_a_reference_that_truly_stands_still_is_kept(tmp_path, rows):
    truth = aligned(folder_of(tmp_path, TRUTH[rows], poses.moved(TRUTH[rows], NOISE))).truth
    assert np.isfinite(truth).all()


@pytest.mark.parametrize("world", [poses.IDENTITY, WORLD])
@pytest.mark.parametrize(
    ("factor", "words"), [(1e3, "reference's.* 1000 .*millim"), (0.01, "estimate's.* 100 .*centim")]
)
def test_a_wrong_unit_is_named(tmp_path, world, factor, words):
    reference = poses.compose(world, TRUTH) * np.r_[[factor] * 3, 1, 1, 1, 1]
    with pytest.raises(RecordingError, match=words):
        aligned(folder_of(tmp_path, reference), align=["auto"])


def test_a_reference_in_another_frame_is_named_or_carried_by_the_camera(tmp_path):
    camera, messages = (
        poses.compose(WORLD, poses.inverse(TRUTH)),
        bags.pose_topics(STAMPS, pose=ESTIMATE),
    )
    for stamp, pose in zip(STAMPS, camera, strict=True):
        truth = bags.pose_stamped(stamp, WORLD)
        truth.header.frame_id = "base"
        messages += [("/truth", stamp, truth)]
        messages += [("/tf", stamp, bags.tf(bags.transform(stamp, pose, "base", "camera")))]
    bag = bags.write_bag(tmp_path / "bag", messages)
    with pytest.raises(RecordingError, match=r"in 'camera'.*in 'base'.*--camera /tf:base:camera"):
        ep.train(bag)
    assert "--camera /tf:base:camera" in ep.inspect(bag)["train"]
    recording = read_recording(bag, ep.Sources(camera="/tf:base:camera"))
    assert_true(align_reference(recording, ep.LineupSettings()).truth, 1e-9)
    both = bags.write_bag(tmp_path / "both", messages + bags.pose_topics(STAMPS[:2], gt=TRUTH))
    assert "if /truth is the object in the fixed frame" in ep.inspect(both)["notes"][0]


@pytest.mark.parametrize("last", [0, STAMPS[300]])
def test_evaluate_names_stamps_that_stop(tmp_path, pose_model, last):
    messages = bags.pose_topics(STAMPS, truth=TRUTH)
    messages += [
        ("/pose", t, bags.pose_stamped(min(t, last), e))
        for t, e in zip(STAMPS, ESTIMATE, strict=True)
    ]
    try:
        said = ep.evaluate(pose_model, bags.write_bag(tmp_path / "bag", messages)).summary()
    except RecordingError as error:
        said = str(error)
    assert f"the stamps stop advancing at {last / 1e9:.3f} s" in said


def test_occlusions_and_gaps_of_the_reference_are_counted(tmp_path):
    reference = TRUTH.copy()
    reference[100:110] = 0
    folder = write_folder(tmp_path / "run", STAMPS, estimate=ESTIMATE)
    kept = np.r_[:110, 150:900]
    (write_folder(tmp_path / "other", STAMPS[kept], reference[kept]) / "reference.tum").rename(
        folder / "reference.tum"
    )
    truth, _, (note,), *_ = aligned(folder)
    assert np.flatnonzero(np.isnan(truth[:, 0])).tolist() == list(range(100, 150))
    assert "50 of 900" in note
    assert "10 unusable rows" in note


def test_a_still_object_seen_from_a_wrist_needs_no_motion_capture(tmp_path, pose_model):
    camera, spoiled = poses.compose(WORLD, poses.inverse(TRUTH)), ESTIMATE.copy()
    spoiled[::5] = BODY
    messages = bags.pose_topics(STAMPS, pose=spoiled)
    messages += [
        ("/tf", t, bags.tf(bags.transform(t, c, "base", "camera")))
        for t, c in zip(STAMPS, camera, strict=True)
    ]
    bag, sources = (
        bags.write_bag(tmp_path / "bag", messages),
        ep.Sources(reference="still:/tf:base:camera"),
    )
    assert_true(align_reference(read_recording(bag, sources), ep.LineupSettings()).truth, 3e-4)
    evaluation = ep.evaluate(pose_model, bag, sources=sources, device="cpu")
    assert "a constant bias cannot be seen" in evaluation.summary()
    assert evaluation.verdict.grade != "good"


@pytest.mark.parametrize(("factor", "relative"), [(0.37, False), (2.5, False), (0.37, True)])
def test_the_scale_of_monocular_slam_is_named_and_the_remedy_fits_it(tmp_path, factor, relative):
    estimate = ESTIMATE * np.repeat([factor, 1], [3, 4])
    reference = poses.compose(poses.compose(WORLD, TRUTH), BODY)
    recording, settings = (
        read_recording(folder_of(tmp_path, reference, estimate)),
        ep.LineupSettings(),
    )
    told = align_reference(recording, settings, relative=relative).told(settings)[-1]
    assert float(told.split("scale is ")[1].split()[0]) == pytest.approx(factor, rel=0.01)
    kinds = told.split("--align ")[1].split()[0].split(",")
    fitted = align_reference(recording, ep.LineupSettings(align=kinds), relative=relative)
    assert not fitted.findings
    errors = poses.error(*(poses.steps(path, 20) for path in (fitted.truth, estimate)))
    assert np.median(np.abs(errors)) < 0.002 * max(factor, 1)


@pytest.mark.parametrize(("scale", "slope", "is_named"), [(1, 0.4, False), (1.25, 0, True)])
def test_an_error_that_follows_a_short_approach_is_no_scale(tmp_path, scale, slope, is_named):
    """But a tag of the wrong size is one, since it shows in the range too."""
    approach = 0.05 * np.sin(np.arange(900) / 100)[:, None] * np.eye(6)[2]
    truth = poses.moved(np.array([0, 0, 0.55, 0, 0, 0, 1]), approach)
    estimate = poses.moved(truth, slope * approach + NOISE) * np.repeat([scale, 1], [3, 4])
    findings = aligned(folder_of(tmp_path, truth, estimate)).findings
    assert any("scale" in finding.kinds for finding in findings) == is_named

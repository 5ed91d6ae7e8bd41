import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation
from support import QUICK, frames_of, join, kind_of, noisy_run, rotation_of, write_folder

import evidential_pose as ep
from evidential_pose.errors import SettingsError
from evidential_pose.geometry import poses
from evidential_pose.geometry.symmetry import Symmetry, SymmetryGroup

WIDTHS = [0.015] * 3 + [0.06] * 3
FAR = [0.3, 0, 0, *Rotation.from_rotvec([0.5, 0, 1]).as_quat()]


def settings(**tolerance):
    return ep.TakeoverSettings(tolerance={"half_widths": WIDTHS} | tolerance)


def really_missed(truth, output, grasp):
    """By composing whole poses, with nothing linearised."""
    wanted, reached = (poses.compose(p, np.array(grasp, float)) for p in (truth, output))
    return (np.abs(poses.in_body(poses.error(wanted, reached), reached)) > WIDTHS).any(1)


@pytest.mark.parametrize("grasp", [[0, 0, 0, 0, 0, 0, 1], FAR])
@pytest.mark.parametrize("hand_eye", [0, 0.006])
def test_risk_is_the_real_miss_rate_and_the_promise_holds(pose_model, grasp, hand_eye):
    _, truth, estimate = noisy_run(80, 6000)
    stds = hand_eye * np.array([0.3, 0.3, 0.3, 0.7, 0.7, 0.7])
    truth = poses.compose(
        poses.moved(poses.IDENTITY, np.random.default_rng(0).normal(0, stds, (6000, 6))), truth
    )
    predictor = ep.Predictor(
        pose_model, settings(grasp_pose=grasp, fixed_covariance=stds**2), "cpu"
    )
    result = predictor.run(frames_of(estimate))
    missed = really_missed(truth, result.poses, grasp)
    assert missed.mean() > 0.1
    assert result.risk.mean() == pytest.approx(missed.mean(), abs=0.03)
    assert result.takeover.mean() < 0.5
    assert missed[~result.takeover].mean() <= 0.05


def test_a_new_tolerance_applies_to_the_latest_estimate_both_ways(pose_model):
    predictor = ep.Predictor(pose_model, settings(half_widths=[1e-4] * 6), "cpu")
    assert predictor.configure(settings()) == 1
    predictor.configure(settings(half_widths=[1e-4] * 6))
    for frame in frames_of(noisy_run(81, 100)[2]):
        assert predictor.update(frame).takeover
    assert predictor.configure(settings()) < 0.01
    assert not predictor.flag.reason
    assert predictor.configure(settings(max_risk=1e-6)) < 0.01
    assert kind_of(predictor.flag.reason) == "unsupported"
    predictor.interrupt("stale: test")
    assert (predictor.configure(settings()), predictor.flag.reason) == (1, "stale: test")


def test_reasons_name_the_axis_and_the_action(pose_model):
    estimate = noisy_run(82, 200)[2]
    estimate[100] = poses.compose(estimate[100], np.array([0, 0.3, 0, 0, 0, 0, 1]))
    widths = [np.inf, 0.012, np.inf, np.inf, np.inf, np.inf]
    reasons = (
        ep.Predictor(pose_model, settings(half_widths=widths), "cpu")
        .run(frames_of(estimate))
        .reasons
    )
    noisy = [reason for reason in reasons if kind_of(reason) == "noisy"]
    assert len(noisy) > 10
    assert all(reason.endswith("most on y; look again") for reason in noisy)
    assert reasons[100].endswith("tolerances, most on y")
    actions = [
        ep.action_for(reason) for reason in ("", noisy[0], "unfamiliar: x", "frozen: x", "new: x")
    ]
    assert actions == ["go", "look_again", "call_person", "call_person", "call_person"]


def test_an_old_stamp_takes_over_only_when_a_maximum_age_is_set(pose_model):
    frames = list(frames_of(noisy_run(83, 50)[2]))
    for max_age, expected in ((np.inf, ""), (1.0, "stale")):
        predictor = ep.Predictor(pose_model, ep.TakeoverSettings(max_age=max_age), "cpu")
        *_, last = (predictor.update(frame, frame.stamp_ns + 2 * 10**9) for frame in frames)
        assert kind_of(last.reason) == expected


def test_ranking_gives_the_nodes_risk_for_each_candidate(pose_model):
    fixed, predictor = [1e-6] * 6, ep.Predictor(pose_model, device="cpu")
    *_, last = map(predictor.update, frames_of(noisy_run(84, 170)[2]))
    grasps, widths = [FAR, [0, 0, 0, 0, 0, 0, 1], FAR], [WIDTHS, WIDTHS, [0.2] * 5 + [np.inf]]
    ranking = ep.rank_grasps(pose_model, last.pose, last.covariance, grasps, widths, fixed)
    expected = [
        predictor.configure(settings(grasp_pose=g, half_widths=w, fixed_covariance=fixed))
        for g, w in zip(grasps, widths, strict=True)
    ]
    np.testing.assert_allclose(ranking.risk, expected, atol=1e-4)
    assert ranking.order.tolist() == [2, 1, 0]
    for bad in (
        [np.zeros(36), grasps, widths],
        [last.covariance, [[0] * 7], WIDTHS],
        [last.covariance, grasps, widths[:2]],
    ):
        with pytest.raises(SettingsError):
            ep.rank_grasps(pose_model, last.pose, *bad)


def test_evaluate_tabulates_thresholds_and_suggests_one_that_works(pose_model, tmp_path):
    folder = write_folder(tmp_path / "run", *noisy_run(85, 1500))
    evaluation = ep.evaluate(pose_model, folder, settings(), device="cpu")
    shares = np.reshape([row["accepted"] for row in evaluation.figures["thresholds"]], (5, 4))
    assert (np.diff(shares, axis=0) >= 0).all()
    assert shares[0, 0] < shares[2, 1]
    assert shares[-1, -1] > 0.95
    assert 0 <= shares[2, 1] - evaluation.figures["accepted"] < 0.1  # Hysteresis costs the rest.
    assert evaluation.suggested_parameters() in evaluation.summary()
    suggested = ep.TakeoverSettings(
        **yaml.safe_load(evaluation.suggested_parameters())["/**"]["ros__parameters"]
    )
    assert ep.evaluate(pose_model, folder, suggested, device="cpu").figures["accepted"] > 0.45


@pytest.mark.parametrize(
    ("symmetries", "group"),
    [
        ([((0, 0, 1), 4), ((1, 0, 0), 2)], "D4"),
        ([((0, 0, 2), 4), ((1, 1, 1), 3)], "O"),
        ([((0, 0, 1), 0)], "C1440"),
    ],
)
def test_the_nearest_look_alike_agrees_with_scipy(symmetries, group):
    a, b = (join(np.zeros((30, 3)), Rotation.random(30, seed)) for seed in (0, 1))
    found = SymmetryGroup([Symmetry(*pair) for pair in symmetries]).nearest(a, b)
    expected = (rotation_of(b).inv() * rotation_of(a)).reduce(right=Rotation.create_group(group))
    np.testing.assert_allclose(
        np.linalg.norm(poses.error(found, b), axis=1), expected.magnitude(), atol=1e-4
    )


@pytest.mark.parametrize(
    "symmetries",
    [[((0, 0, 0), 2)], [((1, 0, 0), 0), ((0, 1, 0), 0)], [((1, 0, 0), 5), ((0, 1, 0), 7)]],
)
def test_an_impossible_symmetry_is_refused(symmetries):
    with pytest.raises(SettingsError, match="symmetr"):
        ep.TrainingSettings(symmetries=symmetries)


def test_a_can_that_spins_and_flips_is_no_error(tmp_path):
    def run(seed):
        stamps, truth, estimate = noisy_run(seed, 500, bursts=False)
        rng = np.random.default_rng(seed)
        spins = Rotation.from_euler(
            "ZX", np.c_[rng.uniform(0, 7, 500), np.pi * rng.integers(2, size=500)]
        )
        estimate = poses.compose(estimate, join(np.zeros((500, 3)), spins))
        return write_folder(tmp_path / str(seed), stamps, truth, estimate)

    training = QUICK.updated({"symmetries": [{"axis": [0, 0, 1]}, {"axis": [1, 0, 0], "order": 2}]})
    ep.train([run(seed) for seed in range(5)], training, device="cpu", progress=False).save(
        tmp_path / "m"
    )
    model, folder = ep.load_model(tmp_path / "m"), run(9)
    strict = settings(grasp_pose=[0.05, 0, 0, 0, 0, 0, 1]).updated({"max_rotation_std": 0.1})
    figures, result = (
        ep.evaluate(model, folder, strict, device="cpu").figures,
        ep.predict(model, folder, device="cpu"),
    )
    assert (figures["missed_output"], figures["flip_axis"]) == (0, None)
    assert figures["accepted"] > 0.95
    assert 0.93 < figures["coverage"] < 0.99
    axes, (values, vectors) = (
        rotation_of(result.poses).apply([0, 0, 1]),
        np.linalg.eigh(result.covariance[:, 3:, 3:]),
    )
    assert values[:, 2].min() > np.pi**2
    assert 0 < values[:, 0].min() < values[1:, 1].max() < 0.02**2  # The first has no past.
    assert np.abs((vectors[..., 2] * axes).sum(1)).min() > 0.9999
    np.testing.assert_array_equal(result.covariance, result.aleatoric + result.epistemic)

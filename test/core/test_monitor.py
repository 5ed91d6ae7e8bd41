"""The monitor, on a precise estimator. It serves a model of any format."""

import numpy as np
import pytest
from support import (
    PERIOD_NS,
    PRECISE,
    QUICK,
    START_NS,
    coverage,
    errors_in,
    frames_of,
    kind_of,
    white_run,
    write_folder,
)

import evidential_pose as ep
from evidential_pose.core.assumptions import Assumptions
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.core.prediction import blank_predictions
from evidential_pose.geometry import poses
from evidential_pose.simulation import simulate
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.causes import find_causes

TOLERANCE, AXES, ROWS = ep.Tolerance(), np.eye(6), np.arange(400)[:, None]
STEPS = [0.06 * AXES[0], 0.1 * AXES[1], -0.08 * AXES[2], 0.4 * AXES[3], 1.0 * AXES[5]]


@pytest.fixture(params=["precise_model", "format1_model"])
def model(request):
    return request.getfixturevalue(request.param)


def run(model, estimate, **settings):
    return ep.Predictor(model, ep.TakeoverSettings(**settings), "cpu").run(frames_of(estimate))


def wrongly_accepted(truth, result, tolerance=TOLERANCE):
    return np.flatnonzero((errors_in(tolerance, truth, result.poses) > 1) & ~result.takeover)


def accepted_coverage(truth, result):
    down = ~result.takeover
    errors = poses.error(truth[down], result.poses[down])
    solved = np.linalg.solve(result.covariance[down], errors[..., None])[..., 0]
    return ((errors * solved).sum(1) <= 12.5916).mean()


def test_ordinary_input_trips_nothing(model):
    _, truth, estimate = white_run(20)
    result = run(model, estimate)
    assert not result.takeover[ep.TakeoverSettings().recovery_frames :].any()
    assert 0.88 < coverage(truth, result) < 0.995


@pytest.mark.parametrize("step", STEPS)
def test_a_spike_is_flagged_and_gets_no_tight_covariance(model, step):
    _, truth, estimate = white_run(21)
    result = run(model, poses.moved(estimate, (ROWS == 200) * step))
    assert kind_of(result.reasons[200]) == "jump"
    assert np.sqrt(step @ result.covariance[200] @ step) > step @ step / 4
    assert not len(wrongly_accepted(truth, result))
    assert not result.takeover[210:].any()


@pytest.mark.parametrize("step", STEPS)
def test_a_step_is_a_jump_at_once_and_a_latch_keeps_it(model, step):
    _, truth, estimate = (
        v if v.ndim == 1 else poses.moved(v, (ROWS >= 200) * step) for v in white_run(22)
    )
    result = run(model, estimate)
    assert [kind_of(reason) for reason in result.reasons[199:201]] == ["", "jump"]
    assert not len(wrongly_accepted(truth, result))
    assert run(model, estimate, latch=True).takeover[200:].all()


@pytest.mark.parametrize("step", [*STEPS, 0.12 * AXES[2]])
def test_the_demos_tracker_is_flagged_on_a_steps_first_frame(tracker_model, step):
    """It is precise while it sees the box, though its training has bursts of far larger errors."""
    sim, steps = simulate(20, 4), (ROWS[:120] >= 70) * step
    frames = ep.Frames(sim.stamps_ns, poses.moved(sim.estimates, steps), sim.features)
    result = ep.Predictor(tracker_model, device="cpu").run(frames)
    assert [kind_of(reason) for reason in result.reasons[69:71]] == ["", "jump"]
    assert not len(wrongly_accepted(poses.moved(sim.truth, steps), result))
    assert not result.takeover[-1]


@pytest.mark.parametrize(("speed", "every"), [(1.0, 1), (0.3, 1), (0.3, 3), (0.3, 6)])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_lagging_filter_gives_way_to_the_input(tracker_model, speed, every, axis):
    sim, rows = simulate(23, 4), slice(None, None, every)
    swing = 0.15 * np.sin(ROWS[:120] / 30 * speed / 0.15) * AXES[axis]
    truth, given = (poses.moved(v, swing)[rows] for v in (sim.truth, sim.estimates))
    frames = ep.Frames(sim.stamps_ns[rows], given, sim.features[rows])
    result = ep.Predictor(tracker_model, device="cpu").run(frames)
    assert result.takeover.mean() < 0.6
    assert not len(wrongly_accepted(truth, result))
    assert accepted_coverage(truth, result) >= 0.85


def test_the_covariance_follows_twice_the_noise(model):
    _, truth, estimate = white_run(24, noise=2 * PRECISE)
    assert coverage(truth, run(model, estimate)) > 0.85


def test_the_flag_stays_up_until_a_bad_start_is_outvoted(model):
    _, truth, estimate = white_run(25)
    result = run(model, poses.moved(estimate, (ROWS < 2) * 0.15 * AXES[0]))
    assert result.takeover[:5].all()
    assert not len(wrongly_accepted(truth, result))
    assert not result.takeover[100:].any()


@pytest.mark.parametrize("in_turn", [True, False])
def test_two_objects_on_one_topic_keep_the_flag_up(model, in_turn):
    _, _, estimate = white_run(26)
    other = ROWS % 2 if in_turn else np.random.default_rng(1).integers(2, size=(400, 1))
    result = run(model, poses.moved(estimate, (ROWS > 100) * other * 0.08 * AXES[0]))
    assert not result.takeover[100]
    assert result.takeover[110:].all()


@pytest.mark.parametrize("jitter", [0, 1e-12, 1e-8, 1e-5])
@pytest.mark.parametrize(("start", "kept"), [(100, 1), (100, 2), (100, 5), (1, 1)])
def test_a_stuck_estimator_is_frozen_and_never_lowers_the_flag(model, jitter, start, kept):
    estimate = white_run(27, 200)[2]
    estimate[start - 1, 0] += 0.1 * (kept == 1)  # The flag is up as it sticks.
    estimate[start:] = np.resize(estimate[start - kept : start], (200 - start, 7))
    estimate[start:, :3] += jitter * np.random.default_rng(0).standard_normal((200 - start, 3))
    result = run(model, estimate)
    assert {kind_of(reason) for reason in result.reasons[start + 5 :]} == {"frozen"}
    assert kept > 1 or result.takeover[start:].all()


@pytest.mark.parametrize("columns", [slice(3), slice(3, 7)])
@pytest.mark.parametrize("speed", [0, 0.001])
def test_an_estimator_that_coasts_or_sticks_in_part_is_frozen(model, columns, speed):
    estimate = white_run(27, 200)[2]
    coasting = poses.moved(estimate[99], speed * ROWS[1:101] * np.ones(6))
    estimate[100:, columns] = coasting[:, columns]
    reasons = run(model, estimate).reasons
    assert (reasons[99], {kind_of(reason) for reason in reasons[106:]}) == ("", {"frozen"})


def test_a_smooth_estimator_that_creeps_to_a_halt_and_on_is_not_frozen(model):
    speed = 0.002 * np.exp(-np.minimum(ROWS, 300) / 45)
    result = run(model, poses.moved(np.array([0, 0, 1.0, 0, 0, 0, 1]), speed.cumsum(0) * AXES[0]))
    assert result.answered.all()


def test_stuck_features_are_frozen_and_a_feature_model_sees_a_step(keypoint_model):
    _, _, estimate = white_run(28, 200, PRECISE / 2)
    estimate[100:, 1] -= 0.1
    points = estimate[:, None, :3] + 0.3 * poses.matrices(estimate).swapaxes(1, 2)
    features = points.reshape(200, 9)
    features[150:] = features[150] + 1e-6 * np.random.default_rng(0).standard_normal((50, 9))
    result = ep.Predictor(keypoint_model, device="cpu").run(frames_of(None, features))
    assert [kind_of(result.reasons[row]) for row in (99, 100, 149, 160)] == [
        *("", "jump", "", "frozen")
    ]


def test_the_thesis_method_is_guarded_too(thesis_model):
    estimate = poses.moved(white_run(29)[2], (ROWS >= 200) * 0.3 * AXES[0])
    assert kind_of(run(thesis_model, estimate).reasons[200]) == "jump"


def test_an_erratic_estimators_outliers_are_filtered_without_a_takeover(tmp_path):
    def erratic(seed):
        stamps, truth, estimate = white_run(seed, 600, 2 * PRECISE)
        rng = np.random.default_rng(seed)
        wild = (rng.random((600, 1)) < 0.06) * rng.standard_normal((600, 6))
        return stamps, truth, poses.moved(estimate, wild * [0.1, 0.1, 0.6, 1.5, 1.5, 1.5])

    runs = [write_folder(tmp_path / str(k), *erratic(k)) for k in range(6)]
    _, truth, estimate = erratic(9)
    result = run(ep.train(runs, QUICK, progress=False), estimate)
    assert result.takeover[errors_in(TOLERANCE, truth, estimate) > 1].mean() < 0.2
    assert not len(wrongly_accepted(truth, result))


@pytest.mark.parametrize("size", [1.2, 3, 8])
@pytest.mark.parametrize(("axis", "is_believed"), [(0, False), (4, False), (2, True)])
def test_a_long_mean_is_not_believed_against_recent_poses_but_for_its_range(
    size, axis, is_believed
):
    """The estimator is so erratic that none of the monitor's limits is ever reached."""
    manifest = ep.load_model("untrained").manifest
    limits = {f"{name}_limit": (1e6,) * 3 for name in ("jump", "lag", "wander", "swap")}
    monitor = Monitor(
        manifest.model_copy(update={"monitoring": manifest.monitoring.model_copy(update=limits)})
    )
    monitor.assume(Assumptions(is_still=True))
    place, predictions = np.array([0, 0, 1.0, 0, 0, 0, 1]), blank_predictions(400)
    creep = size * TOLERANCE.half_widths[axis] * (ROWS / 200 - 0.5).clip(0, 1) * AXES[axis]
    given = poses.moved(place, creep + np.random.default_rng(0).normal(0, 2 * PRECISE, (400, 6)))
    predictions["pose"], predictions["measured"] = place, given
    predictions["aleatoric"] = predictions["epistemic"] = predictions["covariance"] = 1e-6 * AXES
    monitor.check(frames_of(given), predictions)
    doubted = set(find_causes(Box(TOLERANCE), 0.05, 1.0, predictions))
    assert not doubted & set(range(100))
    assert not doubted if is_believed else doubted >= set(range(340, 400))


def test_faults_in_training_teach_neither_the_monitor_nor_the_covariance(tmp_path, precise_model):
    def flipping(seed):
        stamps, truth, estimate = white_run(seed)
        flips = (ROWS > 330) * (ROWS // 3 % 2) * np.array([0.3, 0, 0, 0, 0, 2.0])
        return stamps, truth, poses.moved(estimate, flips * (seed % 3 > 0))

    runs = [write_folder(tmp_path / str(k), *flipping(k)) for k in range(6)]
    _, truth, estimate = flipping(10)
    result, clean = (
        run(m, estimate) for m in (ep.train(runs, QUICK, progress=False), precise_model)
    )
    assert np.median(result.covariance[:300, 0, 0] / clean.covariance[:300, 0, 0]) < 10
    assert not len(wrongly_accepted(truth, result))


def test_another_place_is_served_and_a_longer_range_gets_a_wider_covariance(precise_model):
    estimate = white_run(30)[2]
    here, aside, further = (
        run(precise_model, poses.moved(estimate, step))
        for step in (0 * AXES[0], [0.5, -0.3, -0.2, 0, 0, 1.5], 0.55 * AXES[2])
    )
    assert max(aside.takeover.mean(), further.takeover.mean()) < 0.05
    assert np.median(further.covariance[:, 2, 2] / here.covariance[:, 2, 2]) > 2


def drive(seed, count, start=(2.0, 1.0)):
    yaw = np.cumsum(0.005 + 0.012 * np.sin(np.arange(count) / 100 + seed))
    truth = poses.moved(poses.IDENTITY, yaw[:, None] * AXES[5])
    truth[:, :2] = start + 0.02 * np.c_[np.cos(yaw), np.sin(yaw)].cumsum(0)
    noise = np.random.default_rng(seed).normal(0, 0.004, (count, 6))
    return START_NS + PERIOD_NS * np.arange(count), truth, poses.moved(truth, noise)


@pytest.fixture(scope="module")
def localiser(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("drive") / "run", *drive(0, 3000))
    return ep.Predictor(ep.train(folder, QUICK, progress=False), device="cpu")


@pytest.mark.parametrize("start", [(300.0, -120.0), (-1.0, -0.1)])
def test_a_new_route_is_served_even_through_the_origin(localiser, start):
    assert localiser.run(frames_of(drive(4, 600, start)[2])).takeover.mean() < 0.05


@pytest.mark.parametrize("clear", ["reset", "acknowledge"])
@pytest.mark.parametrize(("lost", "turn"), [(0, 0), (10, 2), (200, 0)])
def test_a_map_that_restarts_holds_the_flag_until_it_is_cleared(localiser, lost, turn, clear):
    stamps, _, estimate = drive(1, 600)
    estimate[300:] = poses.compose(poses.inverse(estimate[300]), estimate[300:])
    estimate[300:] = poses.compose(poses.moved(poses.IDENTITY, turn * AXES[5]), estimate[300:])
    estimate[300, :3] = 0
    stamps[300:] += lost * PERIOD_NS
    frames = ep.Frames(stamps, estimate)
    result = localiser.run(frames.select(slice(550)))
    assert (result.takeover[299], result.takeover[300:].all()) == (False, True)
    assert (kind_of(result.reasons[-1]), ep.action_for(result.reasons[-1])) == (
        *("new_map", "call_person"),
    )
    assert localiser.ask(ep.Tolerance(half_widths=[9] * 6)).action == "call_person"
    localiser.reset() if clear == "reset" else localiser.acknowledge()
    assert not [localiser.update(frame) for frame in frames.select(slice(550, None))][-1].takeover


def test_a_localiser_that_speaks_only_after_motion_is_served_at_every_tolerance(tmp_path):
    def route(seed):
        """It drives or turns on the spot, by a quarter of a metre or a radian each time."""
        rng = np.random.default_rng(seed)
        turning = np.repeat(rng.random(100) < 0.3, 6)
        yaw = np.cumsum(0.25 * turning)
        truth = poses.moved(poses.IDENTITY, yaw[:, None] * AXES[5])
        truth[:, :2] = 5 + np.cumsum(0.25 * ~turning[:, None] * np.c_[np.cos(yaw), np.sin(yaw)], 0)
        stamps = START_NS + np.cumsum(rng.integers(4, 8, 600)) * 10**8
        return stamps, truth, poses.moved(truth, rng.normal(0, 0.01, (600, 6)) * [1, 1, 0, 0, 0, 1])

    runs = [write_folder(tmp_path / str(k), *route(k)) for k in range(4)]
    model, (stamps, _, estimate) = ep.train(runs, QUICK, progress=False), route(9)
    for width in (0.075, 0.1, 0.5, 1.5):
        settings = ep.TakeoverSettings(tolerance={"half_widths": [width] * 3 + [0.1] * 3})
        result = ep.Predictor(model, settings, "cpu").run(ep.Frames(stamps, estimate))
        assert result.takeover.mean() < 0.04


@pytest.mark.parametrize("parked", [0, 30])
def test_a_localiser_that_restarts_away_from_the_origin_calls_a_person(localiser, parked):
    stamps, _, estimate = drive(1, 600)
    estimate[300:] = estimate[:300]
    stamps[300:] += parked * 10**9
    result = localiser.run(ep.Frames(stamps, estimate))
    assert result.takeover[300:].all() and kind_of(result.reasons[-1]) == "new_map"


def test_one_outlier_at_the_identity_is_no_new_map(localiser):
    estimate = drive(1, 200)[2]
    estimate[100] = [0.01, 0, 0, 0, 0, 0, 1]
    assert localiser.run(frames_of(estimate)).takeover[[100, 120]].tolist() == [True, False]

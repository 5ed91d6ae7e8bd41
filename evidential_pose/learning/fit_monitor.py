"""Fit the monitor to held-out predictions, by running it over them. No torch."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter, median_filter

from evidential_pose.arrays import Bools, Floats
from evidential_pose.core.assumptions import Assumptions
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.core.monitor.state import Statistics
from evidential_pose.core.prediction import Prediction
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.model.declared import NEVER
from evidential_pose.model.manifest import Caveat, Manifest
from evidential_pose.model.monitoring import (
    LIMIT,
    MEAN_LIMIT,
    Monitoring,
    in_groups,
    robust_variances,
)
from evidential_pose.model.odometry import frames_in
from evidential_pose.records import Records, joined
from evidential_pose.settings import Motion, PoseOf

MARGIN, OFTEN, SELDOM = 1.2, 0.99, 0.998
"""A limit is this margin over a quantile of the held-out frames: the second, where a false alarm
costs more than its own frame."""
WANDER_MARGIN = 1.7
"""A further one. An estimator wanders in whole runs, of which there are few."""
OFF = (NEVER,) * 3
SLOW, UNSEEN_SHARE = 15, 0.5
"""An error that outlasts so many frames hangs on the view. This share of such errors is taken to
remain in the mean over all views."""
TRAVEL_SECONDS, TRAVEL_ERRORS, TRAVEL_SHARE = 2.0, 2.0, 0.3
"""A part moves if, in that time, it often goes so many of the input's errors, and that share of
how far it goes in the camera. Less may be the error of the camera's poses."""


def monitored(
    manifest: Manifest, runs: Sequence[Run], predictions: Records[Prediction]
) -> tuple[Records[Prediction], Records[Statistics]]:
    """Return what the monitor makes of the predictions for the runs' frames that have a truth."""
    served, start, statistics = predictions.copy(), 0, []
    declared = manifest.monitoring
    for run in runs:
        frames, monitor = run.frames.select(run.known), Monitor(manifest)
        monitor.assume(Assumptions(declared.motion == "still", declared.pose_of == "robot"))
        statistics.append(monitor.check(frames, served[start : (start := start + len(frames))]))
    return served, joined(statistics)


def fit_monitor(
    manifest: Manifest, dataset: Dataset, predictions: Records[Prediction]
) -> Monitoring:
    """Return the parameters under which these runs are healthy. What was declared stays."""
    runs, inputs, declared = dataset.runs, manifest.inputs, manifest.monitoring
    truth = np.concatenate([run.truth[run.known] for run in runs])
    follows_camera = bool(manifest.tracking and manifest.tracking.follows_camera)
    is_object = not dataset.names_a_robot and (follows_camera or poses.is_seen_by_camera(truth))
    pose_of: PoseOf = "object" if is_object else "robot"
    pose_of = pose_of if declared.pose_of == "auto" else declared.pose_of
    given = (
        np.concatenate([r.given[r.known] for r in runs])
        if inputs.takes_pose
        else predictions["pose"]
    )
    errors = poses.error(inputs.symmetry().nearest(truth, given), given)
    found = Monitoring(
        motion=_motion(runs, errors, follows_camera, inputs.period)
        if declared.motion == "auto"
        else declared.motion,
        pose_of=pose_of,
        noise=in_groups(np.median(errors**2, 0) / 0.455, pose_of == "robot").tolist(),
    )
    if not inputs.takes_pose:  # Its views may be unrelated, so its own errors stand for the noise.
        return found

    is_healthy = _healthy(
        predictions, inputs.symmetry().nearest(truth, predictions["pose"]), inputs.axes
    )

    def statistics(**changes: object) -> Records[Statistics]:
        trial = manifest.model_copy(update={"monitoring": found.model_copy(update=changes)})
        return monitored(trial, runs, predictions)[1][is_healthy]

    def limits(values: Floats, least: float, level: float) -> list[float]:
        return list(np.maximum(MARGIN * np.quantile(values, level, 0), least))

    # Each round depends on what the one before has found.
    noises = statistics(jump_limit=OFF, wander_limit=OFF)["noise"].clip(1e-14)
    changes = {"noise": np.median(noises, 0).tolist(), "highest_noise": limits(noises, 0, OFTEN)}
    healthy = statistics(jump_limit=OFF, wander_limit=OFF, **changes)
    changes["highest_gain"] = limits(healthy["gain"], 0, OFTEN)
    changes["lag_limit"] = limits(healthy["lag"], MEAN_LIMIT, OFTEN)
    changes["swap_limit"] = limits(healthy["swap"], LIMIT, OFTEN)
    changes["jump_limit"] = limits(healthy["innovation"], LIMIT, SELDOM)
    wanders = WANDER_MARGIN * statistics(wander_limit=OFF, **changes)["wander"]
    changes["wander_limit"] = limits(wanders, MEAN_LIMIT, SELDOM)
    if {Caveat.STILL, Caveat.FITTED} & set(dataset.caveats):
        # A track converges on a reference that was fitted to it, and then seems to have no error.
        changes["unseen_bias"] = robust_variances(
            UNSEEN_SHARE * median_filter(errors, (SLOW, 1))
        ).tolist()
    if dataset.reference_bias is not None:
        changes["unseen_bias"] = dataset.reference_bias.tolist()
    if found.motion == "moving":
        steps = np.concatenate([_sizes(run.truth[run.known], 1) for run in runs])
        changes["stride"] = (MARGIN * np.quantile(steps, 0.99, 0)).tolist()
    if pose_of == "object":
        ranges = np.linalg.norm(truth[:, :3], axis=1)
        changes["ranges"] = [ranges.min(), ranges.max()]
        changes["forward"] = (truth[:, :3] / ranges[:, None].clip(1e-9)).mean(0).tolist()
    if follows_camera:
        changes["camera_noise"] = _camera_noise(runs, found.motion, inputs.period).tolist()
    return Monitoring.model_validate(dict(found) | changes)


def _healthy(predictions: Records[Prediction], truth: Floats, axes: Sequence[int]) -> Bools:
    """Mark the frames far from any gross error of the output, so that no fault seems usual."""
    errors = poses.error(truth, predictions["pose"])
    distances = ellipsoids(errors, predictions["covariance"], axes).distances
    is_healthy = ~maximum_filter(distances > LIMIT**2 * np.median(distances), 2 * SLOW + 1)
    return np.asarray(is_healthy | (is_healthy.mean() < 1 / 2))


def _sizes(path: Floats, lag: int) -> Floats:
    """Return the (n - lag, 2) metres and radians from each pose to a later one."""
    return np.asarray(
        np.linalg.norm(poses.error(path[lag:], path[:-lag]).reshape(-1, 2, 3), axis=2)
    )


def _placed(run: Run) -> Floats:
    assert run.frames.cameras is not None
    return poses.compose(run.frames.cameras[run.known], run.truth[run.known])


def _lag(runs: Sequence[Run], period: float) -> int:
    return int(min(frames_in(TRAVEL_SECONDS, period), max(run.known.sum() for run in runs) - 1))


def _motion(runs: Sequence[Run], errors: Floats, follows_camera: bool, period: float) -> Motion:
    """Say whether the truth rests in the frame that the track is kept in."""
    longest = _lag(runs, period)

    def travel(paths: list[Floats]) -> Floats:
        """A part that is swapped now and then goes far in that time, but not in most moments."""
        lags = longest, max(longest // 10, 1)
        sizes = [
            np.concatenate([_sizes(path, lag) for path in paths]) * longest / lag for lag in lags
        ]
        return np.asarray(np.min([np.quantile(some, 0.75, 0) for some in sizes], 0))

    seen = travel([run.truth[run.known] for run in runs])
    placed = travel(list(map(_placed, runs))) if follows_camera else seen
    usual = np.median(np.linalg.norm(errors.reshape(-1, 2, 3), axis=2), 0)
    return (
        "moving"
        if (placed > np.maximum(TRAVEL_ERRORS * usual, TRAVEL_SHARE * seen)).any()
        else "still"
    )


def _camera_noise(runs: Sequence[Run], motion: Motion, period: float) -> Floats:
    """Return the variances by which the truth shakes, or a still one strays, in the fixed frame."""
    paths = list(map(_placed, runs))
    if motion == "still":
        lag = _lag(runs, period)
        changes, gain = [poses.error(path[lag:], path[:-lag]) for path in paths], 2
    else:  # Only second differences are free of the part's own motion.
        changes, gain = [np.diff(poses.error(path[1:], path[:-1]), axis=0) for path in paths], 6
    return np.asarray(robust_variances(np.concatenate(changes)).reshape(2, 3).max(1) / gain)

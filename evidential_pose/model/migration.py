"""Bring the manifests of formats 1 and 2 up to date, from what they show."""

from typing import Any

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.model.declared import NEVER
from evidential_pose.model.holdout import Holdout
from evidential_pose.model.manifest import FORMAT_VERSION
from evidential_pose.model.monitoring import (
    LIMIT,
    MEAN_LIMIT,
    Monitoring,
    in_groups,
    robust_variances,
)

CAVEATS = {
    "the reference is the still object's own mean pose, so a constant bias cannot be seen "
    "this way": "still",
    "the covariance covers only errors faster than 5 s, not drift": "drift",
}
ERRATIC = np.repeat([0.1, 0.3], 3) ** 2
"""Mean square errors from which an estimator is often grossly wrong, as DOPE is."""
MOST_GAIN = 30.0
"""How many times format 1's filter cuts the input's variance, at the most."""
BY_GROUP = 1.7
"""From a limit on each axis to one on a length."""
HIGHEST_NOISE = 2.5
"""Times the noise of training, which an estimate of it does not reach by chance."""


def migrated(manifest: dict[str, Any], holdout: Holdout) -> tuple[dict[str, Any], Holdout]:
    """Return the manifest in the present format, and the holdout that goes with it."""
    manifest, summary = dict(manifest), manifest["summary"]
    errors = np.reshape(summary["constant_covariance"], (6, 6)).diagonal().clip(1e-12)
    if manifest.pop("architecture", None) is not None:  # Format 1's graph replaces it.
        caveats = [CAVEATS.get(note, note) for note in summary["caveats"]]
        manifest |= {"summary": summary | {"caveats": caveats}, "graph_inputs": ["rows"]}
        manifest["normal"] = _shown_by_format_1(manifest, errors, holdout)
        holdout = holdout.with_bias(np.array(manifest["normal"]["unseen"]))
    monitoring = _monitoring(manifest.pop("normal"), manifest, errors, holdout)
    return manifest | {"format_version": FORMAT_VERSION, "monitoring": monitoring}, holdout


def _shown_by_format_1(manifest: dict[str, Any], errors: Floats, held: Holdout) -> dict[str, Any]:
    """Return what format 2 would hold of such a model's training."""
    axes, left = poses.axes(held.poses), held.parent_errors
    variances = (axes @ held.covariances @ axes.swapaxes(1, 2)).diagonal(0, 1, 2)
    usual = manifest["predictive"]["scale"] * np.median(variances, 0)
    gains = (errors / (left**2).mean(0).clip(1e-12)).clip(1, MOST_GAIN)
    takes_pose, truth = "pose" in manifest["inputs"]["types"], poses.moved(held.poses, left)
    steps = poses.error(truth[1:], truth[:-1])[np.diff(held.groups) == 0] / held.stride
    strides = np.linalg.norm(np.r_[np.zeros((1, 6)), steps].reshape(-1, 2, 3), axis=2)
    return {
        "noise": np.minimum(gains * usual, errors) if takes_pose else errors,
        "loudest": errors,
        "gain_limits": np.where(takes_pose & (errors < ERRATIC), gains, NEVER),
        "is_erratic": (errors > ERRATIC).reshape(2, 3).any(1) & takes_pose,
        "is_seen": poses.is_seen_by_camera(held.poses),
        "stride": 1.2 * np.quantile(strides, 0.99, 0),
        # These errors are what the correction left of the slow ones, so they count in full.
        "unseen": robust_variances(left) * ("still" in manifest["summary"]["caveats"]),
    }


def _monitoring(
    old: dict[str, Any], manifest: dict[str, Any], errors: Floats, holdout: Holdout
) -> Monitoring:
    """Return limits that pass what the file shows to have been ordinary."""
    tracking = manifest.get("tracking") or {"follows_camera": False}
    is_object = (
        old["is_seen"] or tracking["follows_camera"] or poses.is_seen_by_camera(holdout.poses)
    )

    def stds(values: Any) -> Floats:
        return np.sqrt(in_groups(np.square(values), is_robot=not is_object))

    noise = stds(np.sqrt(old["noise"]))
    spread = stds(np.sqrt(errors)) / noise
    jump = lag = LIMIT * spread * np.array(old["is_erratic"])[[0, 0, 1]]
    wander, lag = LIMIT * spread, lag.clip(LIMIT)
    if "burst_limits" in old:  # They were for single axes, and counted the output's variance too.
        unit = BY_GROUP * np.hypot(stds(np.sqrt(old["calm"])), noise) / noise
        jump = np.minimum(BY_GROUP * np.sqrt(in_groups(np.square(old["burst_limits"]))), NEVER)
        lag = np.maximum(unit * stds(old["lag_limits"][1]), stds(old["common"]) / noise)
        lag = np.maximum(lag, stds(old["widest"]) / noise / MEAN_LIMIT)
        wander = np.maximum(wander, stds(old["widest"]) / noise)
    if tracking["follows_camera"]:
        moves = np.multiply(tracking["shift_limits"][-1], tracking["units"])
        wander = np.maximum(wander, BY_GROUP * moves / noise).clip(max=NEVER)
    swerves = np.array(old.get("swerve", (0, 0)))[[0, 0, 1]] / noise * (not is_object)
    ranges = old.get("ranges", (0, NEVER))
    return Monitoring(
        motion="still" if tracking["follows_camera"] else "moving",
        pose_of="object" if is_object else "robot",
        noise=(noise**2).tolist(),
        highest_noise=(HIGHEST_NOISE * stds(np.sqrt(old["loudest"])) ** 2).tolist(),
        highest_gain=(HIGHEST_NOISE * stds(np.sqrt(old["gain_limits"])) ** 2)
        .clip(max=NEVER)
        .tolist(),
        jump_limit=np.maximum(jump, swerves).clip(LIMIT).tolist(),
        lag_limit=lag.clip(MEAN_LIMIT).tolist(),
        wander_limit=wander.clip(MEAN_LIMIT).tolist(),
        swap_limit=np.maximum(jump, lag).clip(LIMIT).tolist(),
        stride=tuple(old["stride"]),
        ranges=ranges,
        forward=(0.0, 0.0, float(ranges[1] < NEVER)),
        unseen_bias=tuple(old["unseen"]),
    )

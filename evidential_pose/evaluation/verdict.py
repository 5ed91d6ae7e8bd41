"""The figures in plain words."""

from collections.abc import Collection
from typing import Any, NamedTuple

from evidential_pose.model.manifest import Caveat
from evidential_pose.model.odometry import HORIZON
from evidential_pose.takeover.box import AXIS_NAMES

LEAST_FUSED = 0.8
"""A coverage. A recording holds few long means, so theirs scatters widely."""
MOST_CALLS = 12
"""In an hour. With one every five minutes, a person can do nothing else."""


class Verdict(NamedTuple):
    """Whether to rely on the output, and why."""

    grade: str
    """good, caution or bad."""
    headline: str
    points: list[str]


def verdict_on(
    f: dict[str, Any], max_risk: float, trained_on: bool, caveats: Collection[Caveat]
) -> Verdict:
    """Return the verdict on the figures of `Scoring`."""
    points = [*_for_picks(f["picks"], max_risk), *_for_frames(f, max_risk), *for_depth(f)]
    if failure := _failure(f, max_risk):
        return Verdict("bad", failure, points)
    if caution := _caution(f, max_risk, trained_on, caveats):
        return Verdict("caution", caution, points)
    return Verdict("good", "Trustworthy on runs like these.", points)


def _least_coverage(f: dict[str, Any]) -> float:
    return float(min(f[k] for k in ("coverage", "fixed_coverage") if f[k] is not None))


def _failure(f: dict[str, Any], max_risk: float) -> str:
    if f["picks"] and f["picks"]["missed_when_grasped"] > max_risk:
        return "Do not rely on it: too many grasps miss the tolerance."
    if f["missed_when_accepted"] > max_risk:
        return "Do not rely on it: too many accepted frames miss the tolerance."
    if _least_coverage(f) < 0.9:
        return "Do not fuse this covariance: the errors are larger than it says."
    return ""


def _caution(
    f: dict[str, Any], max_risk: float, trained_on: bool, caveats: Collection[Caveat]
) -> str:
    if Caveat.DRIFT in caveats:
        return "Short-term errors only: the estimate drifts, and that is left out."
    if trained_on:
        return "No verdict: this data was trained on. Evaluate another recording."
    if f["accepted"] == 0:
        return "Safe but of no use: at this tolerance it always asks for a human."
    if f["picks"] and not f["picks"]["grasps"]:
        return "Safe but of no use for picks: at this tolerance no `go` comes in time."
    if _least_coverage(f) < 0.93 or f["worst_quarter_coverage"] < 0.85:
        return "Use with care: the covariance is somewhat too small."
    if min(f["fused"].get("fusion", {}).get("coverage", {}).values(), default=1) < LEAST_FUSED:
        return "Use with care: a filter that fuses ~/pose_fusion would be too sure of itself."
    if Caveat.STILL in caveats:
        return "Not verified: a still object's own mean hides its bias, which is only allowed for."
    if f["calls_per_hour"] > MOST_CALLS:
        return "Safe, but a person could not keep up with its calls."
    if f.get("missed_when_accepted_at_worst", 0) > max_risk:
        return "Not verified: it accepts what the depth leaves open."
    return "Safe, but the covariance is larger than it need be." if f["coverage"] > 0.99 else ""


def _for_picks(picks: dict[str, Any] | None, max_risk: float) -> list[str]:
    if not picks:
        return []
    point = f"Of {picks['picks']} picks of {picks['watch']:g} s, {picks['grasped']:.0%} are grasped"
    if picks["grasps"]:
        point += (
            f", after a median {picks['median_wait']:.2g} s; {picks['missed_when_grasped']:.1%} of "
            f"those {picks['grasps']} miss, against the {100 * max_risk:g}% allowed"
        )
    points = [f"{point}."]
    if (blind := picks["missed_if_always_grasped"]) is not None:
        points.append(f"Always grasping at the first pose misses {blind:.1%}.")
    if score := picks["best_score_threshold"]:
        points.append(
            f"The best threshold on one feature, in hindsight, grasps {score['grasped']:.0%} "
            f"and misses {score['missed_when_grasped']:.1%}."
        )
    return points


def _for_frames(f: dict[str, Any], max_risk: float) -> list[str]:
    points = [
        f"The 95% ellipsoid holds the truth in {f['coverage']:.1%} of frames, and in "
        f"{f['worst_quarter_coverage']:.1%} of its worst quarter by size.",
        f"At equal coverage it is {f['sharpness']:.1f} times as sharp as a constant covariance.",
        f"The flag accepts {f['accepted']:.1%} of frames; {f['missed_when_accepted']:.1%} of those "
        f"miss the tolerance, against the {100 * max_risk:g}% allowed.",
        workload(f),
    ]
    if (fixed := f["fixed_coverage"]) is not None:
        unseen = ", if the camera's pose has no slow error: a reference in that frame would tell"
        points.insert(1, f"In the fixed frame it is {fixed:.1%}{unseen * f['trusts_camera']}.")
    if f["horizons"]:
        points.append(f"These figures are for the motion over the last {HORIZON:g} s.")
    if len(f["axes"]) < len(AXIS_NAMES):
        points.append(f"Only {', '.join(f['axes'])} are estimated, and only those are scored.")
    if own := f["own"]:
        points.append(
            f"The estimator's own covariance holds the truth in {own['coverage']:.1%} of frames, "
            f"and needs a factor of {own['factor']:.2g}. With that, ours is "
            f"{own['sharpness']:.1f} times as sharp."
        )
    if biased := [
        f"{amount(bias, axis)} on {AXIS_NAMES[axis]} (noise {amount(noise, axis)})"
        for axis, (bias, noise) in enumerate(zip(*f["input_error"].values(), strict=True))
        if abs(bias) > max(2 * noise, 1e-4)
    ]:
        points.append(f"The input has a steady bias of {', '.join(biased)}.")
    if f["flip_axis"]:
        points.append(
            f"Errors of 180 degrees cluster about the object's axis {f['flip_axis']}. If it looks "
            "the same after that turn, declare the symmetry."
        )
    return points


def for_depth(f: dict[str, Any]) -> list[str]:
    """Say what the depth showed, if there was any."""
    points = []
    if depth := f.get("depth"):
        points.append(
            "{checked:.1%} of poses have depth; {confirmed:.1%} are confirmed and "
            "{contradicted:.1%} contradicted. Of the part's near side, {supported:.0%} is "
            "supported, {hidden:.0%} hidden and {seen_through:.0%} seen through.".format(**depth)
        )
        points += [f"{depth['fault']}."] * bool(depth["fault"])
    if "unconfirmed" in f:
        points.append(
            f"The depth could not confirm {f['unconfirmed']:.1%} of the accepted frames. If those "
            f"all miss, {f['missed_when_accepted_at_worst']:.1%} of the accepted do."
        )
    return points


def workload(f: dict[str, Any]) -> str:
    """Say how often the robot stops."""
    return (
        f"In an hour it would call a person {f['calls_per_hour']:.0f} times, and pause to look "
        f"again {f['pauses_per_hour']:.0f} times."
    )


def amount(value: float, axis: int) -> str:
    """Return an error along an axis in millimetres or degrees."""
    return f"{1e3 * value:.1f} mm" if axis < 3 else f"{57.29578 * value:.2f} deg"

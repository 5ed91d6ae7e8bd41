"""The figures in plain words."""

from collections.abc import Collection
from typing import Any, NamedTuple

from evidential_pose.evaluation.metrics import gate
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


def judge(
    f: dict[str, Any], max_risk: float, trained_on: bool, caveats: Collection[Caveat]
) -> Verdict:
    """Return the verdict on the figures of `metrics.figures`."""
    picks = f["picks"]
    points = [
        *_for_picks(picks, max_risk),
        f"The 95% ellipsoid holds the truth in {f['coverage']:.1%} of frames, and in "
        f"{f['worst_quarter_coverage']:.1%} of its worst quarter by size.",
        f"At equal coverage it is {f['sharpness']:.1f} times as sharp as a constant covariance.",
        f"The flag accepts {f['accepted']:.1%} of frames; {f['missed_when_accepted']:.1%} of those "
        f"miss the tolerance, against the {100 * max_risk:g}% allowed.",
    ]
    if fixed := f["fixed_coverage"]:
        points.append(f"In the fixed frame the ellipsoid holds the truth in {fixed:.1%}.")
    points += [workload(f), *_for_filters(f)]
    biased = [
        f"{amount(bias, axis)} on {AXIS_NAMES[axis]} (noise {amount(noise, axis)})"
        for axis, (bias, noise) in enumerate(zip(*f["input_error"].values(), strict=True))
        if abs(bias) > max(2 * noise, 1e-4)
    ]
    if biased:
        points.append(f"The input has a steady bias of {', '.join(biased)}.")
    if f["flip_axis"]:
        points.append(
            f"Errors of 180 degrees cluster about the object's axis {f['flip_axis']}. If it looks "
            "the same after that turn, declare the symmetry."
        )
    cases = [
        (
            picks and picks["missed_when_grasped"] > max_risk,
            "bad",
            "Do not rely on it: too many grasps miss the tolerance.",
        ),
        (
            f["missed_when_accepted"] > max_risk,
            "bad",
            "Do not rely on it: too many accepted frames miss the tolerance.",
        ),
        (
            min(f["coverage"], fixed or 1) < 0.9,
            "bad",
            "Do not fuse this covariance: the errors are larger than it says.",
        ),
        (
            Caveat.DRIFT in caveats,
            "caution",
            "Short-term errors only: the estimate drifts, and that is left out.",
        ),
        (
            trained_on,
            "caution",
            "No verdict: this data was trained on. Evaluate another recording.",
        ),
        (
            f["accepted"] == 0,
            "caution",
            "Safe but of no use: at this tolerance it always asks for a human.",
        ),
        (
            picks and not picks["grasps"],
            "caution",
            "Safe but of no use for picks: at this tolerance no `go` comes in time.",
        ),
        (
            f["coverage"] < 0.93 or f["worst_quarter_coverage"] < 0.85,
            "caution",
            "Use with care: the covariance is somewhat too small.",
        ),
        (
            min(f["fused"].get("fusion", {}).get("coverage", {}).values(), default=1) < LEAST_FUSED,
            "caution",
            "Use with care: a filter that fuses ~/pose_fusion would be too sure of itself.",
        ),
        (
            Caveat.STILL in caveats,
            "caution",
            "Not verified: a still object's own mean hides its bias, which is only allowed for.",
        ),
        (
            f["calls_per_hour"] > MOST_CALLS,
            "caution",
            "Safe, but a person could not keep up with its calls.",
        ),
        (f["coverage"] > 0.99, "caution", "Safe, but the covariance is larger than it need be."),
    ]
    grade, headline = next(
        (case[1:] for case in cases if case[0]), ("good", "Trustworthy on runs like these.")
    )
    return Verdict(grade, headline, points)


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


def _for_filters(f: dict[str, Any]) -> list[str]:
    points = []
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


def filter_table(f: dict[str, Any]) -> tuple[str, list[list[str]]]:
    """Return a title and rows of text: the errors of summed twists, or else of fused poses."""
    if f["horizons"]:
        rows = [["Over", "input error", "output error", "coverage", "sharpness"]]
        for row in f["horizons"]:
            errors = (row["input_error"], row["output_error"])
            sizes = [f"{amount(metres, 0)}, {amount(radians, 3)}" for metres, radians in errors]
            shares = [f"{row['coverage']:.1%}", f"{row['sharpness']:.2f}"]
            rows.append([f"{row['seconds']:g} s", *sizes, *shares])
        return "The motion that the twist adds up to, with its median errors:", rows
    counts = list(f["fused"].get("pose", {}).get("coverage", ()))
    rows = [["Messages", *counts, "frames sent"]]
    for stream, found in f["fused"].items():
        name = "~/pose_fusion" if stream == "fusion" else "the pose itself"
        shares = [f"{found['coverage'][n]:.1%}" if n in found["coverage"] else "" for n in counts]
        rows.append([name, *shares, f"{found['sent']:.1%}"])
    return (
        "Coverage of the weighted mean, in a filter that takes each message as independent:",
        rows,
    )


def table(f: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return rows of name, our figure, and a constant covariance's."""
    c, delay, dof = f["constant"], f["detection_delay_mean"], len(f["axes"])
    return [
        ("Frames with a reference, of them answered", f"{f['frames']}, {f['scored']}", ""),
        ("Coverage of the 95% ellipsoid", f"{f['coverage']:.1%}", f"{c['coverage']:.1%}"),
        (f"NEES, mean ({dof} if Gaussian)", f"{f['nees_mean']:.3g}", f"{c['nees_mean']:.3g}"),
        (
            f"NEES, median ({gate(dof, 0.5):.3g} if Gaussian)",
            f"{f['nees_median']:.3g}",
            f"{c['nees_median']:.3g}",
        ),
        ("Sharpness", f"{f['sharpness']:.2f}", "1.00"),
        ("Frames out of tolerance", f"{f['missed_output']:.1%}", f"{f['missed_input']:.1%}"),
        ("Autonomy at the best cut on risk", f"{f['autonomy']:.1%}", f"{c['autonomy']:.1%}"),
        ("Accepted by the flag", f"{f['accepted']:.1%}", ""),
        ("Missed when accepted", f"{f['missed_when_accepted']:.1%}", ""),
        ("Calls for a person per hour", f"{f['calls_per_hour']:.0f}", ""),
        ("Pauses per hour", f"{f['pauses_per_hour']:.0f}", ""),
        (
            "Episodes out of tolerance, mostly unflagged",
            f"{f['missed_episodes']} of {f['episodes']}",
            "",
        ),
        ("Longest that the flag was down in one", f"{f['longest_accepted_miss']:.2f} s", ""),
        (
            "Detection delay, mean and longest",
            "" if delay is None else f"{delay:.2f} s, {f['detection_delay_max']:.2f} s",
            "",
        ),
    ]

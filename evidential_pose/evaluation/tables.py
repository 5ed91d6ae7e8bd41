"""The figures as tables of text, for the terminal and the page."""

from itertools import groupby
from typing import Any, NamedTuple

from evidential_pose.evaluation.metrics import gate
from evidential_pose.evaluation.verdict import amount


class Table(NamedTuple):
    """Its first row names the columns."""

    heading: str
    title: str
    rows: list[list[str]]


def tables(f: dict[str, Any]) -> list[Table]:
    """Return those that the figures of `Scoring` fill."""
    found = [_frames(f), _twists(f["horizons"]) if f["horizons"] else _fused(f["fused"])]
    return found + ([_thresholds(f["thresholds"])] if f["thresholds"] else [])


def _frames(f: dict[str, Any]) -> Table:
    def both(name: str, key: str, style: str) -> list[str]:
        return [name, format(f[key], style), format(f["constant"][key], style)]

    delay, dof = f["detection_delay_mean"], len(f["axes"])
    delays = "" if delay is None else f"{delay:.2f} s, {f['detection_delay_max']:.2f} s"
    rows = [
        ["", "this", "constant"],
        ["Frames with a reference, of them answered", f"{f['frames']}, {f['scored']}", ""],
        both("Coverage of the 95% ellipsoid", "coverage", ".1%"),
        both(f"NEES, mean ({dof} if Gaussian)", "nees_mean", ".3g"),
        both(f"NEES, median ({gate(dof, 0.5):.3g} if Gaussian)", "nees_median", ".3g"),
        ["Sharpness", f"{f['sharpness']:.2f}", "1.00"],
        ["Frames out of tolerance", f"{f['missed_output']:.1%}", f"{f['missed_input']:.1%}"],
        both("Autonomy at the best cut on risk", "autonomy", ".1%"),
        ["Accepted by the flag", f"{f['accepted']:.1%}", ""],
        ["Missed when accepted", f"{f['missed_when_accepted']:.1%}", ""],
        ["Calls for a person per hour", f"{f['calls_per_hour']:.0f}", ""],
        ["Pauses per hour", f"{f['pauses_per_hour']:.0f}", ""],
        ["Episodes of misses, mostly unflagged", f"{f['missed_episodes']} of {f['episodes']}", ""],
        ["Longest that the flag was down in one", f"{f['longest_accepted_miss']:.2f} s", ""],
        ["Detection delay, mean and longest", delays, ""],
    ]
    return Table("Figures", "For frames, beside the input with a constant covariance:", rows)


def _twists(horizons: list[dict[str, Any]]) -> Table:
    rows = [["Over", "input error", "output error", "coverage", "sharpness"]]
    for row in horizons:
        errors = (row["input_error"], row["output_error"])
        sizes = [f"{amount(metres, 0)}, {amount(radians, 3)}" for metres, radians in errors]
        shares = [f"{row['coverage']:.1%}", f"{row['sharpness']:.2f}"]
        rows.append([f"{row['seconds']:g} s", *sizes, *shares])
    title = "The motion that the twist adds up to, with its median errors:"
    return Table("In a filter", title, rows)


def _fused(streams: dict[str, Any]) -> Table:
    counts = list(streams.get("pose", {}).get("coverage", ()))
    rows = [["Messages", *counts, "frames sent"]]
    for stream, found in streams.items():
        name = "~/pose_fusion" if stream == "fusion" else "the pose itself"
        shares = [f"{found['coverage'][n]:.1%}" if n in found["coverage"] else "" for n in counts]
        rows.append([name, *shares, f"{found['sent']:.1%}"])
    title = "Coverage of the weighted mean, in a filter that takes each message as independent:"
    return Table("In a filter", title, rows)


def _thresholds(cells: list[dict[str, Any]]) -> Table:
    rows = [["Tolerance", *(f"max_risk {c['max_risk']:g}" for c in cells if c["scale"] == 1)]]
    for scale, row in groupby(cells, lambda cell: cell["scale"]):
        shares = (f"{c['accepted']:.0%} ({c['missed_when_accepted']:.1%})" for c in row)
        rows.append([f"x {scale:g}", *shares])
    title = "Frames accepted (of those, missed) at other thresholds, before hysteresis and jumps:"
    return Table("Choosing a threshold", title, rows)

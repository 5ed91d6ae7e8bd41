"""Faults of a recording that no fit removes: a held reference, wrong units, stuck stamps."""

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.recordings.alignment.offsets import WEIGHTS
from evidential_pose.takeover.freshness import LATENCY, OTHER_CLOCK, auto_timeout

LEAST_HELD, NEIGHBOURS = 3, 8
"""Rows alike that may be a hold, and the steps on each side that show how the reference moves."""
CATCH_UP = 2.5
"""A hold ends in a step of this many usual ones. A body that was at rest sets off gently."""
MOVES_ON = 5.0
"""Usual errors by which the estimate must travel, to show that a last hold is no rest."""
UNITS = {1000.0: "millimetres", 100.0: "centimetres", 1 / 0.0254: "inches"}
UNIT_SLACK = 0.2
STUCK = 10
"""Frames with one stamp, which no slow clock explains."""


def _sizes(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.linalg.norm(poses.error(a, b) * WEIGHTS, axis=1))


def held_rows(values: Floats) -> tuple[Bools, int]:
    """Mark where motion capture lost the body and repeated its last pose.

    Also return the row from which it repeats to the end, which alone does not show a loss.
    """
    same = np.r_[False, (values[1:] == values[:-1]).all(1)]
    firsts = np.flatnonzero(~same)
    lengths, held = np.diff(firsts, append=len(values)), np.zeros(len(values), np.bool_)
    steps, last = _sizes(values[firsts[1:]], values[firsts[:-1]]), len(values)
    for run in np.flatnonzero(lengths >= LEAST_HELD).tolist():
        before, after = slice(max(run - NEIGHBOURS, 0), run), slice(run + 1, run + NEIGHBOURS + 1)
        live = [side for side in (before, after) if np.isfinite(steps[side]).any()]
        live = [side for side in live if LEAST_HELD * np.median(lengths[side]) <= lengths[run]]
        if live and run == len(steps):
            last = int(firsts[run]) + 1
        elif live and steps[run] > CATCH_UP * max(np.nanmedian(steps[side]) for side in live):
            held[firsts[run] + 1 : firsts[run] + lengths[run]] = True
    return held, last


def moves_on(truth: Floats, estimate: Floats, is_last: Bools) -> bool:
    """Say whether the estimate travels on through the last frames, where the truth stands."""
    if min(is_last.sum(), (~is_last).sum()) < 2 * LEAST_HELD:
        return False
    start, end = (poses.robust_mean(part) for part in np.array_split(estimate[is_last], 3)[::2])
    errors = poses.error(truth[~is_last], estimate[~is_last]) * WEIGHTS
    usual = np.median(np.linalg.norm(errors - np.median(errors, 0), axis=1))
    return bool(_sizes(start[None], end[None])[0] > MOVES_ON * usual)


def wrong_unit(truth: Floats, estimate: Floats) -> str:
    """Say which of two (n, 7) trajectories is not in metres, if one is not."""
    for name, large, small in (("reference", truth, estimate), ("estimate", estimate, truth)):
        # Distances from the middle are the same in any frame.
        spreads = [
            np.linalg.norm(p[:, :3] - np.median(p[:, :3], 0), axis=1) for p in (large, small)
        ]
        for factor, unit in UNITS.items():
            apart = np.linalg.norm(large[:, :3] / factor - small[:, :3], axis=1)
            tests = (
                (apart, np.linalg.norm(small[:, :3], axis=1)),
                (np.abs(spreads[0] / factor - spreads[1]), spreads[1]),
            )
            if any(np.median(off) < UNIT_SLACK * np.median(size) for off, size in tests):
                return (
                    f"the {name}'s positions are {factor:.4g} times the other's, as if in {unit}; "
                    "convert them to metres"
                )
    return ""


def unit_faults(values: Floats) -> list[str]:
    """Say if (n, 7) poses are of an object before a camera only when taken for millimetres."""
    sound = values[poses.is_pose(values)]
    if not len(sound) or not poses.is_seen_by_camera(sound / 1000):
        return []
    return [
        f"the poses lie {np.median(sound[:, 2]):.0f} ahead, as if in millimetres; convert them to "
        "metres, or in a text file name the columns `x[mm] y[mm] z[mm]`"
    ]


def stamp_faults(stamps_ns: Ints, arrivals_ns: Ints) -> list[str]:
    """Say what is wrong with the input's stamps."""
    steps, found = np.diff(stamps_ns), []
    firsts = np.flatnonzero(np.r_[True, steps != 0])
    lengths = np.diff(firsts, append=len(stamps_ns))
    if (stuck := lengths >= STUCK).any():
        start = stamps_ns[firsts[stuck][0]] / NS_PER_SECOND
        found.append(
            f"the stamps stop advancing at {start:.3f} s, for {lengths[stuck].sum()} of "
            f"{len(stamps_ns)} frames; stamp each frame"
        )
    elif (steps > 0).any():
        age = float(np.median(arrivals_ns - stamps_ns)) / NS_PER_SECOND
        if auto_timeout(np.median(steps[steps > 0]) / NS_PER_SECOND) + LATENCY < age < OTHER_CLOCK:
            found.append(
                f"the input was logged {age:.3g} s after its stamps; the node takes such input for "
                "stale unless max_age is raised"
            )
    return found

"""Faults of the input that show without a reference: wrong units, and stuck or old stamps."""

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.recordings.series import period_of
from evidential_pose.takeover.freshness import LATENCY, OTHER_CLOCK, auto_timeout

STUCK = 10
"""Frames with one stamp, which no slow clock explains."""


def unit_faults(values: Floats | None) -> list[str]:
    """Say if (n, 7) poses are of an object before a camera only when taken for millimetres."""
    sound = np.zeros(0) if values is None else values[poses.is_pose(values)]
    if not len(sound) or not poses.is_seen_by_camera(sound / 1000):
        return []
    return [
        f"the poses lie {np.median(sound[:, 2]):.0f} ahead, as if in millimetres; convert them to "
        "metres, or in a text file name the columns `x[mm] y[mm] z[mm]`"
    ]


def stamp_faults(stamps_ns: Ints, arrivals_ns: Ints) -> list[str]:
    """Say what is wrong with the input's stamps."""
    firsts = np.flatnonzero(np.r_[True, np.diff(stamps_ns) != 0])
    lengths = np.diff(firsts, append=len(stamps_ns))
    if (stuck := lengths >= STUCK).any():
        return [
            f"the stamps stop advancing at {stamps_ns[firsts[stuck][0]] / NS_PER_SECOND:.3f} s, "
            f"for {lengths[stuck].sum()} of {len(stamps_ns)} frames; stamp each frame"
        ]
    age, period = float(np.median(arrivals_ns - stamps_ns)) / NS_PER_SECOND, period_of(stamps_ns)
    if period and auto_timeout(period) + LATENCY < age < OTHER_CLOCK:
        return [
            f"the input was logged {age:.3g} s after its stamps; the node takes such input for "
            "stale unless max_age is raised"
        ]
    return []

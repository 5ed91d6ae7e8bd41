"""Look a trajectory up at other times."""

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.limits import NEAR_ORIGIN

SAME_TIME_NS = 100_000


def usable_poses(values: Floats) -> Bools:
    """Say which rows are poses. A visit to exactly 0 from far away is an occlusion."""
    usable = poses.is_pose(values)
    at_origin = usable & ~values[:, :3].any(1)
    elsewhere = np.flatnonzero(usable & ~at_origin)
    if len(elsewhere):
        after = np.searchsorted(elsewhere, np.flatnonzero(at_origin))
        neighbours = elsewhere[np.clip([after - 1, after], 0, len(elsewhere) - 1)]
        usable[at_origin] = np.linalg.norm(values[neighbours, :3], axis=-1).min(0) <= NEAR_ORIGIN
    return usable


def interpolate(stamps_ns: Ints, values: Floats, at_ns: Ints, max_gap: float) -> Floats:
    """Return (n, 7) poses at the given times; NaN outside, across a gap, or next to a bad row."""
    order = np.argsort(stamps_ns, kind="stable")
    stamps_ns, values = stamps_ns[order], values[order]
    usable = usable_poses(values)
    after = np.searchsorted(stamps_ns, at_ns - SAME_TIME_NS).clip(0, len(stamps_ns) - 1)
    exact = np.abs(stamps_ns[after] - at_ns) <= SAME_TIME_NS
    before = np.where(exact, after, (after - 1).clip(0))
    span = stamps_ns[after] - stamps_ns[before]
    inside = (stamps_ns[before] < at_ns) & (at_ns < stamps_ns[after])
    known = usable[before] & usable[after]
    between = known & ~exact & inside & (span <= max_gap * NS_PER_SECOND)

    result = np.full((len(at_ns), 7), np.nan)
    result[known & exact] = values[after[known & exact]]
    result[:, 3:] /= np.linalg.norm(result[:, 3:], axis=1, keepdims=True)
    if between.any():
        start, end = values[before[between]], values[after[between]]
        share = (at_ns - stamps_ns[before])[between] / span[between]
        result[between] = poses.moved(start, share[:, None] * poses.error(end, start))
    return result

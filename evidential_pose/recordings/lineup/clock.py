"""Estimate the offset between two clocks from the motion that both saw."""

from collections.abc import Callable

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate
from evidential_pose.recordings.lineup.offsets import LEVER, WEIGHTS

STEP_NS = 50_000_000
SPAN = 10
"""Steps over which a speed is measured."""
MAX_STEPS = 12_000


def _speeds(stamps_ns: Ints, values: Floats) -> tuple[int, Floats]:
    """Return a start time, and the centred speed on a grid. No fixed frame changes it much."""
    start = int(np.quantile(stamps_ns, 0.001, method="lower"))
    grid = start + STEP_NS * np.arange(min(MAX_STEPS, (stamps_ns.max() - start) // STEP_NS + 1))
    track = interpolate(stamps_ns, values, grid, 1.0)
    known = poses.is_pose(track[SPAN:]) & poses.is_pose(track[:-SPAN])
    speeds = np.zeros(len(known))
    if known.any():
        moves = poses.error(track[SPAN:][known], track[:-SPAN][known]).reshape(-1, 2, 3)
        sizes = np.linalg.norm(moves, axis=2) @ [1, LEVER]
        sizes = np.minimum(sizes, np.quantile(sizes, 0.95))
        speeds[known] = sizes - sizes.mean()
    return start, speeds


def rough_offset(frames: tuple[Ints, Floats], reference: tuple[Ints, Floats]) -> float | None:
    """Return the seconds to add to the reference's stamps, or None if the motion does not tell."""
    (start, a), (reference_start, b) = _speeds(*frames), _speeds(*reference)
    if not a.any() or not b.any():
        return None
    ones_a, ones_b = (a != 0).astype(float), (b != 0).astype(float)
    pairs = ((a, b), (a * a, ones_b), (ones_a, b * b), (ones_a, ones_b))
    product, power_a, power_b, overlap = (np.correlate(x, y, "full") for x, y in pairs)
    score = product / np.sqrt(power_a * power_b + 1e-30) * (overlap >= 0.5 * overlap.max())
    best = int(score.argmax())
    if score[best] < 0.7:
        return None
    return (start - reference_start + (best - len(b) + 1) * STEP_NS) / NS_PER_SECOND


def refine_offset(truth_at: Callable[[float], Floats], estimate: Floats, guess: float) -> float:
    """Return the offset near the guess at which the estimate's moves best match the truth's."""

    def cost(offset: float) -> float:
        truth = truth_at(offset)
        known = poses.is_pose(truth)
        if known.sum() < 0.3 * len(known):
            return np.inf
        errors = poses.error(truth[known], estimate[known]) * WEIGHTS
        sizes = np.linalg.norm(errors - np.median(errors, 0), axis=1)
        return float(np.sort(sizes)[: len(sizes) * 3 // 4 + 1].mean())

    for step in (0.05, 0.01, 0.002):
        guess = min(guess + step * np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]), key=cost)
    return round(float(guess), 3)

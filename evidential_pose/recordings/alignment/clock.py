"""Estimate the offset between two clocks from the motion that both saw."""

from collections.abc import Callable

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate
from evidential_pose.recordings.alignment.offsets import (
    LEVER,
    WEIGHTS,
    Offsets,
    fit_offsets,
    misfit,
)

STEP_NS = 50_000_000
SPAN = 10
"""Steps over which a speed is measured."""
MAX_STEPS = 12_000
ROUNDS, SETTLED = 8, 0.005
"""The clock is fitted so many times at most, until it moves by less than these seconds."""
GAIN = 1.3
"""How many times an offset that was not asked for must shrink the median error to count."""
LEAST_KNOWN = 0.3
"""The share of the frames that must have a reference under an offset."""
SEARCH_STEPS, REACH = (0.05, 0.01, 0.002), 5.0
"""Seconds: of the search from a guess, and how far it may go."""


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


def _refined(
    truth_at: Callable[[float], Floats], fit: Offsets, estimate: Floats, guess: float
) -> float | None:
    """Return the offset near the guess at which the estimate's moves best match the truth's.

    If the match still improves at the end of the search, there is none.
    """

    def cost(offset: float) -> float:
        truth = fit.remove(truth_at(offset))
        known = poses.is_pose(truth)
        if known.mean() < LEAST_KNOWN:
            return np.inf
        errors = poses.error(truth[known], estimate[known]) * WEIGHTS
        sizes = np.linalg.norm(errors - np.median(errors, 0), axis=1)
        return float(np.sort(sizes)[: len(sizes) * 3 // 4 + 1].mean())

    start, near = guess, np.array([0, 1, -1, 2, -2, 3, -3, 4, -4])
    for step in SEARCH_STEPS:
        while True:
            options = guess + step * near
            best = int(np.argmin(list(map(cost, options))))
            guess = float(options[best])
            if abs(guess - start) > REACH:
                return None
            if abs(near[best]) < near.max():
                break
    return round(guess, 3)


def find_offset(
    truth_at: Callable[[float], Floats],
    estimate: Floats,
    given: float,
    rough: float | None,
    is_asked: bool,
) -> float | None:
    """Return the offset that fits clearly better than the given one, else that; None on failure."""
    plain = Offsets(poses.IDENTITY, poses.IDENTITY, np.inf)

    def fitted(offset: float) -> Offsets:
        known = np.isfinite((truth := truth_at(offset))[:, 0])
        if known.mean() < LEAST_KNOWN:
            return plain
        return fit_offsets(truth[known], estimate[known], world=True, body=True)

    def left(offset: float, fit: Offsets) -> float:
        known = np.isfinite((truth := fit.remove(truth_at(offset)))[:, 0])
        return misfit(truth[known], estimate[known]) if known.mean() >= LEAST_KNOWN else np.inf

    current = fitted(given)
    starts = [(given, current), *([] if rough is None else [(rough, fitted(rough))])]
    guess, fit = min(starts, key=lambda start: start[1].misfit)
    if fit is plain:
        return given
    # Frames that were fitted under a wrong clock hide a part of its offset, so the two take turns.
    for _ in range(ROUNDS):
        if (best := _refined(truth_at, fit, estimate, guess)) is None or best == given:
            return best
        fit, moved, guess = fitted(best), abs(best - guess), best
        if moved < SETTLED:
            # Both offsets get the best of the fits, so that only the clock makes the difference.
            before, after = (
                min(left(at, f) for f in (current, fit, plain)) for at in (given, best)
            )
            return best if before > (1.0 if is_asked else GAIN) * after else given
    return None

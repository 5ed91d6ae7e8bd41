"""Estimate the offset between two clocks from the motion that both saw."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate
from evidential_pose.recordings.alignment import offsets
from evidential_pose.recordings.alignment.offsets import LEVER, Offsets, fit_offsets, scatter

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


def _refined(cost: Callable[[float], float], start: float) -> float | None:
    """Return the nearest minimum; None if the cost still falls at the end of the search."""
    guess, near = start, np.array([0, 1, -1, 2, -2, 3, -3, 4, -4])
    for step in SEARCH_STEPS:
        best = near.max()
        while abs(best) == near.max():
            best = near[np.argmin([cost(round(guess + step * k, 9)) for k in near])]
            if abs((guess := guess + step * float(best)) - start) > REACH:
                return None
    return round(guess, 3)


def find_offset(
    truth_at: Callable[[float], Floats],
    estimate: Floats,
    given: float,
    rough: float | None,
    is_asked: bool,
) -> float | None:
    """Return the offset that fits clearly better than the given one, else that; None on failure."""

    @cache
    def pairs(offset: float) -> tuple[Floats, Floats] | None:
        known = np.isfinite((truth := truth_at(offset))[:, 0])
        return (truth[known], estimate[known]) if known.mean() >= LEAST_KNOWN else None

    def fitted(offset: float) -> Offsets:
        return fit_offsets(*both, ("world", "body")) if (both := pairs(offset)) else Offsets()

    def left(fit: Offsets, offset: float) -> float:
        return offsets.misfit(fit.remove(both[0]), both[1]) if (both := pairs(offset)) else np.inf

    def cost(fit: Offsets, offset: float) -> float:
        if not (both := pairs(offset)):
            return np.inf
        sizes = np.sort(scatter(poses.error(fit.remove(both[0]), both[1])))
        return float(sizes[: len(sizes) * 3 // 4 + 1].mean())

    fits = {offset: fitted(offset) for offset in (given, rough) if offset is not None}
    guess, fit = min(fits.items(), key=lambda start: start[1].misfit)
    if fit.misfit == np.inf:
        return given
    # Frames that were fitted under a wrong clock hide a part of its offset, so the two take turns.
    for _ in range(ROUNDS):
        if (best := _refined(partial(cost, fit), guess)) is None or best == given:
            return best
        fit, moved, guess = fitted(best), abs(best - guess), best
        if moved < SETTLED:
            # Both offsets get the best of the fits, so that only the clock makes the difference.
            options = fits[given], fit, Offsets()
            before, after = (min(left(one, at) for one in options) for at in (given, best))
            return best if before > (1.0 if is_asked else GAIN) * after else given
    return None

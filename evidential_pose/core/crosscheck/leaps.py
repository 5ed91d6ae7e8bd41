"""Tell which of an input's leaps are out of place for its estimator."""

from evidential_pose.arrays import Floats, Record
from evidential_pose.geometry.rotations import Vector, added, length, scaled, vector_at
from evidential_pose.kernels import kernel

OUTLIER = 6.0
"""Standard deviations, which noise alone does not reach."""
HOP_RATE, HOP_ROOM = 1 / 24, 1.6
"""Leaps that undo the one before are counted, and forgotten at this rate. The count stops at this
multiple of its limit, so that a dozen steady frames end the hopping."""
DRAGGED = 0.2
"""Of a hop. An output that has moved less since the hopping began has kept to its object."""


@kernel
def _put(row: Floats, start: int, vector: Vector) -> None:
    row[start], row[start + 1], row[start + 2] = vector


@kernel
def _hop(state: Record, found: Record, start: int, counts: bool) -> Vector:
    """Count leaps to and fro. Return the last, if they outlast training's and move the output."""
    half, step, last = start // 3, vector_at(found.step, start), vector_at(state.last_leap, start)
    is_leap, limit = False, state.hop_limits[half]
    for i in range(start, start + 3):
        is_leap |= counts and found.bursts[i] >= min(state.leap_limits[i], OUTLIER)
    is_back = is_leap and length(added(step, last, 1.0)) < length(last) / 2
    if is_leap:
        _put(state.last_leap, start, step)
    if is_back:
        _put(state.last_hop, start, step)
    count = min(state.hops[half] * (1 - HOP_RATE) + is_back, HOP_ROOM * limit)
    state.hops[half] = found.hop_counts[half] = count
    dragged = scaled(vector_at(state.dragged, start), 1.0 if count > 1 else 1 - HOP_RATE)
    _put(state.dragged, start, added(dragged, vector_at(found.followed, start), 1.0))
    hop = vector_at(state.last_hop, start)
    is_dragged = length(vector_at(state.dragged, start)) > DRAGGED * length(hop)
    state.strays[half] = count > 1 and (state.strays[half] or is_dragged)
    return scaled(hop, 1.0 if count > limit and state.strays[half] else 0.0)


@kernel
def judge_leap(state: Record, found: Record, start: int, odd: Floats) -> float:
    """Fill in one half's leap, if it is out of place. Return its size as a share of its limit."""
    half, leap, excess = start // 3, vector_at(found.leap, start), 0.0
    # Where the course is not known, a whole stride may be true motion.
    is_more = length(leap) > max(state.swerve[half], state.stride[half] * (not found.is_even))
    counts = is_more and not state.is_erratic[half]
    for i in range(start, start + 3):
        over = max(found.leaps[i] / state.leap_limits[i], found.bursts[i] / state.burst_limits[i])
        excess = max(excess, over * counts)
    worst = scaled(leap, 1.0 if excess >= 1 or (found.after_gap and is_more) else 0.0)
    # Even an ordinary outlier is out of place if the output leaps with it.
    followed, unfiltered = vector_at(found.followed, start), (0.0, 0.0, 0.0)
    if is_more and found.leaps[start : start + 3].max() > OUTLIER:
        unfiltered = scaled(followed, min(length(leap) / length(followed), 1.0))
    for other in (unfiltered, _hop(state, found, start, is_more)):
        worst = other if length(other) > length(worst) else worst
    _put(odd, start, worst)
    return excess

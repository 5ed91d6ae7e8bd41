"""Measure the output by the input. Where it is in doubt, fall back to the input and widen."""

import math

from evidential_pose.arrays import Floats, Record
from evidential_pose.core.crosscheck.leaps import OUTLIER, judge_leap
from evidential_pose.core.crosscheck.records import HOLD, LAG_RATES, LINE, PARABOLA
from evidential_pose.core.prediction import add_free_variance, finish
from evidential_pose.geometry.rotations import (
    conjugate,
    length,
    plus,
    pose_in,
    rotate,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel

RAMP = 0.3
"""A measure has its full effect at this share over its limit, so that nothing flickers."""
EDGE = 3.0
"""Standard deviations. After a fallback the filter's own pose is still so near, and so is covered.
An ordinary departure's limit is about as many."""
USUAL_GAIN = 2.0
"""A filter's usual gain is about this many times below its limit."""
TWO_MODES = 16.0
"""A hopping input whose noise is this many times the fine noise has two modes. No mean is right."""
HABIT_RATE, HABIT = 1 / 12, 0.2
"""A filter that lagged in this share of the recent frames is passed over in between, too."""
SWEEPING, SWEPT = 4.0, 1.0
"""An input whose steps have this many times its noise's variance sweeps through the fixed frame.
No wrong mode does that, so then a mean departure of these standard deviations is a lag."""
TRAVEL = 128
"""Strides. A robot that drives is this far from the mean of its track without being pushed."""
NEAREST, FURTHEST = 1 / 3, 2.0
"""Multiples of training's ranges, beyond which the input is unfamiliar."""


@kernel
def _ramp(excess: float) -> float:
    return min(max((excess - 1) / RAMP, 0.0), 1.0)


@kernel
def _measure(state: Record, one: Record, found: Record) -> None:
    """Fill in the departure, and its size beside the noise: now, and on average."""
    turn = pose_in(one.pose)[1]
    shift, spin = vector_at(one.departure, 0), vector_at(one.departure, 3)
    store(found.departure, (rotate(turn, shift), rotate(turn, spin)))
    for axis in range(6):
        fine, calm, departure = found.fine[axis], state.calm[axis], found.departure[axis]
        found.gains[axis] = found.noise[axis] / one.covariance[axis, axis]
        found.departures[axis] = abs(departure) / math.sqrt(fine + calm)
        # An input that is rough just now is no witness against the filter.
        lag, most = departure / math.sqrt(found.sudden[axis] + calm), state.lag_limits[0, axis]
        for k, rate in enumerate(LAG_RATES):
            counted = min(max(lag, -most), most) if k else lag
            state.lags[k, axis] += rate * (counted - state.lags[k, axis])
            found.lags[k, axis] = abs(state.lags[k, axis])


@kernel
def _follow_noise(state: Record, one: Record, found: Record, start: int, extra: Floats) -> None:
    """Widen where the input is louder than training's, or far louder than the network says.

    A network that only ever saw translation and rotation grow noisy together may read both from
    one of them, and stay confident while a tag's tilt flips from frame to frame.
    """
    level = gain = 0.0
    for i in range(start, start + 3):
        level += found.noise[i] / state.loudest[i] / 3
        gain += found.gains[i] / state.gain_limits[i] / 3
    loudness = max(level, gain)
    for i in range(start, start + 3):
        # A filter gains less on noise that it has never seen.
        share = _ramp(loudness) * min(USUAL_GAIN * math.sqrt(loudness) / state.gain_limits[i], 1.0)
        if found.noise[i] > TWO_MODES * found.fine[i] and not state.is_erratic[start // 3]:
            is_hopping = state.hops[start // 3] > state.hop_limits[start // 3] / 2
            share = 1.0 if is_hopping else share
        extra[i, i] += max(share * found.noise[i] - one.covariance[i, i], 0.0)


@kernel
def _add_outer(step: Floats, start: int, times: float, extra: Floats) -> None:
    for i in range(start, start + 3):
        for j in range(start, i + 1):
            extra[i, j] = extra[j, i] = extra[i, j] + times * step[i] * step[j]


@kernel
def _swept(state: Record, found: Record, start: int) -> float:
    """Return how far a sweeping input has left the output, as a share of the limit."""
    half, sweeps = start // 3, False
    for i in range(start, start + 3):
        noise = min(state.variances[LINE, i], state.variances[PARABOLA, i])
        sweeps |= state.follows_camera and state.variances[HOLD, i] > SWEEPING * noise
    state.sweeps[half] += HABIT_RATE * (sweeps - state.sweeps[half])
    return float(found.lags[1, start : start + 3].max() / SWEPT * (state.sweeps[half] > HABIT))


@kernel
def _stays_apart(state: Record, found: Record, start: int) -> bool:
    """Say whether the input agrees with its own past far better than with the output.

    Training's bursts raise every learned limit, so this takes no account of them.
    """
    leap = min(length(vector_at(found.leap, start)), length(vector_at(found.step, start)))
    for i in range(start, start + 3):
        usual = EDGE * math.sqrt(state.noise[i] + state.calm[i])
        if abs(found.departure[i]) > max(2 * usual, 2 * leap, EDGE * state.common[i]):
            return True
    return False


@kernel
def _weigh(
    state: Record, found: Record, start: int, extra: Floats, back: Floats, odd: Floats
) -> None:
    """Widen one half, and fill in its way back to the input, and its odd leap and departure."""
    leap, departure, lag = judge_leap(state, found, start, odd[0]), 0.0, 0.0
    for i in range(start, start + 3):
        if abs(found.departure[i]) >= state.common[i]:
            width = abs(found.departure[i]) / state.widest[i]
            departure = max(departure, found.departures[i] / state.departure_limits[i], width)
            lag = max(lag, min(width, found.lags[0, i] / EDGE))
            for k in range(len(LAG_RATES)):
                lag = max(lag, found.lags[k, i] / state.lag_limits[k, i])
    half = start // 3
    if state.is_erratic[half]:  # Only a steady departure counts, and then either may be right.
        departure, lag = max(lag, _swept(state, found, start)), 0.0
    # An input that has just leapt is no witness: the output and both inputs may be right.
    trust, apart = 1 - _ramp(leap), length(vector_at(found.departure, start))
    if found.bursts[start : start + 3].max() > OUTLIER:
        trust *= _ramp(apart / length(vector_at(found.leap, start)) / 2)
    state.habits[half] += HABIT_RATE * (trust * _ramp(lag) - state.habits[half])
    share = trust * _ramp(max(lag, state.habits[half] / HABIT))
    is_steady = not state.is_erratic[half] and _stays_apart(state, found, start)
    _add_outer(found.leap, start, _ramp(leap) / EDGE**2, extra)
    _add_outer(found.departure, start, _ramp(departure) * (1 - share) + share / EDGE**2, extra)
    for i in range(start, start + 3):
        ordinary = (state.lag_limits[0, i] / EDGE) ** 2 * (found.noise[i] + state.calm[i])
        extra[i, i] += share * max(ordinary, found.sudden[i])
        back[i] = -share * found.departure[i]
        odd[1, i] = found.departure[i] * (departure >= 1 or is_steady) * (1 - share)


@kernel
def _follow_range(state: Record, one: Record, extra: Floats) -> None:
    """Beyond training's range, the depth's error grows as its square, and the others' as it."""
    distance = length(vector_at(one.pose, 0))
    further = distance / state.ranges[1]
    if further > FURTHEST or distance < NEAREST * state.ranges[0]:
        one.out_of_range = distance
    if further > 1:
        for i in range(6):
            extra[i, i] += (further ** (4 if i == 2 else 2) - 1) * one.covariance[i, i]


@kernel
def settle(state: Record, one: Record, found: Record, free_axis: Floats, scratch: Floats) -> None:
    """Amend a prediction, and leave in it the leap and the departure that are not ordinary."""
    extra, square, back, odd = scratch[:6, :6], scratch[6:12, :6], scratch[12], scratch[13:]
    extra[:] = 0.0
    if free_axis.any():
        add_free_variance(one, free_axis, -1.0)
    _measure(state, one, found)
    for start in (0, 3):
        _weigh(state, found, start, extra, back, odd)
        _follow_noise(state, one, found, start, extra)
        one.coasting |= found.latest[start : start + 3].sum() < state.quietest[start // 3]
    _follow_range(state, one, extra)
    is_driving = not state.is_seen and length(vector_at(one.moved, 0)) < TRAVEL * state.stride[0]
    # With no training behind the track's tests, a leap is the better sign wherever it counts.
    if is_driving or (state.learns and not state.is_erratic.any()):
        one.moved[:] = 0.0
    for i in range(6):
        reach = 1.0 if i < 3 else length(vector_at(one.pose, 0))  # A turned mount turns the object.
        extra[i, i] += state.unseen[i] + (found.camera_bias / reach) ** 2
    if extra.any() or free_axis.any():
        store(one.pose, plus(pose_in(one.pose), vector_at(back, 0), vector_at(back, 3)))
        for i in range(6):
            for j in range(6):
                one.aleatoric[i, j] += extra[i, j] * (1 + 1e-9 * (i == j))
        finish(one, free_axis, square)
    into = conjugate(pose_in(one.pose)[1])
    for given, kept in ((odd[0], one.leap), (odd[1], one.departure)):
        store(kept, (rotate(into, vector_at(given, 0)), rotate(into, vector_at(given, 3))))

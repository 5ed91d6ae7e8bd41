"""Measure an input by its own past: its noise, its leaps, and a map that restarts."""

import math

from evidential_pose.arrays import NS_PER_SECOND, Floats, Record
from evidential_pose.core.crosscheck.records import (
    HOLD,
    KEPT,
    MEMORY,
    NEAREST,
    PARABOLA,
    SETTLED,
    SUDDEN,
)
from evidential_pose.geometry.rotations import (
    Pose,
    Quaternion,
    conjugate,
    length,
    log,
    minus,
    pose_in,
    rotate,
    store,
    vector_at,
)
from evidential_pose.geometry.symmetry import nearest_rotation
from evidential_pose.kernels import kernel

CLIP, CLIPPED_MEAN, ROUNDS = 4.0, 0.88, 2
"""A square counts for at most so many variances, so a quarter of the frames may be outliers.
What that leaves of a Gaussian's variance; and how often the fit is repeated for each frame."""
PRIOR = 3
"""Frames of the usual noise that a new stream starts with."""
NEAREST_GAIN = 0.5
"""Less than the nearest of three noisy poses is off by, in variances of one."""
SHORTEST = 0.1
"""Periods. Poses that share a stamp count as this far apart."""
UNEVEN, GAP = 1.5, 5.0
"""Multiples of the interval before. Beyond the first, no way is known to be best. Beyond the
second there was a gap, unless the interval is still as short as that many periods."""
LEVER = 0.5
"""Metres that a radian counts for in the distance from the identity."""
LEAST_WAY = 0.01
"""Metres that are added to a landing, so that noise about the origin is none."""
NEAR_IDENTITY, LANDING = 0.5, 0.25
"""A new map's first pose is within these metres, and this share of the recent distance."""


@kernel
def _weights(way: int, ages: Floats, out: Floats) -> float:
    """Fill in the weights of the polynomial through way + 1 poses. Return its miss's variance."""
    gain = 1.0
    for k in range(KEPT):
        out[k] = k <= way
        for other in range(way + 1):
            if other != k and k <= way:
                out[k] *= ages[other] / (ages[other] - ages[k])
        gain += out[k] ** 2
    return gain


@kernel
def _misses(count: int, ages: Floats, steps: Floats, misses: Floats, scratch: Floats) -> None:
    """Fill in how far each way is off on six axes, and then its variance in those of one pose."""
    for way in range(NEAREST):
        misses[way, 6] = _weights(min(way, count - 1), ages, scratch)
        for axis in range(6):
            misses[way, axis] = 0.0
            for k in range(count):
                misses[way, axis] += scratch[k] * steps[k, axis]
    misses[NEAREST, 6] = NEAREST_GAIN
    for start in (0, 3):
        least = math.inf
        for k in range(count):
            size = steps[k, start] ** 2 + steps[k, start + 1] ** 2 + steps[k, start + 2] ** 2
            if size < least:
                least = size
                for axis in range(start, start + 3):
                    misses[NEAREST, axis] = steps[k, axis]


@kernel
def _leap(state: Record, misses: Floats, out: Record) -> None:
    """Fill in the miss of the way that was best of late, or else of the one that is best now."""
    for start in (0, 3):
        best, least = HOLD, math.inf
        for way in range(PARABOLA + 1):
            size = 0.0
            for axis in range(start, start + 3):
                expected = state.variances[way, axis] * misses[way, 6]
                size += expected if out.is_even else misses[way, axis] ** 2
            if size < least:
                best, least = way, size
        for axis in range(start, start + 3):
            variance = min(state.variances[best, axis], state.variances[NEAREST, axis])
            variance = min(variance, state.loudest[axis], CLIP * _latest(state, axis, SETTLED))
            miss = misses[best, axis]
            out.leap[axis], out.step[axis] = miss, misses[HOLD, axis]
            out.bursts[axis] = abs(miss) / math.sqrt(variance * misses[best, 6] + state.calm[axis])
            # A leap out of the blue is rarer than one in a burst, and so has a lower limit.
            variance = max(variance, _latest(state, axis, SUDDEN))
            out.leaps[axis] = abs(miss) / math.sqrt(variance * misses[best, 6] + state.calm[axis])


@kernel
def _learn(state: Record, misses: Floats) -> None:
    """Take a frame's misses into the robust variances."""
    count = PRIOR + state.seen
    size = min(count, MEMORY)
    for way in range(NEAREST + 1):
        for axis in range(6):
            squares, variance = state.squares[way, axis], state.variances[way, axis]
            squares[(count - 1) % MEMORY] = misses[way, axis] ** 2 / misses[way, 6]
            for _ in range(ROUNDS):
                most, total = CLIP * variance + state.noise[axis], 0.0
                for k in range(size):
                    total += min(squares[k], most)
                variance = total / (size * CLIPPED_MEAN)
            state.variances[way, axis] = variance


@kernel
def _latest(state: Record, axis: int, frames: int) -> float:
    """Return the plain variance of the last few frames, by the way that fits them best."""
    count, least = PRIOR + state.seen - 1, math.inf
    for way in range(PARABOLA + 1):
        total = 0.0
        for age in range(min(frames, count)):
            total += state.squares[way, axis, (count - 1 - age) % MEMORY]
        least = min(least, total / min(frames, count))
    return least


@kernel
def _noise(state: Record, out: Record) -> None:
    for axis in range(6):
        noise = math.inf
        for way in range(PARABOLA + 1):
            noise = min(noise, state.variances[way, axis])
        noise = min(noise, CLIP * _latest(state, axis, SETTLED))  # A burst may have just ended.
        out.noise[axis], out.fine[axis] = noise, min(noise, state.variances[NEAREST, axis])
        out.latest[axis] = _latest(state, axis, SUDDEN)
        out.sudden[axis] = max(noise, out.latest[axis])


@kernel
def _start(state: Record) -> None:
    state.seen, state.sweeps[:] = 0, 0.0
    state.lags[:] = state.habits[:] = state.hops[:] = state.last_leap[:] = state.dragged[:] = 0.0
    for axis in range(6):
        for way in range(NEAREST + 1):
            state.variances[way, axis] = state.noise[axis]
            for k in range(PRIOR):
                state.squares[way, axis, k] = state.noise[axis]


@kernel
def _has_landed(ring: Floats, seen: int, remoteness: float) -> bool:
    landed, least, stride = ring[(seen - 1) % MEMORY], 0.0, 0.0
    if landed < NEAR_IDENTITY and seen > KEPT:
        least, stride = math.inf, ring[(seen - 1 - KEPT) % MEMORY] - ring[(seen - 2) % MEMORY]
        for age in range(2, min(seen, MEMORY) + 1):
            least = min(least, ring[(seen - age) % MEMORY])
    ring[seen % MEMORY] = remoteness
    return bool(landed + LEAST_WAY < LANDING * least and max(stride, remoteness) < least / 2)


@kernel
def restarts(state: Record, given: Pose) -> bool:
    """Say whether the input landed at the origin a frame ago and stays, as in a new map.

    Gravity or a sensor's mount may leave a new map's first pose turned, so the position is enough.
    """
    distance, angle = length(given[0]), length(log(given[1]))
    from_afar = _has_landed(state.remoteness[0], state.seen, distance)
    on_the_spot = _has_landed(state.remoteness[1], state.seen, distance + LEVER * angle)
    return (from_afar or on_the_spot) and not state.is_seen


@kernel
def _step_from(
    row: Floats,
    pose: Pose,
    camera: Quaternion,
    symmetry_rotations: Floats,
    free_axis: Floats,
    out: Floats,
) -> None:
    """Fill in the step from an earlier pose, along the camera's axes."""
    position, turn = pose_in(row)
    shift, spin = minus(
        pose, (position, nearest_rotation(turn, pose[1], symmetry_rotations, free_axis))
    )
    store(out, (rotate(conjugate(camera), shift), rotate(conjugate(camera), spin)))


@kernel
def follow(
    state: Record,
    stamp_ns: int,
    pose: Pose,
    output: Pose,
    camera: Quaternion,
    symmetry_rotations: Floats,
    free_axis: Floats,
    scratch: Floats,
    out: Record,
) -> None:
    """Take an input and its output in the fixed frame, and fill in what their past says."""
    if not state.seen or stamp_ns < state.stamps_ns[0]:
        _start(state)
    count, age, is_new = min(state.seen, KEPT), 0.0, not state.seen
    ages, weights, steps, misses = scratch[0], scratch[1], scratch[2:5], scratch[5:]
    for k in range(count):
        _step_from(state.poses[k], pose, camera, symmetry_rotations, free_axis, steps[k])
        age = max((stamp_ns - state.stamps_ns[k]) / NS_PER_SECOND, age + SHORTEST * state.period)
        ages[k] = age
        is_new |= k == 0 and length(vector_at(steps[0], 0)) + length(vector_at(steps[0], 3)) > 1e-12
    if count:
        _step_from(state.output, output, camera, symmetry_rotations, free_axis, out.followed)
    store(state.output, output)
    if count and is_new:  # Some estimators repeat a pose until they have the next.
        before_that = ages[1] - ages[0] if count > 1 else state.period
        out.after_gap = ages[0] > GAP * max(before_that, state.period)
        _misses(count, ages, steps, misses, weights)
        out.is_even = state.seen > 2 * KEPT and 1 / UNEVEN < ages[0] / before_that < UNEVEN
        _leap(state, misses, out)
        _learn(state, misses)
    if is_new:
        for k in range(KEPT - 1, 0, -1):
            store(state.poses[k], pose_in(state.poses[k - 1]))
            state.stamps_ns[k] = state.stamps_ns[k - 1]
        store(state.poses[0], pose)
        state.stamps_ns[0], state.seen = stamp_ns, state.seen + 1
    _noise(state, out)

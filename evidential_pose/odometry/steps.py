"""Follow an odometry's steps: describe each for the network, or say why it is no motion."""

import math

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints, Record, Records
from evidential_pose.core.track.features import FINE, median
from evidential_pose.core.track.records import PLACE
from evidential_pose.geometry.rotations import (
    NO_ROTATION,
    compose,
    inverse,
    length,
    minus,
    pose_in,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.odometry import HORIZON

MOVES, FIRST, TOO_SOON, JUMPED, FROZE, DIVERGED = range(6)
MEMORIES = (1e-6, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds, of the running means. They are part of model format 2."""
STEADY = 2
"""The one of them by which single axes are described."""
RECENT = 5
"""Velocities in the running median, which outvotes a spike and its return."""
SHORTEST = 0.1
"""Periods. A pose that comes sooner gives no velocity, and its motion goes into the next."""
SUDDEN, EDGE = 4.5, 2.5
"""Times the recent change of velocity, which noise seldom leaps; and the standard deviations
within which such a leap is then held."""
BRAKING = 2.0
"""A stop from this many times the loudest change in training is no stop, but a freeze."""
DIVERGING, SETTLING = 1.6, 1.0
"""The multiple of the fastest velocity that means divergence, and the seconds that it lasts."""

_COUNT = len(MEMORIES)
STATE = np.dtype(
    [
        ("units", "f8", 2),  # Down to `longest_gap`, as declared.
        ("loudest", "f8", 2),
        ("fastest", "f8", 6),
        ("period", "f8"),
        ("longest_gap", "f8"),
        ("has_pose", "?"),
        ("is_frozen", "?"),
        ("pose", "f8", 7),
        ("stamp_ns", "i8"),
        ("count", "i8"),
        ("jumps", "i8"),  # In a row.
        ("velocities", "f8", (6, RECENT)),  # Newest first.
        ("doubt", "f8"),  # Seconds until a divergence is over.
        ("age", "f8"),
        ("means", "f8", (_COUNT, 3, 2)),  # Speed, change and jerk, for each half.
        ("by_axis", "f8", (2, 6)),  # Speed and jerk.
    ],
    align=True,
)
MARKS = np.dtype(
    [
        ("pace", "f4", 2),
        ("speeds", "f4", (_COUNT, 2)),
        ("changes", "f4", (_COUNT, 2)),
        ("jerks", "f4", (_COUNT, 2)),
        ("by_axis", "f4", (3, 6)),
        ("motion", "f4", 13),  # The step, its change and its periods, in which the bias is linear.
        ("smoothing", "f4", 6),  # From the step to that of the median velocity.
        ("periods", "f4", (1,)),
    ],
    align=True,
)
STEP = np.dtype(
    [
        ("input", "f8", 7),
        ("seconds", "f8"),
        ("step", "f8", 6),
        ("leap", "f8", 6),  # From the median velocity's step.
        ("sudden", "f8", 6),  # What of that is far beyond the recent ones.
        ("extra", "f8", (6, 6)),  # The covariance of what the network does not allow for.
        ("velocity", "f8", 6),  # That median.
        ("verdict", "i8"),
        # The anchor is the step, as a pose. Were these first, Numba would warn of a subtype.
        *((name, PLACE[name]) for name in PLACE.names or ()),
    ],
    align=True,
)


@kernel
def _verdict(state: Record, place: Record) -> int:
    is_still, was_moving, verdict = True, False, MOVES
    for block, start in enumerate((0, 3)):
        is_still &= length(vector_at(place.step, start)) < 1e-9
        before = length(vector_at(state.velocities[:, 0], start)) * (state.count > 0)
        was_moving |= before > BRAKING * state.loudest[block]
        # With no past, the whole velocity counts as a leap.
        most = length(vector_at(state.fastest, start)) * (1.0 if state.count else DIVERGING)
        if length(vector_at(place.leap, start)) > most * max(place.seconds, state.period):
            verdict = JUMPED
    state.is_frozen = is_still and (was_moving or state.is_frozen)
    state.jumps = (state.jumps + 1) * (verdict == JUMPED and not state.is_frozen)
    state.doubt = SETTLING if state.jumps >= RECENT else state.doubt - place.seconds
    for axis in range(6):
        if state.count >= RECENT and abs(place.velocity[axis]) > DIVERGING * state.fastest[axis]:
            state.doubt = SETTLING
    return FROZE if state.is_frozen else DIVERGED if state.doubt > 0 else verdict


@kernel
def _widen(state: Record, place: Record) -> None:
    """Cover a sudden leap, and a speed beyond training's."""
    for block, start in enumerate((0, 3)):
        recent = state.units[block] * max(state.means[STEADY, 1, block], 1.0)
        ordinary = min(state.loudest[block], SUDDEN * recent) * max(place.seconds, state.period)
        leap, faster = length(vector_at(place.leap, start)), 0.0
        share = max(1 - (ordinary / leap) ** 2, 0.0) * (state.count > 0)
        for i in range(start, start + 3):
            faster += max(abs(place.velocity[i]) - state.fastest[i], 0.0) ** 2
        for i in range(start, start + 3):
            place.sudden[i] = share * place.leap[i]
            for j in range(start, start + 3):
                place.extra[i, j] = share / EDGE**2 * (place.leap[i] * place.leap[j])
            # An error of the speed stays, and so adds up in full.
            place.extra[i, i] += faster / 3 * place.seconds * HORIZON


@kernel
def _describe(state: Record, place: Record, marks: Record, scratch: Floats) -> None:
    seconds, velocities = place.seconds, state.velocities
    periods, sizes = seconds / state.period, scratch[:3]
    state.age += seconds
    for axis in range(6):
        velocity = place.step[axis] / seconds
        last = velocities[axis, 0] if state.count else velocity
        slope = last - velocities[axis, 1] if state.count > 1 else 0.0
        # At a lower rate, a random walk's velocity is smoother by the root of the periods.
        sizes[0, axis], sizes[1, axis] = velocity, (velocity - last) * math.sqrt(periods)
        sizes[2, axis] = (velocity - last - slope) * math.sqrt(periods)
        marks.motion[axis] = place.step[axis]
        marks.motion[6 + axis] = (velocity - last) * min(seconds, state.period)
        marks.smoothing[axis] = -place.leap[axis] * (state.count > 0)
        unit, rate = state.units[axis // 3], seconds / min(state.age, MEMORIES[STEADY] + seconds)
        for k, kind in enumerate((0, 2)):
            state.by_axis[k, axis] += rate * (abs(sizes[kind, axis]) - state.by_axis[k, axis])
            marks.by_axis[k, axis] = math.log(FINE + state.by_axis[k, axis] / unit)
        marks.by_axis[2, axis] = math.log(FINE + abs(marks.smoothing[axis]) / state.period / unit)
    for k, memory in enumerate(MEMORIES):
        rate = seconds / min(state.age, memory + seconds)
        for kind, kept in enumerate((marks.speeds, marks.changes, marks.jerks)):
            for block in range(2):
                size = length(vector_at(sizes[kind], 3 * block)) / state.units[block]
                state.means[k, kind, block] += rate * (size - state.means[k, kind, block])
                kept[k, block] = math.log(FINE + state.means[k, kind, block])
    marks.motion[12] = marks.periods[0] = periods
    marks.pace[0], marks.pace[1] = math.log(periods), math.log(min(state.count + 1, RECENT))


@kernel
def follow(
    states: Records, stamps_ns: Ints, poses: Floats, marks: Records, places: Records
) -> None:
    """Take poses in order, and fill in the records of zeros."""
    state, scratch = states[0], np.empty((4, 6))
    for row in range(len(places)):
        place, pose = places[row], pose_in(poses[row])
        place.seconds = (stamps_ns[row] - state.stamp_ns) / NS_PER_SECOND
        if state.has_pose and 0 <= place.seconds < SHORTEST * state.period:
            place.verdict = TOO_SOON
            continue
        is_first = not state.has_pose or not 0 < place.seconds <= state.longest_gap
        before, state.stamp_ns, state.has_pose = pose_in(state.pose), stamps_ns[row], True
        store(state.pose, pose)
        if is_first:
            place.verdict, state.count, state.age, state.doubt = FIRST, 0, 0.0, 0.0
            state.is_frozen, state.jumps = False, 0
            continue
        step = compose(inverse(before), pose)
        store(place.input, pose)
        store(place.anchor, step)
        store(place.step, minus(step, ((0.0, 0.0, 0.0), NO_ROTATION)))
        for axis in range(6):
            scratch[3, :RECENT] = state.velocities[axis]
            place.velocity[axis] = median(scratch[3], min(state.count, RECENT))
            place.leap[axis] = place.step[axis] - place.velocity[axis] * place.seconds
            place.axes[axis, axis] = 1.0
        place.verdict = _verdict(state, place)
        if place.verdict == MOVES:
            _widen(state, place)
            _describe(state, place, marks[row], scratch)
        if state.jumps > 1 or (state.jumps and state.count < 2):  # The past may be at fault.
            state.count = 0
        elif not state.jumps and not state.is_frozen:
            for axis in range(6):
                for age in range(RECENT - 1, 0, -1):
                    state.velocities[axis, age] = state.velocities[axis, age - 1]
                state.velocities[axis, 0] = place.step[axis] / place.seconds
            state.count += 1

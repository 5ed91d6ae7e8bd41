"""Follow an odometry's steps: describe each for the network, or say why it is no motion."""

import math
from typing import Annotated

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints, Singles
from evidential_pose.core.features import Context, Features, Tracker
from evidential_pose.core.prediction import DIVERGED, NO_STEP, RESET, STOPPED, TOO_SOON
from evidential_pose.core.track.features import FINE, median
from evidential_pose.frames import Frames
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
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.odometry import HORIZON, MotionLimits
from evidential_pose.records import Floats2, Floats6, Floats7, Matrix6, Records, by_name, zeros

TIME_CONSTANTS = (1e-6, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds, of the running means. They are part of model format 2."""
STEADY = 2
"""The one of them by which single axes are described."""
RECENT = 5
"""Velocities in the running median, which outvotes a spike and its return."""
SHORTEST = 0.1
"""Periods. A pose that comes sooner gives no velocity, and its motion goes into the next."""
SHOWN = 0.9
"""Periods. The motion of poses that come sooner is shown to the network together."""
SUDDEN, EDGE = 4.5, 2.5
"""Times the recent change of velocity, which noise seldom exceeds; and the standard deviations
within which such an innovation is then held."""
BRAKING = 2.0
"""A stop from this many times the largest change in training is no stop, but a freeze."""
DIVERGING, SETTLING = 1.6, 1.0
"""The multiple of the fastest velocity that means divergence, and the seconds that it lasts."""

_COUNT = len(TIME_CONSTANTS)


class StepFeatures:
    """What a graph may take of one step. Pairs are for translation and rotation."""

    pace: Annotated[Singles, 2]
    speeds: Annotated[Singles, _COUNT, 2]
    changes: Annotated[Singles, _COUNT, 2]
    jerks: Annotated[Singles, _COUNT, 2]
    by_axis: Annotated[Singles, 3, 6]
    motion: Annotated[Singles, 13]  # The step, its change and its periods, for a linear bias.
    smoothing: Annotated[Singles, 6]  # From the step to that of the median velocity.
    periods: Annotated[Singles, 1]


class StepContext(Context):
    """The anchor is the step from the pose before. Steps are along that pose's axes."""

    input: Floats7
    seconds: float
    step: Floats6
    velocity: Floats6  # The recent median.
    innovation: Floats6  # From that velocity's step.
    sudden: Floats6  # What of that is far beyond the recent ones.
    extra: Matrix6  # The covariance of what the network does not allow for.
    share: float  # This frame's, of the step that the network was shown.


class State:
    """Down to `longest_gap`, as the model declares."""

    units: Floats2
    largest_innovation: Floats2
    fastest: Floats6
    period: float
    longest_gap: float
    has_pose: bool
    is_frozen: bool
    pose: Floats7  # Where the step that the network is shown next begins.
    stamp_ns: int
    last_pose: Floats7
    last_stamp_ns: int
    count: int
    jumps: int  # In a row.
    velocities: Annotated[Floats, 6, RECENT]  # Newest first.
    settling: float  # Seconds until a divergence is over.
    age: float
    means: Annotated[Floats, _COUNT, 3, 2]  # Speed, change and jerk, for each block.
    by_axis: Annotated[Floats, 2, 6]  # Speed and jerk.


class Steps(Tracker):
    """Shows the network steps of about training's length, however fast the poses come."""

    def __init__(self, inputs: InputDescription, limits: MotionLimits) -> None:
        super().__init__(inputs)
        self._state, self._shown = zeros(State), (zeros(StepFeatures), zeros(StepContext))
        declared = dict(limits) | dict(inputs)
        for name in declared.keys() & State.__annotations__:
            self._state[name] = declared[name]

    def reset(self) -> None:
        self._state["has_pose"] = False

    def _follow(self, frames: Frames) -> Features:
        assert frames.poses is not None
        features, contexts = zeros(StepFeatures, len(frames)), zeros(StepContext, len(frames))
        given = frames.stamps_ns.copy(), frames.poses.copy()
        _follow(self._state, *self._shown, *given, features, contexts)
        return Features(by_name(features), contexts)


@kernel
def _has_jumped(state: State, context: StepContext) -> bool:
    for start in (0, 3):
        # With no past, the whole velocity counts as an innovation.
        most = length(vector_at(state.fastest, start)) * (1.0 if state.count else DIVERGING)
        if length(vector_at(context.innovation, start)) > most * max(context.seconds, state.period):
            return True
    return False


@kernel
def _verdict(state: State, context: StepContext) -> int:
    """Return why a step is no motion, or 0."""
    is_still, was_moving, verdict = True, False, RESET * _has_jumped(state, context)
    for block, start in enumerate((0, 3)):
        is_still &= length(vector_at(context.step, start)) < 1e-9
        before = length(vector_at(state.velocities[:, 0], start)) * (state.count > 0)
        was_moving |= before > BRAKING * state.largest_innovation[block]
    state.is_frozen = is_still and (was_moving or state.is_frozen)
    state.jumps = (state.jumps + 1) * (verdict == RESET and not state.is_frozen)
    state.settling = SETTLING if state.jumps >= RECENT else state.settling - context.seconds
    for axis in range(6):
        if state.count >= RECENT and abs(context.velocity[axis]) > DIVERGING * state.fastest[axis]:
            state.settling = SETTLING
    return STOPPED if state.is_frozen else DIVERGED if state.settling > 0 else verdict


@kernel
def _inflate(state: State, context: StepContext) -> None:
    """Cover a sudden innovation, and a speed beyond training's."""
    for block, start in enumerate((0, 3)):
        recent = state.units[block] * max(state.means[STEADY, 1, block], 1.0)
        ordinary = min(state.largest_innovation[block], SUDDEN * recent) * max(
            context.seconds, state.period
        )
        innovation, faster = length(vector_at(context.innovation, start)), 0.0
        share = max(1 - (ordinary / innovation) ** 2, 0.0) * (state.count > 0)
        for i in range(start, start + 3):
            faster += max(abs(context.velocity[i]) - state.fastest[i], 0.0) ** 2
        for i in range(start, start + 3):
            context.sudden[i] = share * context.innovation[i]
            for j in range(start, start + 3):
                context.extra[i, j] = (
                    share / EDGE**2 * (context.innovation[i] * context.innovation[j])
                )
            # An error of the speed stays, and so adds up in full.
            context.extra[i, i] += faster / 3 * context.seconds * HORIZON


@kernel
def _describe(state: State, context: StepContext, features: StepFeatures, scratch: Floats) -> None:
    seconds, velocities = context.seconds, state.velocities
    periods, sizes = seconds / state.period, scratch[:3]
    state.age += seconds
    for axis in range(6):
        velocity = context.step[axis] / seconds
        last = velocities[axis, 0] if state.count else velocity
        slope = last - velocities[axis, 1] if state.count > 1 else 0.0
        # At a lower rate, a random walk's velocity is smoother by the root of the periods.
        sizes[0, axis], sizes[1, axis] = velocity, (velocity - last) * math.sqrt(periods)
        sizes[2, axis] = (velocity - last - slope) * math.sqrt(periods)
        features.motion[axis] = context.step[axis]
        features.motion[6 + axis] = (velocity - last) * min(seconds, state.period)
        features.smoothing[axis] = -context.innovation[axis] * (state.count > 0)
        unit, rate = (
            state.units[axis // 3],
            seconds / min(state.age, TIME_CONSTANTS[STEADY] + seconds),
        )
        for k, kind in enumerate((0, 2)):
            state.by_axis[k, axis] += rate * (abs(sizes[kind, axis]) - state.by_axis[k, axis])
            features.by_axis[k, axis] = math.log(FINE + state.by_axis[k, axis] / unit)
        features.by_axis[2, axis] = math.log(
            FINE + abs(features.smoothing[axis]) / state.period / unit
        )
    for k, time_constant in enumerate(TIME_CONSTANTS):
        rate = seconds / min(state.age, time_constant + seconds)
        for kind, kept in enumerate((features.speeds, features.changes, features.jerks)):
            for block in range(2):
                size = length(vector_at(sizes[kind], 3 * block)) / state.units[block]
                state.means[k, kind, block] += rate * (size - state.means[k, kind, block])
                kept[k, block] = math.log(FINE + state.means[k, kind, block])
    features.motion[12] = features.periods[0] = periods
    features.pace[0], features.pace[1] = math.log(periods), math.log(min(state.count + 1, RECENT))


@kernel
def _measure(state: State, before: Floats, seconds: float, context: StepContext) -> None:
    """Fill in the step from an earlier pose, and its innovation."""
    step = compose(inverse(pose_in(before)), pose_in(context.input))
    store(context.anchor, step)
    store(context.step, minus(step, ((0.0, 0.0, 0.0), NO_ROTATION)))
    context.seconds = seconds
    for axis in range(6):
        context.velocity[axis] = median(state.velocities[axis], min(state.count, RECENT))
        context.innovation[axis] = context.step[axis] - context.velocity[axis] * seconds
        context.axes[axis, axis] = 1.0


@kernel
def _take_step(state: State, context: StepContext, features: StepFeatures) -> None:
    context.fault = _verdict(state, context)
    if not context.fault:
        _inflate(state, context)
        _describe(state, context, features, np.empty((3, 6)))
    if state.jumps > 1 or (state.jumps and state.count < 2):  # The past may be at fault.
        state.count = 0
    elif not state.jumps and not state.is_frozen:
        for axis in range(6):
            for age in range(RECENT - 1, 0, -1):
                state.velocities[axis, age] = state.velocities[axis, age - 1]
            state.velocities[axis, 0] = context.step[axis] / context.seconds
        state.count += 1


@kernel
def _follow(
    states: Records[State],
    shown: Records[StepFeatures],
    shown_context: Records[StepContext],
    stamps_ns: Ints,
    poses: Floats,
    features: Records[StepFeatures],
    contexts: Records[StepContext],
) -> None:
    state = states[0]
    for row in range(len(contexts)):
        context = contexts[row]
        seconds = (stamps_ns[row] - state.last_stamp_ns) / NS_PER_SECOND
        elapsed = (stamps_ns[row] - state.stamp_ns) / NS_PER_SECOND
        store(context.input, pose_in(poses[row]))
        if state.has_pose and 0 <= seconds < SHORTEST * state.period:
            context.fault, context.is_refused = TOO_SOON, True
            continue
        is_first = not state.has_pose or not 0 < seconds <= state.longest_gap
        is_due = is_first or elapsed + seconds / 2 > SHOWN * state.period
        if is_first:
            context.fault, state.count, state.age, state.settling = NO_STEP, 0, 0.0, 0.0
            state.has_pose, state.is_frozen, state.jumps = True, False, 0
        elif is_due:
            _measure(state, state.pose, elapsed, context)
            _take_step(state, context, features[row])
        if is_due:
            shown[:1], shown_context[:1] = features[row : row + 1], contexts[row : row + 1]
            store(state.pose, pose_in(poses[row]))
            state.stamp_ns = stamps_ns[row]
        else:
            features[row : row + 1], contexts[row : row + 1] = shown, shown_context
            store(context.input, pose_in(poses[row]))
        if not context.fault:
            context.share = seconds / context.seconds
            _measure(state, state.last_pose, seconds, context)
            context.fault = RESET * (not is_due and _has_jumped(state, context))
        context.is_refused, state.last_stamp_ns = context.fault > 0, stamps_ns[row]
        store(state.last_pose, pose_in(poses[row]))

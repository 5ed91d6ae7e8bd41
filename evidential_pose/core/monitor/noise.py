"""The innovation of each pose, and the one estimate of the input's white noise."""

import math
from typing import Annotated

from evidential_pose.arrays import Floats
from evidential_pose.core.monitor.state import (
    AXES_IN_GROUP,
    ORDERS,
    Sample,
    State,
    Statistics,
    squares,
    step_in,
)
from evidential_pose.geometry.rotations import minus, pose_in, store, vector_at
from evidential_pose.kernels import kernel

RATE, DOF = 1 / 6, 4.0
"""The noise is the scale of a Student-t, whose logarithm follows its score at this rate."""
USUAL_POSES = 200
"""An untrained model's usual noise is the mean over so many healthy poses."""
NOISELESS = 1e-5
"""Of the usual variance. A camera that stands still may well see a hundredth of it."""
FINEST = 1e-12
"""No usual variance is below this."""
UNEVEN = 1.5
"""Times the interval before. Beyond it, no order is known to be best."""


class Innovations:
    """How far each order of extrapolation missed."""

    steps: Annotated[Floats, ORDERS, 6]
    squares: Annotated[Floats, ORDERS, 3]
    gains: Annotated[Floats, ORDERS]  # Their variances, in those of one pose.
    orders: int  # That had enough poses.


@kernel
def extrapolate(state: State, sample: Sample, out: Innovations) -> None:
    """Fill in the misses of the polynomials through the last one, two and three poses."""
    out.orders = min(state.count, ORDERS)
    for order in range(out.orders):
        out.steps[order][:], out.gains[order] = 0.0, 1.0
    for k in range(out.orders):
        translation, rotation = minus(pose_in(sample.pose), pose_in(state.poses[k]))
        for order in range(k, out.orders):
            weight = 1.0
            for other in range(order + 1):
                if other != k:
                    age = sample.seconds + state.times[other]
                    weight *= age / (state.times[other] - state.times[k])
            out.gains[order] += weight**2
            for axis in range(3):
                out.steps[order, axis] += weight * translation[axis]
                out.steps[order, 3 + axis] += weight * rotation[axis]
    for order in range(out.orders):
        found = squares(step_in(out.steps[order]), vector_at(sample.ray, 0))
        out.squares[order, 0], out.squares[order, 1], out.squares[order, 2] = found


@kernel
def innovate(state: State, sample: Sample, found: Innovations, out: Statistics) -> None:
    """Keep the innovation of the best order, and fill in its size.

    The best is the one that was so of late; or, after a jump or a gap, the one that is so now.
    """
    is_settled = state.dwell >= ORDERS and 1 / UNEVEN < sample.seconds / state.times[1] < UNEVEN
    for group in (1, 0, 2):  # The translation's order is that across the ray, which comes second.
        best = nearest = 0
        for order in range(1, found.orders):
            expected = state.variances[order, group] * found.gains[order]
            if expected < state.variances[best, group] * found.gains[best]:
                best = order
            # A parabola through a jump leads back to the place before it.
            is_sound = order < 2 or state.dwell >= ORDERS
            if is_sound and found.squares[order, group] < found.squares[nearest, group]:
                nearest = order
        variance = max(state.variances[best, group], state.noise[group]) * found.gains[best]
        order, start = best if is_settled else nearest, 3 * (group // 2)
        out.innovation[group] = math.sqrt(found.squares[order, group] / variance)
        for axis in range(start, start + 3):
            state.innovation[axis] = found.steps[order, axis]


@kernel
def count_noiseless(state: State, found: Innovations) -> None:
    """Count the poses in a row that some order foretold exactly, in each block."""
    translation = rotation = math.inf
    for order in range(found.orders):
        translation = min(translation, found.squares[order, 0] + found.squares[order, 1])
        rotation = min(rotation, found.squares[order, 2])
    usual = state.noise[0] + state.noise[1], state.noise[2]
    for block, least in enumerate((translation, rotation)):
        state.noiseless[block] = (state.noiseless[block] + 1) * (least < NOISELESS * usual[block])


@kernel
def learn_noise(state: State, found: Innovations, is_healthy: bool) -> None:
    """Take innovations into the noise, which is that of the order that leaves least."""
    state.learned += state.is_untrained and is_healthy
    for group in range(3):
        least = math.inf
        for order in range(ORDERS):
            if order < found.orders and not state.noiseless[group // 2]:
                ratio = found.squares[order, group] / found.gains[order]
                ratio /= state.variances[order, group] * AXES_IN_GROUP[group]
                score = (DOF + 1) * ratio / (DOF + ratio) - 1
                rate = max(RATE, state.is_untrained / (state.learned + 2))
                state.variances[order, group] *= math.exp(rate * score)
                state.variances[order, group] += NOISELESS * state.noise[group]
            least = min(least, state.variances[order, group])
        if state.is_untrained and is_healthy:
            rate = 1 / min(state.learned + ORDERS, USUAL_POSES)
            state.noise[group] *= (least / state.noise[group]) ** rate
            state.noise[group] = max(state.noise[group], FINEST)
        state.variance[group] = max(least, state.noise[group])


@kernel
def remember(state: State, sample: Sample) -> None:
    """Make the sample the newest pose."""
    for k in range(ORDERS - 1, 0, -1):
        store(state.poses[k], pose_in(state.poses[k - 1]))
        state.times[k] = state.times[k - 1] + sample.seconds
    store(state.poses[0], pose_in(sample.pose))
    store(state.last_seen, pose_in(sample.seen))
    state.age = (state.age + sample.seconds) * (state.count > 0)
    state.stamp_ns, state.count = sample.stamp_ns, state.count + 1

"""The rivals of a healthy estimator: moved, returned, wandering, lagging and frozen."""

import math

from evidential_pose.arrays import Floats
from evidential_pose.core.monitor.state import (
    NEGLIGIBLE,
    PLACES,
    Sample,
    State,
    Statistics,
    probability,
    squared_limit,
    squares,
    step_in,
)
from evidential_pose.geometry.rotations import (
    Step,
    added,
    between,
    compose,
    dot,
    length,
    minus,
    plus,
    pose_in,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.monitoring import LIMIT, MEAN_LIMIT

RECENT = 4
"""Poses in the short means. A change that is over within them is a step."""
MEMORY, LEAST_MEMORY = 5.0, 60
"""Seconds, and poses at the least, in which an earlier place fades by a factor of e."""
VISIT = 16
"""Poses that coming back to the rarer place counts for, however short the stay."""
SAME = 1 / 3
"""A step returns to a place if it ends within this share of its length from it."""
REST = 15.0
"""Seconds for which a part that has wandered must rest. A camera seldom pauses for so long."""
CREPT = 0.2
"""The probability that recent inputs are right, where they disagree with a long mean."""
RELOCATION = 1.0
"""Metres, or radians. No correction of a robot's pose is this large within one map."""


@kernel
def _size(state: State, sample: Sample, step: Step) -> float:
    """Return a step's squared length in standard deviations of the noise."""
    across, along, rotation = squares(step, vector_at(sample.ray, 0))
    return float(
        across / state.variance[0] + along / state.variance[1] + rotation / state.variance[2]
    )


@kernel
def _excess(state: State, sample: Sample, step: Step, limits: Floats, out: Floats) -> float:
    """Fill in a step's size in each group. Return its largest square, as a share of the limit's."""
    excess = 0.0
    for group, square in enumerate(squares(step, vector_at(sample.ray, 0))):
        out[group] = math.sqrt(square / state.variance[group])
        excess = max(excess, square / squared_limit(state, sample, limits, group))
    return excess


@kernel
def _weight(state: State) -> float:
    """Return what a pose counts for in a mean: less than one while the input is noisy."""
    usual, now = state.noise, state.variance
    return float(min(usual[0] / now[0], usual[1] / now[1], usual[2] / now[2]))


@kernel
def settle(state: State, sample: Sample) -> None:
    """Let the part lie where it is seen now."""
    store(state.recent, pose_in(sample.pose))
    store(state.place, pose_in(sample.pose))
    store(state.arrival, pose_in(sample.pose))
    state.dwell, state.rising, state.recent_age = 0, 0, 0.0
    state.recent_weight = state.place_weight = _weight(state)


@kernel
def earlier_place(state: State, sample: Sample, step: Step) -> int:
    """Return the earlier place that a step leads back to, or -1."""
    nearest, least = -1, SAME**2 * _size(state, sample, step)
    for k in range(PLACES):
        translation, rotation = step_in(state.places[k])
        size = _size(
            state, sample, (added(translation, step[0], -1.0), added(rotation, step[1], -1.0))
        )
        if size < least and state.occupancies[k] > 1 / math.e:
            nearest, least = k, size
    return nearest


@kernel
def move(state: State, sample: Sample) -> None:
    """Leave the present place for where the part is seen, which may be an earlier one."""
    left = pose_in(state.place)
    step = minus(pose_in(sample.pose), left) if state.is_still else step_in(state.innovation)
    slot, (elsewhere, likeliest) = earlier_place(state, sample, step), other_place(state)
    other = step_in(state.places[likeliest])
    settle(state, sample)
    if slot >= 0:  # The mean of that place goes on, so that a slide still shows between spikes.
        step, state.place_weight = step_in(state.places[slot]), state.occupancies[slot]
        store(state.place, plus(left, step[0], step[1]))
    for place in state.places:
        store(
            place,
            (added(vector_at(place, 0), step[0], -1.0), added(vector_at(place, 3), step[1], -1.0)),
        )
    is_slight = _size(state, sample, step) < SAME**2 * _size(state, sample, other)
    if state.has_returned and slot < 0 and is_slight:
        return  # Beside the other mode, this is the same place still.
    is_back = slot >= 0
    # Amid swaps, a new place is one more mode. Training would take that for an ordinary swap.
    state.has_returned = is_back or (state.is_untrained and elsewhere > SAME)
    slot, before = slot if is_back else int(state.occupancies.argmin()), state.occupancy
    earlier = state.occupancies[slot]
    state.occupancy = (earlier + VISIT * (earlier < before)) * is_back
    state.occupancies[slot] = before
    store(state.places[slot], (scaled(step[0], -1.0), scaled(step[1], -1.0)))


@kernel
def is_relocation(state: State, sample: Sample) -> bool:
    """Say whether a robot's jump begins a new map. One often begins at the origin, however near."""
    translation, rotation = step_in(state.innovation)
    is_far = math.hypot(length(translation), length(rotation)) > RELOCATION
    is_far |= length(translation) > 4 * length(vector_at(sample.pose, 0))
    return state.is_robot and is_far and not state.has_returned


@kernel
def stay(state: State, sample: Sample) -> None:
    """Count a pose for the present place, and let the others fade."""
    fading = math.exp(-min(sample.seconds / MEMORY, 1 / LEAST_MEMORY))
    for k in range(PLACES):
        state.occupancies[k] *= fading
    state.occupancy, state.dwell = fading * state.occupancy + 1, state.dwell + 1
    state.wandering = max(state.wandering - min(sample.seconds, REST / RECENT), 0.0)


@kernel
def other_place(state: State) -> tuple[float, int]:
    """Return the probability that an input which has come back is right elsewhere, and where.

    An estimator is more often right than wrong, so the odds are the square of the occupancies'.
    """
    likeliest = 0
    for k in range(PLACES):
        if state.occupancies[k] > state.occupancies[likeliest]:
            likeliest = k
    other = state.occupancies[likeliest] * state.has_returned
    return other**2 / (other**2 + state.occupancy**2), likeliest


@kernel
def leaves_place(state: State, sample: Sample, out: Statistics) -> bool:
    """Follow the means. Say whether a still part has left its place, though it never jumped.

    One sudden change is still a move. A gradual one, or one after another, is wandering.
    """
    pose, weight = pose_in(sample.pose), _weight(state)
    state.recent_weight = (1 - 1 / RECENT) * state.recent_weight + weight
    state.place_weight, rate = state.place_weight + weight, weight / state.recent_weight
    store(state.recent, between(pose_in(state.recent), pose, rate))
    state.recent_age = (1 - rate) * (state.recent_age + sample.seconds)
    place = pose_in(state.place)
    step = minus(pose_in(state.recent), place)
    excess = _excess(state, sample, step, state.wander_limit, out.wander)
    # The recent mean lags a smooth course, and that of a new place is carried along by it.
    has_slid = False
    if out.innovation.max() < LIMIT and state.dwell >= RECENT:
        start = pose_in(state.arrival) if state.dwell <= 2 * RECENT else place
        for group, square in enumerate(squares(minus(pose, start), vector_at(sample.ray, 0))):
            limit = math.sqrt(squared_limit(state, sample, state.wander_limit, group))
            has_slid |= math.sqrt(square) > limit + LIMIT * math.sqrt(state.variance[group])
    excess /= 1 + 2 / max(state.dwell, 1) ** 2  # The first poses of a place are not means yet.
    store(state.place, between(place, pose, weight / state.place_weight))
    state.rising = (state.rising + 1) * (excess > 1 / 4)
    if state.wandering:
        step = minus(pose_in(state.recent), pose_in(state.origin))
        for block in range(2):
            if length(step[block]) > length(vector_at(state.wandered, 3 * block)):
                for axis in range(3):
                    state.wandered[3 * block + axis] = step[block][axis]
    if not (state.is_still and (has_slid or excess > 1)):
        return False
    is_gradual = has_slid or state.rising > RECENT
    store(state.innovation, minus(pose, place))
    move(state, sample)
    if not state.wandering:
        store(state.origin, place)
        store(state.wandered, minus(pose, place))
    if is_gradual or (state.wandering and not state.has_returned):
        state.wandering = REST
    elif not state.has_returned:  # Were this a quick slide, it would show again within these poses.
        state.wandering = min(6 * RECENT * sample.seconds, REST)
    return True


@kernel
def lags(state: State, sample: Sample, has_jumped: bool, out: Statistics) -> float:
    """Follow the mean residual, and return the probability that it is beyond a healthy one.

    The mean counts an outlier as if it were at the limit of the noise, and begins anew after a
    jump. A still part can only creep, so its mean is slower. A filter that has lagged a moving one
    may do so again, so that probability fades.
    """
    state.lagging *= (1 - 1 / (3 * RECENT)) * (not state.is_still)
    state.lag_count = 0 if has_jumped else state.lag_count + 1
    if has_jumped:
        return state.lagging
    least = 1 / RECENT**2 if state.is_still else 1 / RECENT
    rate, residual = max(1 / state.lag_count, least), step_in(sample.residual)
    for axis in range(6):
        sample.change[axis] = sample.residual[axis] - state.lag[axis]
    ray = vector_at(sample.ray, 0)
    new, old = squares(residual, ray), squares(step_in(state.lag), ray)
    is_outlier = state.lag_count > 1 and (state.is_still or out.innovation.max() > LIMIT)
    (translation, rotation), changes = step_in(sample.change), squares(step_in(sample.change), ray)
    for group in range(3):
        size = changes[group] / state.noise[group] * (is_outlier and new[group] > old[group])
        sample.scratch[group] = rate / math.sqrt(1 + size / MEAN_LIMIT**2)
    across, along, turning = vector_at(sample.scratch, 0)
    translation = added(scaled(translation, across), ray, (along - across) * dot(translation, ray))
    for axis in range(3):
        state.lag[axis] += translation[axis]
        state.lag[3 + axis] += turning * rotation[axis]
    # The limit is for a mean that has all of its poses.
    excess = _excess(state, sample, step_in(state.lag), state.lag_limit, out.lag) * least / rate
    if state.has_track and not (is_outlier or state.is_still):  # A smooth input a jump away.
        excess = max(excess, _excess(state, sample, residual, state.jump_limit, sample.scratch))
    state.lagging = max(probability(excess), state.lagging)
    return state.lagging


@kernel
def disagrees(state: State, sample: Sample, offset: Floats) -> float:
    """Fill in the mean residual but for its range. Return the probability that it is no noise.

    Only the recent inputs show that a part still lies where a long mean has it. They measure its
    direction and rotation, whereas the range rests on earlier views.
    """
    (translation, rotation), ray = step_in(state.lag), vector_at(sample.ray, 0)
    store(offset, (added(translation, ray, -dot(translation, ray)), rotation))
    across, _, turned = squares(step_in(offset), ray)
    size = max(across / state.noise[0], turned / state.noise[2])
    return CREPT * probability(size * min(state.lag_count, 2 * RECENT**2) / LIMIT**2)


@kernel
def swaps(state: State, sample: Sample, out: Statistics) -> tuple[float, int]:
    """Return `other_place`, unless this estimator ordinarily swaps between places so near."""
    weight, place = other_place(state)
    if weight < NEGLIGIBLE:
        return 0.0, place
    excess = _excess(state, sample, step_in(state.places[place]), state.swap_limit, out.swap)
    return weight * probability(excess), place


@kernel
def ignores_camera(state: State, sample: Sample) -> bool:
    """Say whether the input has stayed as it was, though the camera has carried it far off."""
    seen, camera = pose_in(sample.seen), pose_in(sample.camera)
    if (
        _size(
            state, sample, minus(compose(camera, seen), compose(camera, pose_in(state.held_seen)))
        )
        > LIMIT**2
    ):
        store(state.held_seen, seen)
        store(state.held, pose_in(sample.pose))
    carried = minus(pose_in(sample.pose), pose_in(state.held))
    is_far = _size(state, sample, carried) > (3 * LIMIT) ** 2
    return (
        state.is_still
        and is_far
        and _excess(state, sample, carried, state.wander_limit, sample.scratch) > 1
    )


@kernel
def follow_speeds(state: State, sample: Sample) -> None:
    """Take the output's speed over the last second, or the input's if that is clearly higher."""
    output, age = pose_in(sample.output), state.slow_age + sample.seconds
    slow = minus(output, pose_in(state.slow_output))
    quick = minus(pose_in(sample.pose), pose_in(state.recent))
    noises = 2 * state.variance[0] + state.variance[1], 3 * state.variance[2]
    for block in range(2):
        clear = length(quick[block]) - LIMIT / 2 * math.sqrt(noises[block])
        state.speeds[block] = max(
            length(slow[block]) / age, clear / max(state.recent_age, sample.seconds)
        )
    rate = max(1 - math.exp(-sample.seconds), 1 / (state.dwell + 1))
    store(state.slow_output, between(pose_in(state.slow_output), output, rate))
    state.slow_age = (1 - rate) * age

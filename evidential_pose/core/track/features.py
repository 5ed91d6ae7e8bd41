"""Describe a track: where its means lie, how noisy it is, how it moves, which poses stand apart."""

import math
from functools import partial

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.track.records import (
    HORIZONS,
    TESTS,
    WINDOW,
    Sample,
    Span,
    State,
    TrackContext,
    TrackFeatures,
    recent,
)
from evidential_pose.geometry.poses import by_row
from evidential_pose.geometry.rotations import (
    NO_ROTATION,
    Pose,
    Quaternion,
    Vector,
    added,
    arc,
    by_group,
    compose,
    conjugate,
    inverse,
    length,
    minus,
    multiply,
    pose_in,
    rotate,
    scaled,
    store,
    vector_at,
    write_matrix,
)
from evidential_pose.kernels import kernel, quick_log
from evidential_pose.model.tracking import AXES, Axes
from evidential_pose.records import Records

RAY, BODY = AXES.index("ray"), AXES.index("body")
MEDIAN = 15
"""Poses in the running median."""
LAG = 6
"""Poses between the ends of a sample of velocity. A step spoils so many: under half of MEDIAN."""
OLDEST = 4.0 * WINDOW
"""Periods. Older poses count as this old, which bounds the logits."""
FINE = 0.25
"""The share of a typical step below which a size is as good as zero."""


@kernel
def _axes(kind: float, pose: Pose, forward: Vector) -> Quaternion:
    """Return the rotation from error axes to the parent's. Ray axes have z towards the pose."""
    if kind == RAY and length(pose[0]) > 1e-9:
        ray = scaled(pose[0], 1 / length(pose[0]))
        return multiply(arc(forward, ray), arc((0.0, 0.0, 1.0), forward))
    return pose[1] if kind == BODY else NO_ROTATION


@kernel
def _write_axes(
    kinds: Floats, pose: Pose, forward: Vector, matrix: Floats
) -> tuple[Quaternion, Quaternion]:
    rotations = _axes(kinds[0], pose, forward), _axes(kinds[1], pose, forward)
    matrix[:] = 0
    write_matrix(rotations[0], matrix[:3, :3])
    write_matrix(rotations[1], matrix[3:, 3:])
    return rotations


@kernel
def _axes_by_row(kinds: Floats, poses: Floats, forward: Floats, out: Floats) -> None:
    for row in range(len(out)):
        _write_axes(kinds, pose_in(poses[row]), vector_at(forward[row], 0), out[row])


def axes_of(poses: Floats, axes: tuple[Axes, Axes], forward: Floats) -> Floats:
    """Return the (n, 6, 6) rotations from the poses' error axes to the parent's."""
    kinds = np.array(list(map(AXES.index, axes)), np.float64)
    return by_row(partial(_axes_by_row, kinds), (6, 6), poses, forward)


@kernel
def _step_to(
    pose: Pose, anchor: Pose, into: tuple[Quaternion, Quaternion]
) -> tuple[Vector, Vector]:
    translation, rotation = minus(pose, anchor)
    return rotate(into[0], translation), rotate(into[1], rotation)


@kernel
def _typical_step(state: State) -> tuple[float, float]:
    across, along, rotation = vector_at(state.units, 0)
    return math.sqrt(2 * across**2 + along**2), math.sqrt(3.0) * rotation


@kernel
def median(values: Floats, count: int) -> float:
    """Return the median of the first values, or 0 of none. Unlike a sort, this never branches."""
    low, high = math.inf, -math.inf
    for i in range(count):
        up_to = from_here = 0
        for j in range(count):
            up_to, from_here = (
                up_to + (values[j] <= values[i]),
                from_here + (values[j] >= values[i]),
            )
        low = min(low, values[i] if 2 * up_to >= count else math.inf)
        high = max(high, values[i] if 2 * from_here >= count else -math.inf)
    return (low + high) / 2 if count > 0 else 0.0


@kernel
def _trend(count: int, features: TrackFeatures, scratch: Floats) -> None:
    """Fill in the window's median and its velocity."""
    past, ages = features.past, features.ages[0]
    lag = max(1, min(LAG, count // 3))
    for axis in range(6):
        size = min(count, MEDIAN)
        for age in range(size):
            scratch[age] = past[axis, age]
        features.candidates[axis, -1] = median(scratch, size)
        size = min(count - lag, MEDIAN)
        for age in range(size):
            scratch[age] = (past[axis, age] - past[axis, age + lag]) / (ages[age + lag] - ages[age])
        features.velocity[axis, 0] = median(scratch, size)


@kernel
def _history_features(state: State, window: Records[Sample], features: TrackFeatures) -> None:
    """Fill in the keys, and their running means as the timing and the history."""
    fine = FINE * _typical_step(state)[0], FINE * _typical_step(state)[1]
    past, middle = features.past, features.candidates[:, -1]
    keys, history = features.keys, features.history
    for block in range(2):
        speed = 0.0
        for axis in range(3 * block, 3 * block + 3):
            history[axis] = math.log1p(((past[axis, 0] - middle[axis]) / fine[block]) ** 2)
            speed += features.velocity[axis, 0] ** 2
        history[6 + block] = math.log1p(speed / fine[block] ** 2)
    for age in range(state.count):
        for block in range(2):
            apart = 0.0
            for axis in range(3 * block, 3 * block + 3):
                apart += (past[axis, age] - middle[axis]) ** 2
            keys[block, age] = quick_log(1 + apart / fine[block] ** 2)
        step = window[recent(state, age)].step
        depth, periods = (past[2, age] - middle[2]) / fine[0], min(features.ages[0, age], OLDEST)
        keys[2, age] = step[0] + step[1] + step[2]
        keys[3, age] = math.copysign(quick_log(1 + abs(depth)), depth)
        keys[4, age], keys[5, age] = quick_log(1 + periods), periods / 16
    features.timing[0] = math.log(state.count)
    sums, age = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0
    for index, horizon in enumerate(HORIZONS):
        while age < min(horizon, state.count):
            sample = window[recent(state, age)]
            sums = (
                sums[0] + keys[0, age],
                sums[1] + keys[1, age],
                sums[2] + sample.step[0],
                sums[3] + sample.step[1],
                sums[4] + sample.step[2],
                sums[5] + sample.gap,
            )
            age += 1
        features.timing[1 + index] = sums[5] / age
        for kind in range(5):
            history[8 + kind * len(HORIZONS) + index] = sums[kind] / age


@kernel
def _span_features(
    state: State, newest: Sample, spans: Records[Span], features: TrackFeatures
) -> None:
    """Describe each span, and how it stands to the one before."""
    before, ray = pose_in(newest.pose), vector_at(newest.ray, 0)
    for index in range(len(spans)):
        span, row = spans[index], features.spans[index]
        translation, rotation = minus(pose_in(span.pose), before)
        gaps, before = by_group(translation, rotation, ray), pose_in(span.pose)
        for group in range(3):
            row[group] = math.log(span.variances[group] / state.units[group] ** 2)
            features.gaps[index, group] = math.log(FINE + gaps[group] / state.units[group] ** 2)
        row[3], row[4] = math.log(1e-4 + abs(span.diversity)), span.jitter
        row[5] = math.log(min(span.added, span.size * span.longest_stride))


@kernel
def _lags(
    state: State,
    newest: Sample,
    spans: Records[Span],
    into: tuple[Quaternion, Quaternion],
    roughness: float,
    features: TrackFeatures,
) -> None:
    """Measure each mean by the shortest span, which itself lags as the object travels."""
    ray, velocity = vector_at(newest.ray, 0), features.velocity[:, 0]
    translation = rotate(conjugate(into[0]), scaled(vector_at(velocity, 0), 1.0))
    speeds = by_group(translation, scaled(vector_at(velocity, 3), 1.0), ray)
    lags = scaled(speeds, (spans[0].count / 2) ** 2)
    for index in range(len(spans) + 1):  # The window's median comes last.
        span = spans[index % len(spans)]
        translation, rotation = minus(pose_in(span.pose), pose_in(spans[0].pose))
        apart = added(by_group(translation, rotation, ray), lags, 1.0)
        for group in range(3):
            ordinary = state.move_limits[1, group] * roughness * state.units[group]
            features.lags[group, 1 + index] = math.log1p(apart[group] / ordinary**2)


@kernel
def describe(
    state: State,
    window: Records[Sample],
    spans: Records[Span],
    camera: Pose,
    symmetry_rotation: Quaternion,
    features: TrackFeatures,
    context: TrackContext,
    scratch: Floats,
) -> None:
    """Fill in records of zeros. `symmetry_rotation` leads from the track's to the input's."""
    newest = window[state.head]
    anchor = pose_in(spans[state.anchor - 1].pose if state.anchor else newest.pose)
    position, rotation = compose(inverse(camera), anchor)
    in_camera = position, multiply(rotation, symmetry_rotation)
    axes = _write_axes(state.axes, in_camera, vector_at(state.forward, 0), context.axes)
    into = conjugate(multiply(camera[1], axes[0])), conjugate(multiply(camera[1], axes[1]))
    store(context.anchor, in_camera)
    context.has_input = True

    for age in range(state.count):
        sample = window[recent(state, age)]
        store(features.past[:, age], _step_to(pose_in(sample.pose), anchor, into))
        features.ages[0, age] = newest.clock - sample.clock
    features.absent[0, state.count :] = -1e4
    store(features.candidates[:, 0], _step_to(pose_in(newest.pose), anchor, into))
    store(context.given, _step_to(pose_in(newest.pose), anchor, into))
    for index in range(len(spans)):
        store(features.candidates[:, 1 + index], _step_to(pose_in(spans[index].pose), anchor, into))
    _trend(state.count, features, scratch)
    _history_features(state, window, features)
    _span_features(state, newest, spans, features)
    _lags(state, newest, spans, into, context.roughness, features)
    for test in range(TESTS):
        for group in range(3):
            features.changes[3 * test + group] = math.log1p(context.moves[test, group])

    position, rotation = compose(inverse(camera), pose_in(spans[1].pose))  # Steadier than an input.
    aspect = rotate(
        conjugate(multiply(rotation, symmetry_rotation)), scaled(position, 1 / length(position))
    )
    features.range[0] = math.log(length(in_camera[0]) + 0.1)
    for axis in range(3):
        features.aspect[axis] = aspect[axis]

"""One object's track. Its memory is allocated once, and never grows."""

import math

import numpy as np

from evidential_pose.arrays import (
    NS_PER_SECOND,
    Arrays,
    Floats,
    Ints,
    Record,
    Records,
    by_name,
    records,
)
from evidential_pose.core.track import spans as means
from evidential_pose.core.track.changes import camera_jumped, confirm_move, suspect_move
from evidential_pose.core.track.features import FINE, MEDIAN, describe
from evidential_pose.core.track.records import (
    LASTING,
    PLACE,
    SAMPLE,
    SPAN,
    STATE,
    WINDOW,
    by_group,
    features_record,
    recent,
)
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.geometry.rotations import (
    Pose,
    added,
    compose,
    conjugate,
    length,
    minus,
    multiply,
    pose_in,
    scaled,
    store,
    vector_at,
)
from evidential_pose.geometry.symmetry import nearest_rotation
from evidential_pose.kernels import kernel
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.tracking import AXES, Tracking

STILL = IDENTITY[None]
"""One camera for all frames."""
SHORTEST_GAP = 0.1
"""Periods. Poses that share a stamp count as this far apart, so that a velocity stays finite."""
FIRST_STEP = math.log(2 + FINE)
"""The first pose has no step to judge it by, and is taken for twice as rough as is usual."""


class Track:
    """Follows the poses of one object."""

    def __init__(self, tracking: Tracking, inputs: InputDescription) -> None:
        self._follows_camera, self._symmetry = tracking.follows_camera, inputs.symmetry()
        self._state, self._window = np.zeros(1, STATE), np.zeros(WINDOW, SAMPLE)
        declared = dict(tracking) | dict(inputs) | {"axes": list(map(AXES.index, tracking.axes))}
        for name in declared.keys() & set(STATE.names or ()):
            self._state[name] = declared[name]
        self._spans = np.zeros(len(tracking.spans), SPAN)
        for record, span in zip(self._spans, tracking.spans, strict=True):
            record["size"], record["longest_stride"] = span.size, span.stride
            record["jitter_power"], record["parallax"] = span.jitter_power, span.parallax
        self._kept = np.zeros((len(self._spans), means.ROWS, self._spans["size"].max()))
        single, self._scratch = records(1, features_record(len(self._spans))), np.zeros(MEDIAN)
        self._single, self._bytes = (single, by_name(single)), single.view(np.uint8)

    def reset(self) -> None:
        """Forget every pose."""
        self._spans["seen"] = 0

    def add(self, stamps_ns: Ints, poses: Floats, cameras: Floats | None) -> tuple[Arrays, Records]:
        """Take (n, 7) poses and their cameras in order, and return the marks and place of each.

        A single frame's marks are overwritten by the next one's.
        """
        (views, named), count = self._single, len(poses)
        if count == 1:
            self._bytes.fill(0)
        else:
            named = by_name(views := records(count, views.dtype))
        places = records(count, PLACE)
        if cameras is None or not self._follows_camera:
            cameras = STILL
        memory = self._state, self._window, self._spans, self._kept, self._scratch
        twins, axis = self._symmetry.symmetry_rotations, self._symmetry.free_axis
        given = stamps_ns.copy(), poses.copy(), cameras.copy()  # One layout, so one compilation.
        _follow(*memory, twins, axis, *given, views, places)
        return named, places


@kernel
def _push(
    state: Record, window: Records, pose: Pose, camera: Pose, periods: float, seen: int
) -> None:
    """Put a pose, in the fixed frame, into the window of a track that has seen so many."""
    before = window[state.head]
    state.head, state.count = (state.head + 1) % WINDOW, min(state.count + 1, WINDOW)
    sample, arm = window[state.head], added(pose[0], camera[0], -1.0)
    ray = scaled(arm, 1 / length(arm))
    store(sample.pose, pose)
    sample.ray[0], sample.ray[1], sample.ray[2] = ray
    sample.gap = math.log1p(periods)
    if state.count == 1:
        sample.clock, sample.jitter = 0.0, before.jitter if seen else FIRST_STEP
        sample.roughness = before.roughness if seen else FIRST_STEP
        sample.step[:], sample.velocity[:] = sample.jitter, 0.0
        return
    translation, rotation = minus(pose, pose_in(before.pose))
    store(sample.velocity, (scaled(translation, 1 / periods), scaled(rotation, 1 / periods)))
    squares, jitter, roughness = by_group(translation, rotation, ray), 0.0, 0.0
    translation = added(translation, vector_at(before.velocity, 0), -periods)
    swerves = by_group(translation, added(rotation, vector_at(before.velocity, 3), -periods), ray)
    for group in range(3):
        sample.step[group] = math.log(FINE + math.sqrt(squares[group]) / state.units[group])
        # White noise gives a second difference three times the variance of a first.
        least = math.sqrt(min(squares[group], swerves[group] / 3))
        jitter += sample.step[group] / 3
        roughness += math.log(FINE + least / state.units[group]) / 3
    share = 1 / min(seen + 1, state.jitter_memory)
    sample.clock = before.clock + periods
    sample.jitter = before.jitter + share * (jitter - before.jitter)
    sample.roughness = before.roughness + share * (roughness - before.roughness)


@kernel
def _follow(
    states: Records,
    window: Records,
    spans: Records,
    kept: Floats,
    scratch: Floats,
    symmetry_rotations: Floats,
    free_axis: Floats,
    stamps_ns: Ints,
    poses: Floats,
    cameras: Floats,
    views: Records,
    places: Records,
) -> None:
    state = states[0]
    for row in range(len(views)):
        place, given, camera = (
            places[row],
            pose_in(poses[row]),
            pose_in(cameras[row % len(cameras)]),
        )
        gap = (stamps_ns[row] - state.stamp_ns) / NS_PER_SECOND
        periods = max(gap / state.period, SHORTEST_GAP)
        fresh = not spans[-1].seen or not 0 <= gap <= state.longest_memory
        position, rotation = compose(camera, given)
        nearest = rotation
        if not fresh:
            nearest = nearest_rotation(
                rotation, pose_in(spans[0].pose)[1], symmetry_rotations, free_axis
            )
        symmetry_rotation = multiply(conjugate(nearest), rotation)
        given = given[0], multiply(given[1], conjugate(symmetry_rotation))
        if fresh:
            state.camera_rate[:] = 0
        else:
            place.slipped = camera_jumped(state, given, camera, periods, place.slip)
        if fresh or place.slipped:
            means.clear(state, spans)
        seen = spans[-1].seen
        if not seen or gap > state.longest_gap:
            state.count, periods = 0, 1.0
        state.stamp_ns = stamps_ns[row]
        store(state.given, given)
        store(state.camera, camera)

        place.roughness = math.exp(window[state.head].roughness if seen else FIRST_STEP)
        _push(state, window, (position, nearest), camera, periods, seen)
        run = suspect_move(state, window, spans, place)
        if run:
            state.count = run
            means.clear(state, spans[:-LASTING])
            for age in range(run - 1, 0, -1):
                means.add(state, spans[:-LASTING], kept, window[recent(state, age)])
        means.add(state, spans, kept, window[state.head])
        if confirm_move(state, window[state.head], spans, place):
            means.adopt(state, spans, kept)
        describe(state, window, spans, camera, symmetry_rotation, views[row], place, scratch)

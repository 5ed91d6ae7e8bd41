"""One object's track. Its memory is allocated once, and never grows."""

import math

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Arrays, Floats, Ints
from evidential_pose.core.features import Features, Tracker
from evidential_pose.core.prediction import CAMERA_JUMP
from evidential_pose.core.track import spans as means
from evidential_pose.core.track.changes import camera_jumped, confirm_move, suspect_move
from evidential_pose.core.track.features import FINE, MEDIAN, describe
from evidential_pose.core.track.records import (
    LASTING,
    WINDOW,
    Sample,
    Span,
    State,
    TrackContext,
    TrackFeatures,
    recent,
)
from evidential_pose.frames import Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.geometry.rotations import (
    Pose,
    added,
    by_group,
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
from evidential_pose.model.declared import stored_name
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.tracking import AXES, Tracking
from evidential_pose.records import Records, by_name, zeros

SHORTEST_GAP = 0.1
"""Periods. Poses that share a stamp count as this far apart, so that a velocity stays finite."""
FIRST_STEP = math.log(2 + FINE)
"""The first pose has no step to judge it by, and is taken for twice as rough as is usual."""


class Track(Tracker):
    """Follows the poses of one object."""

    def __init__(self, tracking: Tracking, inputs: InputDescription) -> None:
        super().__init__(inputs)
        self._follows_camera, symmetry = tracking.follows_camera, inputs.symmetry()
        state = zeros(State)
        declared = dict(tracking) | dict(inputs) | {"axes": list(map(AXES.index, tracking.axes))}
        for name in declared.keys() & State.__annotations__:
            state[name] = declared[name]
        self._spans, count = zeros(Span, len(tracking.spans)), len(tracking.spans)
        for name in ("size", "jitter_power", "parallax"):
            self._spans[name] = [getattr(span, name) for span in tracking.spans]
        self._spans["longest_stride"] = [span.stride for span in tracking.spans]
        kept = np.zeros((count, means.ROWS, self._spans["size"].max()))
        self._sizes = {"spans": count, "candidates": count + 2}
        self._single = self._blank(1)
        self._single_bytes = np.asarray(self._single[0]).view(np.uint8)
        rotations = symmetry.symmetry_rotations, symmetry.free_axis
        self._memory = state, zeros(Sample, WINDOW), self._spans, kept, np.zeros(MEDIAN), *rotations

    def reset(self) -> None:
        self._spans["added"] = 0

    def _blank(self, count: int) -> tuple[Records[TrackFeatures], Arrays]:
        features = zeros(TrackFeatures, count, **self._sizes)
        return features, {stored_name(name): rows for name, rows in by_name(features).items()}

    def _follow(self, frames: Frames) -> Features:
        assert frames.poses is not None
        self._single_bytes.fill(0)
        features, inputs = self._single if len(frames) == 1 else self._blank(len(frames))
        contexts = zeros(TrackContext, len(frames))
        cameras = frames.cameras if self._follows_camera else None
        cameras = IDENTITY[None] if cameras is None else cameras  # One for all frames.
        rows = frames.stamps_ns.copy(), frames.poses.copy(), cameras.copy()  # In one layout.
        _follow(*self._memory, *rows, features, contexts)
        return Features(inputs, contexts)


@kernel
def _push(
    state: State, window: Records[Sample], pose: Pose, camera: Pose, periods: float, count: int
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
        sample.clock, sample.jitter = 0.0, before.jitter if count else FIRST_STEP
        sample.roughness = before.roughness if count else FIRST_STEP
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
    share = 1 / min(count + 1, state.jitter_memory)
    sample.clock = before.clock + periods
    sample.jitter = before.jitter + share * (jitter - before.jitter)
    sample.roughness = before.roughness + share * (roughness - before.roughness)


@kernel
def _follow(
    states: Records[State],
    window: Records[Sample],
    spans: Records[Span],
    kept: Floats,
    scratch: Floats,
    symmetry_rotations: Floats,
    free_axis: Floats,
    stamps_ns: Ints,
    poses: Floats,
    cameras: Floats,
    features: Records[TrackFeatures],
    contexts: Records[TrackContext],
) -> None:
    state = states[0]
    for row in range(len(features)):
        context, given = contexts[row], pose_in(poses[row])
        camera = pose_in(cameras[row % len(cameras)])
        gap = (stamps_ns[row] - state.stamp_ns) / NS_PER_SECOND
        periods = max(gap / state.period, SHORTEST_GAP)
        fresh = not spans[-1].added or not 0 <= gap <= state.longest_memory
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
        elif camera_jumped(state, given, camera, periods, context.camera_jump):
            context.fault = CAMERA_JUMP
        if fresh or context.fault:
            means.clear(state, spans)
        count = spans[-1].added
        if not count or gap > state.longest_gap:
            state.count, periods = 0, 1.0
        state.stamp_ns = stamps_ns[row]
        store(state.given, given)
        store(state.camera, camera)

        context.roughness = math.exp(window[state.head].roughness if count else FIRST_STEP)
        _push(state, window, (position, nearest), camera, periods, count)
        run = suspect_move(state, window, spans, context)
        if run:
            state.count = run
            means.clear(state, spans[:-LASTING])
            for age in range(run - 1, 0, -1):
                means.add(state, spans[:-LASTING], kept, window[recent(state, age)])
        means.add(state, spans, kept, window[state.head])
        if confirm_move(state, window[state.head], spans, context):
            means.adopt(state, spans, kept)
        describe(state, window, spans, camera, symmetry_rotation, features[row], context, scratch)

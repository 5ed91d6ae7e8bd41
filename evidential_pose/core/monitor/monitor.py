"""Weigh each prediction against its rivals, and inflate its covariance by their spread."""

import math
from typing import Annotated

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.core.assumptions import ROBOT_RANGE, Assumptions
from evidential_pose.core.monitor import camera, hypotheses, noise
from evidential_pose.core.monitor.camera import Views
from evidential_pose.core.monitor.inflation import inflate
from evidential_pose.core.monitor.noise import Innovations
from evidential_pose.core.monitor.state import (
    NEGLIGIBLE,
    ORDERS,
    Sample,
    State,
    Statistics,
    probability,
    step_in,
)
from evidential_pose.core.prediction import (
    BEHIND,
    CAMERA_JUMP,
    FROZEN,
    JUMP,
    LAG,
    NEW_MAP,
    OUT_OF_RANGE,
    RETURN,
    WANDER,
    Prediction,
    is_usable,
)
from evidential_pose.frames import Frames
from evidential_pose.geometry.planar import UNKNOWN
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.geometry.rotations import (
    compose,
    conjugate,
    dot,
    length,
    minus,
    multiply,
    pose_in,
    store,
    vector_at,
)
from evidential_pose.geometry.symmetry import nearest_rotation
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Manifest
from evidential_pose.model.monitoring import LIMIT
from evidential_pose.records import Records, zeros

SHORTEST = 1e-3
"""Seconds. Poses that share a stamp count as this far apart."""
RANGE_MARGIN = (1 / 3, 2.0)
"""Multiples of training's ranges, beyond which an input is unfamiliar."""


class _Work:
    state: State
    views: Views
    sample: Sample
    innovations: Innovations
    scratch: Annotated[Floats, 12, 6]


class Monitor:
    """Follows one object. Its memory is allocated once, and it knows no tolerance."""

    def __init__(self, manifest: Manifest) -> None:
        self._symmetry, self._work = manifest.inputs.symmetry(), zeros(_Work)
        self._follows_camera = bool(manifest.tracking and manifest.tracking.follows_camera)
        self._state = self._work["state"]
        for name, value in manifest.monitoring:
            if name not in ("motion", "pose_of"):
                self._state[name] = value
        self._state["is_untrained"] = manifest.inputs.is_untrained
        self._state["has_track"] = manifest.tracking is not None
        self._state["has_input"] = manifest.inputs.takes_pose

    def assume(self, assumptions: Assumptions) -> None:
        """Take what has been declared of the object."""
        self._state["is_still"], self._state["is_robot"] = (
            assumptions.is_still,
            assumptions.is_robot,
        )
        self._state["bias_allowance"] = np.multiply(
            assumptions.bias_allowance, self._state["is_untrained"]
        )

    def reset(self) -> None:
        """Forget the object. What is known of the estimator and the camera stays."""
        self._state["count"] = 0

    def trust_camera(self) -> None:
        """Forget what the views have shown."""
        self._work["views"], self._state["wandering"] = 0, 0

    def check(self, frames: Frames, predictions: Records[Prediction]) -> Records[Statistics]:
        """Amend the predictions in place. A model that takes no pose has its output followed."""
        given = predictions["pose"] if frames.poses is None else frames.poses
        statistics, symmetry = zeros(Statistics, len(predictions)), self._symmetry
        rotations = symmetry.symmetry_rotations, symmetry.free_axis
        rows = frames.stamps_ns.copy(), given.copy()  # One layout to compile for.
        _check(self._work, *rotations, self._follows_camera, *rows, predictions, statistics)
        return statistics


@kernel
def _sample(
    state: State, given: Floats, one: Prediction, rotations: Floats, axis: Floats, out: Sample
) -> None:
    """Fill in the frame's poses, as the symmetry rotation that is nearest to the last."""
    camera = pose_in(one.camera if state.has_camera else IDENTITY)
    position, rotation = compose(camera, pose_in(given))
    nearest = rotation
    if state.count:
        nearest = nearest_rotation(rotation, pose_in(state.poses[0])[1], rotations, axis)
    symmetry = (0.0, 0.0, 0.0), multiply(conjugate(rotation), nearest)
    output = compose(camera, pose_in(one.pose))
    store(out.camera, camera)
    store(out.seen, compose(pose_in(given), symmetry))
    store(out.pose, (position, nearest))
    store(out.output, (output[0], nearest_rotation(output[1], nearest, rotations, axis)))
    store(out.residual, minus(compose(camera, pose_in(one.measured)), output))
    distance = ROBOT_RANGE if state.is_robot else length(vector_at(given, 0))
    for k in range(3):
        out.ray[k] = (position[k] - camera[0][k]) / distance * (not state.is_robot)
        out.allowance[k] = (state.bias_allowance[k] * (distance if k < 2 else 1.0)) ** 2


@kernel
def _begin(state: State, views: Views, sample: Sample) -> None:
    """Begin anew where the part is seen, as nothing before it is in the same frame."""
    state.count, state.occupancy, state.slow_age, state.lagging = 0, 0.0, 0.0, 0.0
    state.has_returned = state.is_relocated = False
    state.lag_count = 0
    state.occupancies[:] = state.noiseless[:] = state.speeds[:] = 0.0
    for group in range(3):
        state.variance[group] = state.noise[group]
        state.variances[:, group] = state.noise[group]
        state.variances[0, group] += (state.stride[group // 2] / LIMIT) ** 2
    store(state.origin, pose_in(sample.pose))
    store(state.held, pose_in(sample.pose))
    store(state.held_seen, pose_in(sample.seen))
    store(state.slow_output, pose_in(sample.output))
    hypotheses.settle(state, sample)
    camera.leave_place(views)


@kernel
def _follow(work: _Work, one: Prediction, statistics: Statistics) -> None:
    """Take a new pose of a track that has begun: it stays, has jumped, or has crept away."""
    state, sample, innovations = work.state, work.sample, work.innovations
    noise.extrapolate(state, sample, innovations)
    noise.count_noiseless(state, innovations)
    noise.innovate(state, sample, innovations, statistics)
    jump, largest = 0.0, statistics.innovation.max() * (not state.is_robot)
    for group, size in enumerate(vector_at(statistics.innovation, 0)):
        jump = max(jump, probability((size / state.jump_limit[group]) ** 2))
    # An ordinary outlier is no cause, but may be a visit to another mode, or the way back.
    has_left = largest > 2 * LIMIT
    if largest > LIMIT:
        has_left |= hypotheses.earlier_place(state, sample, step_in(state.innovation)) >= 0
    if jump or has_left:
        hypotheses.move(state, sample)
        camera.leave_place(work.views)
        state.is_relocated = hypotheses.is_relocation(state, sample)
    elif hypotheses.leaves_place(state, sample, statistics):
        jump = 1.0
        if state.wandering < hypotheses.REST:  # So far a move, which says nothing of the camera.
            camera.leave_place(work.views)
    if state.dwell or not state.has_returned:  # A second mode is no noise.
        noise.learn_noise(state, innovations, state.dwell > 0 and not state.wandering)
    # Either side of a jump may be the right one.
    one.weights[JUMP] = (1.0 if state.is_relocated and state.dwell < ORDERS else jump) / 2
    if jump:
        store(one.offsets[JUMP], step_in(state.innovation))
    elif state.is_relocated and state.dwell < ORDERS:
        one.offsets[JUMP][:] = hypotheses.RELOCATION
    one.in_step = state.is_robot and not jump
    for block in range(2):
        step = length(vector_at(innovations.steps[0], 3 * block))
        one.in_step &= step <= state.stride[block]
        if state.is_untrained and not jump:
            state.stride[block] += (2 * step - state.stride[block]) / hypotheses.LEAST_MEMORY
    hypotheses.follow_speeds(state, sample)


@kernel
def _rivals(
    state: State, sample: Sample, one: Prediction, statistics: Statistics, is_new: bool
) -> None:
    """Fill in the hypotheses that outlast a frame."""
    one.weights[RETURN], place = hypotheses.swaps(state, sample, statistics)
    store(one.offsets[RETURN], step_in(state.places[place]))
    one.weights[LAG] = hypotheses.lags(state, sample, one.weights[JUMP] > 1 / 4, statistics)
    store(one.offsets[LAG], step_in(state.lag if state.is_still else sample.residual))
    if state.is_still and state.lagging <= NEGLIGIBLE:
        one.weights[LAG] = hypotheses.disagrees(state, sample, one.offsets[LAG])
    one.weights[WANDER] = state.wandering > 0
    is_stuck = is_new and hypotheses.ignores_camera(state, sample)
    for axis in range(6):
        one.offsets[WANDER, axis] = state.wandered[axis] / camera.VIEW_ANGLE
        is_noiseless = (
            state.noiseless[axis // 3] >= ORDERS and state.has_input and not state.is_robot
        )
        if is_stuck or is_noiseless:
            one.weights[FROZEN], one.offsets[FROZEN, axis] = 1.0, UNKNOWN


@kernel
def _faults(state: State, sample: Sample, one: Prediction) -> None:
    """Fill in what no tolerance allows for."""
    point = vector_at(sample.seen, 0)
    distance = length(point)
    if state.is_relocated and state.dwell == ORDERS:
        one.fault, state.is_relocated = NEW_MAP, False
    if state.is_robot:
        return
    served = length(vector_at(one.pose, 0))
    if not RANGE_MARGIN[0] * state.ranges[0] <= served <= RANGE_MARGIN[1] * state.ranges[1]:
        one.fault, one.fault_size = OUT_OF_RANGE, served
    # The camera looks the way that it has seen objects in, whichever axis that is.
    if dot(point, vector_at(state.forward, 0)) < -distance / 2:
        one.fault = BEHIND
    else:
        for k in range(3):
            state.forward[k] += (point[k] / distance - state.forward[k]) / hypotheses.RECENT


@kernel
def _check(
    works: Records[_Work],
    rotations: Floats,
    free_axis: Floats,
    follows_camera: bool,
    stamps_ns: Ints,
    poses: Floats,
    predictions: Records[Prediction],
    statistics: Records[Statistics],
) -> None:
    work = works[0]
    state, views, sample = work.state, work.views, work.sample
    for row in range(len(predictions)):
        one = predictions[row]
        one.is_usable = is_usable(one, work.scratch[:6])
        if not one.is_usable:
            continue
        state.has_camera = follows_camera and math.isfinite(one.camera[0])
        sample.stamp_ns = stamps_ns[row]
        sample.seconds = max((sample.stamp_ns - state.stamp_ns) / NS_PER_SECOND, SHORTEST)
        _sample(state, poses[row], one, rotations, free_axis, sample)
        step = minus(pose_in(sample.seen), pose_in(state.last_seen))
        is_first = not state.count or sample.stamp_ns < state.stamp_ns
        is_new = length(step[0]) + length(step[1]) > 1e-12  # Some estimators repeat a pose.
        if is_first or one.fault == CAMERA_JUMP:
            state.wandering, sample.seconds, is_new = (
                state.wandering * (not is_first),
                SHORTEST,
                True,
            )
            _begin(state, views, sample)
        elif is_new:
            _follow(work, one, statistics[row])
        if is_new:
            hypotheses.stay(state, sample)
            noise.remember(state, sample)
            if state.has_camera and state.is_still:
                camera.add_view(views, state, sample)
        one.age, one.count = state.age, state.count
        one.in_step |= state.is_robot and not is_new
        _rivals(state, sample, one, statistics[row], is_new)
        is_due = state.wandering or state.count % hypotheses.RECENT == 0
        if is_due and views.is_placed and not one.weights[FROZEN]:
            camera.explain(views, state, sample)
        _faults(state, sample, one)
        if views.fault:
            one.fault, one.fault_size = views.fault, views.error
        for block in range(2):
            one.speeds[block], one.stride[block] = (
                state.speeds[block],
                state.stride[block] * state.is_robot,
            )
        for group in range(3):
            statistics[row].noise[group] = state.variances[:, group].min()
        inflate(state, sample, one, free_axis, work.scratch, statistics[row])
        one.is_usable = is_usable(one, work.scratch[:6])

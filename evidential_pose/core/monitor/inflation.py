"""The one place where a covariance grows after calibration."""

import math

from evidential_pose.arrays import Floats
from evidential_pose.core.monitor.state import NEGLIGIBLE, Sample, State, Statistics, step_in
from evidential_pose.core.prediction import (
    CLOCK,
    JUMP,
    LAG,
    MOUNT,
    RETURN,
    WANDER,
    Prediction,
    write_totals,
)
from evidential_pose.geometry.ellipsoids import congruent
from evidential_pose.geometry.rotations import (
    Quaternion,
    Vector,
    compose,
    conjugate,
    dot,
    length,
    plus,
    pose_in,
    rotate,
    scaled,
    store,
    vector_at,
    write_axes,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.monitoring import LIMIT


@kernel
def _add_outer(matrix: Floats, start: int, vector: Vector, times: float) -> None:
    for i in range(3):
        for j in range(3):
            product = times * (vector[i] * vector[j])
            matrix[start + i, start + j] += product * (1 + 1e-9 * (i == j))


@kernel
def _add_by_group(matrix: Floats, ray: Vector, variances: Vector) -> None:
    for i in range(3):
        matrix[i, i] += variances[0] * (1 + 1e-9)
        matrix[3 + i, 3 + i] += variances[2]
    _add_outer(matrix, 0, ray, variances[1] - variances[0])


@kernel
def _rotate_offsets(one: Prediction, by: Quaternion) -> None:
    for offset in one.offsets:
        translation, rotation = step_in(offset)
        store(offset, (rotate(by, translation), rotate(by, rotation)))


@kernel
def _extra_noise(state: State, served: float, group: int, fallback: float) -> float:
    """Return the noise that the served variance has not allowed for, or else the input's error."""
    allowed = min(state.highest_noise[group], state.highest_gain[group] * served)
    own = state.variance[group] * (1 + (state.lag_limit[group] / LIMIT) ** 2)
    return float(max(state.variance[group] - allowed, fallback * own, 0.0))


@kernel
def _variances(covariance: Floats, ray: Vector) -> Vector:
    """Return a covariance's by group."""
    along = position = rotation = 0.0
    for i in range(3):
        along += ray[i] * dot(vector_at(covariance[i], 0), ray)
        position, rotation = position + covariance[i, i], rotation + covariance[3 + i, 3 + i]
    return (position - along) / 2, along if dot(ray, ray) else position, rotation / 3


@kernel
def inflate(
    state: State,
    sample: Sample,
    one: Prediction,
    free_axis: Floats,
    scratch: Floats,
    out: Statistics,
) -> None:
    """Add the spread between the hypotheses, and finish a prediction in both frames.

    The offsets come along the fixed frame's axes, and leave along the object's.
    """
    into = conjugate(pose_in(sample.camera)[1])
    ray = rotate(into, vector_at(sample.ray, 0))
    _rotate_offsets(one, into)
    for rival in (JUMP, RETURN, LAG):
        one.weights[rival] *= one.weights[rival] > NEGLIGIBLE
    # Where the part may move, a filter that stays apart from its input lags, and gives way to it.
    fallback = one.weights[LAG] * (not state.is_still)
    translation, rotation = step_in(one.offsets[LAG])
    store(
        one.pose, plus(pose_in(one.pose), scaled(translation, fallback), scaled(rotation, fallback))
    )
    for rival in (JUMP, RETURN, LAG):
        share = one.weights[rival]
        if rival == LAG:  # One that a healthy estimator shows is in the calibration already.
            share *= (1 - fallback) * (state.lagging > NEGLIGIBLE)
        for start in (0, 3):
            _add_outer(one.epistemic, start, vector_at(one.offsets[rival], start), share)
    served = _variances(one.covariance, ray)
    for group in range(3):
        out.gain[group] = state.variance[group] / served[group]
        sample.scratch[group] = _extra_noise(state, served[group], group, fallback)
    if state.lagging <= NEGLIGIBLE:  # The recent inputs err as well, and may do so the same way.
        for start in (0, 3):
            size = length(vector_at(one.offsets[LAG], start)) + 1e-12
            for axis in range(start, start + 3):
                one.offsets[LAG, axis] *= 1 + math.sqrt(served[2 * start // 3]) / 2 / size
    _add_by_group(one.aleatoric, ray, vector_at(sample.scratch, 0))
    _add_unknown(state, one)
    write_totals(one, free_axis, scratch[:6])
    _add_lasting(one)
    _rotate_offsets(one, conjugate(pose_in(one.pose)[1]))
    _place(state, one, scratch[:6])


@kernel
def _add_unknown(state: State, one: Prediction) -> None:
    """Add what training could not see: a bias, and the errors beyond its range.

    Those grow as the range does, and on the axis that looks ahead as its square.
    """
    further, ahead = max(length(vector_at(one.pose, 0)) / state.ranges[1], 1.0), 0
    for i in range(3):
        ahead = i if abs(state.forward[i]) > abs(state.forward[ahead]) else ahead
    for i in range(6):
        growth = further**4 if i == ahead else further**2
        one.epistemic[i, i] += state.unseen_bias[i] + (growth - 1) * one.covariance[i, i]


@kernel
def _add_lasting(one: Prediction) -> None:
    """Add the error of a part that wanders, or of a faulty camera, in any direction.

    The risk counts these as rivals, so that it can be told anew once a person has cleared them.
    """
    error = one.fault_size * (MOUNT <= one.fault <= CLOCK)
    errors = error, error / length(vector_at(one.pose, 0))  # A turned mount turns the part too.
    for block in range(2):
        wander = one.weights[WANDER] * length(vector_at(one.offsets[WANDER], 3 * block)) / 3
        for i in range(3 * block, 3 * block + 3):
            one.epistemic[i, i] += max(wander, errors[block]) ** 2
            one.covariance[i, i] = one.aleatoric[i, i] + one.epistemic[i, i]


@kernel
def _place(state: State, one: Prediction, axes: Floats) -> None:
    """Fill in the pose and its terms in the fixed frame, where the camera's own noise adds."""
    camera = pose_in(one.camera)
    store(one.fixed_pose, compose(camera, pose_in(one.pose)))
    write_axes(camera[1], axes)
    congruent(axes, one.aleatoric, one.fixed_terms[0])
    congruent(axes, one.epistemic, one.fixed_terms[1])
    for i in range(6):
        one.fixed_terms[0, i, i] += state.camera_noise[i // 3]

"""Turn the network's terms into a pose and covariances that a Gaussian consumer can believe."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from evidential_pose.arrays import Floats, Record, Records, records
from evidential_pose.core.prediction import PREDICTION, finish
from evidential_pose.geometry.ellipsoids import congruent
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    conjugate,
    dot,
    plus,
    pose_in,
    rotate,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.calibration import Calibration

ArrayT = TypeVar("ArrayT")


@dataclass(frozen=True)
class Terms(Generic[ArrayT]):
    """What the network says of n frames, in float64. Matrices are along the error axes."""

    point: ArrayT
    """A graph gives the (n, 6) step from the anchor."""
    noise: ArrayT
    """The Student-t's scale matrix."""
    evidential: ArrayT
    """The variance of the mean under the last layer's posterior."""
    propagated: ArrayT
    """The variance of the mean under dropout."""
    novelty: ArrayT
    """(n, 1): one over the evidence."""
    size: ArrayT
    """(n, 1): the noise's mean log size."""
    tail: ArrayT
    """(n, 1): one over its degrees of freedom."""


def scaled_terms(calibration: Calibration, terms: Terms[Floats]) -> tuple[Floats, Floats]:
    """Return the (n, dim, dim) aleatoric and epistemic covariances along the error axes."""
    c, matrices = calibration, (terms.noise, terms.evidential, terms.propagated)
    return _scale(
        c.weights, c.coefficients, c.size_range, c.floor, *matrices, terms.size, terms.tail
    )


def apply_calibration(
    calibration: Calibration, places: Records, terms: Terms[Floats], free_axis: Floats
) -> Records:
    """Return predictions, for records with the track's fields from `anchor` on."""
    predictions = records(len(places), PREDICTION)
    given = terms.noise, terms.evidential, terms.propagated, terms.size, terms.tail
    _apply(*calibration, *given, terms.point, terms.novelty, free_axis, places, predictions)
    return predictions


@kernel
def _scale(
    weights: Floats,
    coefficients: Floats,
    size_range: Floats,
    floor: Floats,
    noise: Floats,
    evidential: Floats,
    propagated: Floats,
    size: Floats,
    tail: Floats,
) -> tuple[Floats, Floats]:
    aleatoric, epistemic = np.empty(noise.shape), np.empty(noise.shape)
    for n in range(len(noise)):
        held = min(max(size[n, 0], size_range[0]), size_range[1])
        scale = math.exp(coefficients[0] + coefficients[1] * held + coefficients[2] * tail[n, 0])
        for i in range(len(floor)):
            for j in range(len(floor)):
                # Diagonals are padded beyond rounding: float64's, and float32's if propagated.
                fine, coarse = (1 + 1e-9, 1 + 1e-5) if i == j else (1.0, 1.0)
                aleatoric[n, i, j] = fine * (scale * noise[n, i, j] + (i == j) * floor[i])
                epistemic[n, i, j] = scale * (
                    weights[0] * fine * evidential[n, i, j]
                    + weights[1] * coarse * (propagated[n, i, j] + propagated[n, j, i]) / 2
                )
    return aleatoric, epistemic


@kernel
def _in_parent(place: Record, start: int, step: Vector) -> Vector:
    """Return half a step, whose axes begin at `start`, along the parent's axes."""
    axes = place.axes
    return (
        dot(vector_at(axes[start], start), step),
        dot(vector_at(axes[start + 1], start), step),
        dot(vector_at(axes[start + 2], start), step),
    )


@kernel
def _in_body(place: Record, pose: Pose, step: Floats) -> tuple[Vector, Vector]:
    translation, rotation = (
        _in_parent(place, 0, vector_at(step, 0)),
        _in_parent(place, 3, vector_at(step, 3)),
    )
    return rotate(conjugate(pose[1]), translation), rotate(conjugate(pose[1]), rotation)


@kernel
def _locate(usual: Floats, places: Records, steps: Floats, out: Records) -> None:
    """Fill in each pose, and how it stands to the input."""
    departure = np.empty(6)
    for n in range(len(out)):
        place, one = places[n], out[n]
        translation, rotation = vector_at(steps[n], 0), vector_at(steps[n], 3)
        pose = plus(
            pose_in(place.anchor), _in_parent(place, 0, translation), _in_parent(place, 3, rotation)
        )
        store(one.pose, pose)
        if not place.roughness:  # There was no input pose.
            continue
        for i in range(6):
            departure[i] = steps[n, i] - usual[i] - place.given[i]
        store(one.departure, _in_body(place, pose, departure))
        store(one.moved, _in_body(place, pose, place.moved))
        if place.slipped:
            one.slip[0], one.slip[1] = place.slip[0], place.slip[1]


@kernel
def _spread(
    familiar: Floats,
    fallback: Floats,
    novelty: Floats,
    free_axis: Floats,
    places: Records,
    aleatoric: Floats,
    epistemic: Floats,
    out: Records,
) -> None:
    """Fill in the covariances, widened where the input is stranger than training's."""
    scratch = np.empty((6, 6))
    for n in range(len(out)):
        place, one = places[n], out[n]
        congruent(place.axes, aleatoric[n], one.aleatoric)
        congruent(place.axes, epistemic[n], one.epistemic)
        one.novelty = novelty[n, 0]
        beyond = max(one.novelty - familiar[0], 0.0)
        for i in range(6):
            for j in range(6):
                one.epistemic[i, j] += beyond * fallback[i, j]
        finish(one, free_axis, scratch)


@kernel
def _apply(
    weights: Floats,
    coefficients: Floats,
    size_range: Floats,
    floor: Floats,
    familiar: Floats,
    fallback: Floats,
    usual: Floats,
    noise: Floats,
    evidential: Floats,
    propagated: Floats,
    size: Floats,
    tail: Floats,
    steps: Floats,
    novelty: Floats,
    free_axis: Floats,
    places: Records,
    out: Records,
) -> None:
    """The three in one call, which for a single frame costs more than their work."""
    fitted = weights, coefficients, size_range, floor
    aleatoric, epistemic = _scale(*fitted + (noise, evidential, propagated, size, tail))  # noqa: RUF005
    _locate(usual, places, steps, out)
    _spread(familiar, fallback, novelty, free_axis, places, aleatoric, epistemic, out)

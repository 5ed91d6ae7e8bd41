"""Turn the network's terms into a pose and covariances that a Gaussian consumer can believe."""

import math
from operator import attrgetter
from typing import Any

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.features import Context
from evidential_pose.core.network import Terms
from evidential_pose.core.prediction import Prediction, blank_predictions, sum_terms
from evidential_pose.geometry.ellipsoids import congruent
from evidential_pose.geometry.rotations import Pose, plus, pose_in, store, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.model.calibration import Calibration
from evidential_pose.records import Records

Spreads = tuple[Floats, Floats, Floats, Floats, Floats]
_spreads = attrgetter("noise", "evidential", "propagated", "size", "tail")


def scaled_terms(calibration: Calibration, terms: Terms[Floats]) -> tuple[Floats, Floats]:
    """Return the (n, dim, dim) aleatoric and epistemic covariances along the error axes."""
    return _scale(calibration, _spreads(terms))


def apply_calibration(
    calibration: Calibration, contexts: Records[Any], terms: Terms[Floats]
) -> Records[Prediction]:
    """Return a prediction for each context, along the parent's axes."""
    predictions = blank_predictions(len(contexts))
    _predict(calibration, _spreads(terms), terms.point, terms.novelty, contexts, predictions)
    return predictions


@kernel
def _scale(calibration: Calibration, spreads: Spreads) -> tuple[Floats, Floats]:
    weights, coefficients, floor = calibration.weights, calibration.coefficients, calibration.floor
    noise, evidential, propagated, size, tail = spreads
    aleatoric, epistemic = np.empty(noise.shape), np.empty(noise.shape)
    for n in range(len(noise)):
        held = min(max(size[n, 0], calibration.size_range[0]), calibration.size_range[1])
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
def _stepped(context: Context, step: Floats, scratch: Floats) -> Pose:
    """Return the pose that a (6,) step along the error axes leads to from the anchor."""
    for i in range(6):
        scratch[i] = 0.0
        for j in range(6):
            scratch[i] += context.axes[i, j] * step[j]
    return plus(pose_in(context.anchor), vector_at(scratch, 0), vector_at(scratch, 3))


@kernel
def _predict(
    calibration: Calibration,
    spreads: Spreads,
    steps: Floats,
    novelty: Floats,
    contexts: Records[Context],
    out: Records[Prediction],
) -> None:
    """Fill in the poses and their terms. An input that is stranger than training's gets more."""
    (aleatoric, epistemic), scratch = _scale(calibration, spreads), np.empty(6)
    for n in range(len(out)):
        context, one = contexts[n], out[n]
        for i in range(6):
            unbiased = context.given[i] + calibration.usual_residual[i]
            one.measured[i] = unbiased if context.has_input else steps[n, i]
        store(one.measured, _stepped(context, one.measured, scratch))
        store(one.pose, _stepped(context, steps[n], scratch))
        store(one.camera, pose_in(context.camera))
        one.novelty, one.fault = novelty[n, 0], context.fault
        congruent(context.axes, aleatoric[n], one.aleatoric)
        congruent(context.axes, epistemic[n], one.epistemic)
        beyond, gains = max(one.novelty - calibration.familiar[0], 0.0), context.noise_gains
        for i in range(6):
            for j in range(6):
                one.aleatoric[i, j] *= (1 + gains[i // 3]) * (1 + gains[j // 3])
                one.epistemic[i, j] += beyond * calibration.fallback[i, j]
        sum_terms(one)

"""The untrained model: a fixed rule on the track, in the context of a network."""

import math

import numpy as np

from evidential_pose.arrays import Floats, Singles
from evidential_pose.core.assumptions import ROBOT_RANGE
from evidential_pose.core.features import Context, Features
from evidential_pose.core.network import Network, Terms, zero_terms
from evidential_pose.geometry.ellipsoids import cholesky, congruent
from evidential_pose.geometry.planar import UNKNOWN, UNMEASURED
from evidential_pose.geometry.rotations import length, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.model.untrained import FIRST_NOISE, UNITS
from evidential_pose.records import Records
from evidential_pose.settings import TakeoverSettings

NOISE_SPAN = 16
"""Poses whose second differences show the white noise."""
SHORT, LONG, LONGEST = 1, 2, 3
"""The span that is served, the one whose scatter sizes the covariance, and a longer one."""
SCATTER, GAPS, NOISE, SIDEWAYS = 1.8, (0.4, 0.8), 2.0, 0.2
"""Weights of that scatter, of the squared distances to the last two, of the input's white noise in
motion, and of the range's scatter across the ray. They were fitted on five real estimators."""
YOUNG = 8.0
"""A track of n poses has not shown its errors yet, and gets this over n times the usual bias."""
USUAL_BIAS = TakeoverSettings().bias_allowance
LOST_FROM, LOST = 8.5, (400.0, 400.0, 800.0)
"""A variance of this many times the usual bias's means that the estimator has lost the object, and
may be in a wrong mode: half its range and a radian off, which are these multiples."""
BY_CHANCE = 2.0
"""Times the noise. A still object's velocity suggests so much lag."""
OUTLYING = 4.0
"""Times the noise and the lag. An input so far from the mean is passed over, even in motion."""


class Rule(Network):
    """Serves a span's robust mean, or the input where that mean would lag."""

    def __call__(self, features: Features) -> Terms[Floats]:
        inputs, contexts = features
        terms, allowance = zero_terms(len(contexts)), np.array(self.assumptions.bias_allowance)
        past = inputs["past"].copy(), inputs["ages"].copy(), inputs["velocity"].copy()
        means = inputs["candidates"].copy(), inputs["spans"].copy()
        reported = inputs.get("covariance", np.zeros((len(contexts), 36)))
        is_still, is_robot = self.assumptions.is_still, self.assumptions.is_robot
        found = terms.point, terms.noise, terms.evidential
        _apply(contexts, *means, *past, reported, allowance, is_robot, is_still, *found)
        return terms


@kernel
def _add_reported(context: Context, reported: Floats, noise: Floats, bias: Floats) -> None:
    """Add the message's own covariance where it has one, and leave open what it calls unknown."""
    is_reported = np.array([0 < reported[i, i] < UNKNOWN for i in range(6)])
    kept, rotated = np.zeros((6, 6)), np.empty((6, 6))
    for i in range(6):
        for j in range(6):
            kept[i, j] = reported[i, j] if is_reported[i] and is_reported[j] else 1e-18 * (i == j)
    if is_reported.any() and cholesky(kept, rotated):
        congruent(context.axes.T, kept, rotated)
        noise += rotated
    for k in range(6):
        for i in range(6 * (reported[k, k] >= UNKNOWN)):
            for j in range(6):
                bias[i, j] += UNMEASURED * (context.axes[k, i] * context.axes[k, j])


@kernel
def _white(past: Singles, count: int, first: float) -> float:
    """Return the variance of the white noise on some axes, from so many poses."""
    if count < 4:
        return first
    swerves = past[:, : count - 2] - 2 * past[:, 1 : count - 1] + past[:, 2:count]
    # A second difference has six times the variance, and a square's median is 0.455 of its mean.
    return float(np.median(swerves**2) / (6 * 0.455) + 1e-14)


@kernel
def _apply(
    contexts: Records[Context],
    candidates: Singles,
    spans: Singles,
    past: Singles,
    ages: Singles,
    velocities: Singles,
    reported: Floats,
    allowance: Floats,
    is_robot: bool,
    is_still: bool,
    points: Floats,
    noise: Floats,
    bias: Floats,
) -> None:
    for n in range(len(contexts)):
        context, count = contexts[n], math.exp(spans[n, SHORT, 5])
        age, position = ages[n, 0, : round(count)].mean(), vector_at(context.anchor, 0)
        poses = 1 + (ages[n, 0] > 0).sum()
        known = min(poses, NOISE_SPAN)
        distance = ROBOT_RANGE if is_robot else length(position)
        usual = (USUAL_BIAS[0] * distance) ** 2, (USUAL_BIAS[1] * distance) ** 2, USUAL_BIAS[2] ** 2
        along, excess = math.exp(spans[n, LONG, 1]) * UNITS[1] ** 2, 0.0
        for group, (start, end) in enumerate(((0, 2), (2, 3), (3, 6))):
            mean, speed = candidates[n, start:end, 1 + SHORT], velocities[n, start:end, 0]
            white = _white(past[n, start:end], known, FIRST_NOISE[start])
            lag, apart = max((speed**2).mean() * age**2 - BY_CHANCE * white, 0.0), (mean**2).mean()
            moves = lag / (lag + white) * (apart < OUTLYING**2 * (lag + white))
            scatter = math.exp(spans[n, LONG, group]) * UNITS[group] ** 2
            still = SCATTER * scatter + SIDEWAYS * along * (group == 0) + white / count
            for weight, span in zip(GAPS, (LONG, LONGEST)):  # noqa: B905
                still += weight * ((candidates[n, start:end, 1 + span] - mean) ** 2).mean()
            own = (1 - moves) ** 2 * still + moves * NOISE * white
            excess += own / usual[group] / 3
            steady = (allowance[group] * (distance if group < 2 else 1.0)) ** 2
            # No mean over views rids a moving part of the errors that hang on the view.
            own += steady * (group != 1 and not (is_still or is_robot))
            for i in range(start, end):
                points[n, i] = (1 - moves) * candidates[n, i, 1 + SHORT]
                noise[n, i, i], bias[n, i, i] = own + YOUNG / poses * usual[group], steady + 1e-12
        lost = min(max(excess / LOST_FROM - 1, 0.0), 1.0) ** 2
        for i, group in enumerate((0, 0, 1, 2, 2, 2)):
            noise[n, i, i] += lost * LOST[group] * usual[group]
        _add_reported(context, reported[n].reshape(6, 6), noise[n], bias[n])

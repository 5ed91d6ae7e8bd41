"""The untrained model's task: a fixed rule on the track, in the place of a network."""

import math

import numpy as np

from evidential_pose.arrays import Arrays, Floats, Record, Records, Singles
from evidential_pose.core.calibration import Terms, apply_calibration
from evidential_pose.core.tasks import OUTPUTS, Correct, View
from evidential_pose.frames import Frames
from evidential_pose.geometry.ellipsoids import cholesky, congruent
from evidential_pose.geometry.planar import UNKNOWN
from evidential_pose.geometry.poses import IN_VIEW
from evidential_pose.geometry.rotations import length, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.untrained import FIRST_NOISE, UNITS

NOISE_SPAN = 16
"""Poses whose second differences show the white noise."""
SHORT, LONG, LONGEST = 1, 2, 3
"""The span that is served, the one whose scatter sizes the covariance, and a longer one."""
SCATTER, GAPS, NOISE, SIDEWAYS = 1.8, (0.4, 0.8), 2.0, 0.2
"""Weights of that scatter, of the squared distances to the last two, of the input's white noise in
motion, and of the range's scatter across the ray. They were fitted on five real estimators."""
YOUNG = 8.0
"""A track of n poses has not shown its errors yet, and gets this over n times the usual bias."""
USUAL_BIAS = (0.006, 0.025, 0.035)
LOST_FROM, LOST = 8.5, (400.0, 400.0, 800.0)
"""A variance of this many times the usual bias's means that the estimator has lost the object, and
may be in a wrong mode: half its range and a radian off, which are these multiples."""
BY_CHANCE = 2.0
"""Times the noise. A still object's velocity suggests so much lag."""
OUTLYING = 4.0
"""Times the noise and the lag. An input so far from the mean is passed over, even in motion."""
OTHER_RANGE = 1.0
"""Metres that stand for the range of a pose that no camera sees, such as a robot's."""


class Rule(Correct):
    """Serves a span's robust mean, or the input where that mean would lag."""

    def view(self, frames: Frames) -> View:
        view = super().view(frames)
        given = np.zeros((len(frames), 36)) if frames.covariances is None else frames.covariances
        return view._replace(inputs=view.inputs | {"covariance": given.reshape(-1, 6, 6)})

    def predict(self, view: View, outputs: Arrays, calibration: Calibration) -> Records:
        terms = {name: np.zeros((len(view.places), *shape)) for name, shape in OUTPUTS.items()}
        marks = view.inputs
        _apply(
            view.places,
            marks["candidates"].copy(),
            marks["spans"].copy(),
            marks["velocity"].copy(),
            marks["ages"].copy(),
            marks["past"].copy(),
            marks["covariance"].copy(),
            np.array(self.settings.bias_allowance),
            terms["point"],
            terms["noise"],
            terms["evidential"],
        )
        return apply_calibration(calibration, view.places, Terms(**terms), self._symmetry.free_axis)


@kernel
def _add_reported(place: Record, reported: Floats, noise: Floats) -> None:
    """Add the message's own covariance, on the axes for which it has one."""
    is_reported = np.array([0 < reported[i, i] < UNKNOWN for i in range(6)])
    kept, turned = np.zeros((6, 6)), np.empty((6, 6))
    for i in range(6):
        for j in range(6):
            kept[i, j] = reported[i, j] if is_reported[i] and is_reported[j] else 1e-18 * (i == j)
    if is_reported.any() and cholesky(kept, turned):
        congruent(place.axes.T, kept, turned)
        noise += turned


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
    places: Records,
    candidates: Singles,
    spans: Singles,
    velocities: Singles,
    ages: Singles,
    past: Singles,
    reported: Floats,
    allowance: Floats,
    points: Floats,
    noise: Floats,
    bias: Floats,
) -> None:
    for n in range(len(places)):
        place, count = places[n], math.exp(spans[n, SHORT, 5])
        age, position = ages[n, 0, : round(count)].mean(), vector_at(place.anchor, 0)
        seen = 1 + (ages[n, 0] > 0).sum()
        known = min(seen, NOISE_SPAN)
        distance = length(position) if position[2] > IN_VIEW * length(position) else OTHER_RANGE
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
            for i in range(start, end):
                points[n, i] = (1 - moves) * candidates[n, i, 1 + SHORT]
                noise[n, i, i] = own + YOUNG / seen * usual[group]
                bias[n, i, i] = (allowance[group] * (distance if group < 2 else 1.0)) ** 2 + 1e-12
        lost = min(max(excess / LOST_FROM - 1, 0.0), 1.0) ** 2
        for i, group in enumerate((0, 0, 1, 2, 2, 2)):
            noise[n, i, i] += lost * LOST[group] * usual[group]
        _add_reported(place, reported[n], noise[n])

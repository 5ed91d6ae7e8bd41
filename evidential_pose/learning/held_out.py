"""From a network's terms for frames that it has not seen to what a model stores. No torch."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.core.calibration import apply_calibration, scaled_terms
from evidential_pose.core.network import Terms
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids, sums_of
from evidential_pose.learning.calibrate import COVERAGE, Calibrated, calibrate, judged
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.odometry import HORIZON, frames_in
from evidential_pose.odometry.steps import StepContext
from evidential_pose.records import Records, zeros

FLOORS = (2.0, 0.5)
"""Multiples of the variance of whole runs' offsets, for a network that corrects a pose. Where they
are heavy-tailed, it takes more than their variance."""
LEVELS = {0.0: 0.85, HORIZON: 0.955, 3.0: 0.92}
"""The least coverage of odometry's single steps, and of its sums over so many seconds. White noise
on the poses cancels in a sum and a bias adds up, so one covariance cannot be exact for all."""
LOG_REACH = 8.0
"""Of the search for that scale."""


class Held(NamedTuple):
    """Frames with a truth, and what the network said of them."""

    contexts: Records[Any]
    terms: Terms[Floats]
    truth: Floats
    groups: Ints

    def select(self, rows: Bools) -> "Held":
        """Return the marked frames."""
        terms = Terms(**{name: values[rows] for name, values in vars(self.terms).items()})
        return Held(self.contexts[rows], terms, self.truth[rows], self.groups[rows])

    def poses(self) -> Floats:
        """Return the (n, 7) poses that the network gives."""
        return apply_calibration(Calibration.neutral(6), self.contexts, self.terms)["pose"]

    def errors(self) -> Floats:
        """Return the (n, 6) errors along the error axes."""
        return np.asarray(
            (poses.error(self.truth, self.poses())[:, None] @ self.contexts["axes"])[:, 0]
        )


def _summed(held: Held, seconds: float, period: float) -> Held:
    """Return sums of the steps of a time. They have no size or tail, so one scale serves all."""
    count = min(frames_in(seconds, period), len(held.truth) // 2)
    sums = {name: sums_of(values, count) for name, values in vars(held.terms).items()}
    terms = Terms(**sums | {name: 0 * sums[name] for name in ("point", "size", "tail")})
    terms.novelty[:] /= count
    contexts = zeros(StepContext, len(terms.point))
    contexts["anchor"], contexts["axes"] = poses.IDENTITY, np.eye(6)
    contexts["extra"] = sums_of(held.contexts["extra"], count)
    truth = poses.moved(poses.IDENTITY, sums_of(held.errors(), count))
    return Held(contexts, terms, truth, held.groups[count - 1 :])


def _log_scale(sums: Held, start: Calibration, inputs: InputDescription, level: float) -> float:
    """Return the least that covers this share of the sums, beside what the track adds to them."""
    errors, covariances = sums.errors(), np.add(*scaled_terms(start, sums.terms))
    low, high, gate = -LOG_REACH, LOG_REACH, chdtri(len(inputs.axes), 1 - COVERAGE)
    while high - low > 0.01:
        total = math.exp(middle := (low + high) / 2) * covariances + sums.contexts["extra"]
        is_enough = (ellipsoids(errors, total, inputs.axes).distances <= gate).mean() >= level
        low, high = (low, middle) if is_enough else (middle, high)
    return high


def calibrated_on(
    held: Held, inputs: InputDescription, floors: tuple[float, ...]
) -> tuple[Held, Calibrated]:
    """Return what the tolerance applies to, and its calibration. For odometry that is the sums."""
    if not inputs.is_relative:
        return held, calibrate(held.terms, held.errors(), held.groups, floors, inputs.axes)
    sums = _summed(held, HORIZON, inputs.period)
    found = calibrate(sums.terms, sums.errors(), sums.groups, axes=inputs.axes).calibration
    needed = max(
        _log_scale(_summed(held, seconds, inputs.period), found, inputs, level)
        for seconds, level in LEVELS.items()
    )
    found = found._replace(coefficients=found.coefficients + np.array([needed, 0, 0]))
    return sums, judged(found, sums.terms, sums.errors(), inputs.axes)

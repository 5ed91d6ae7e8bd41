"""From a network's terms for frames that it has not seen to what a model stores. No torch."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import chdtri

from evidential_pose.arrays import Floats, Ints, Records
from evidential_pose.core.calibration import Terms, apply_calibration, scaled_terms
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids, sums_of
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.learning.calibrate import COVERAGE, Calibrated, calibrate, judged
from evidential_pose.learning.dataset import Dataset
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.file import Holdout
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.manifest import Caveat
from evidential_pose.model.normal import unseen_bias
from evidential_pose.model.odometry import HORIZON, frames_in
from evidential_pose.odometry.steps import STEP

HOLDOUT_ROWS = 4096
FLOORS = (2.0, 0.5)
"""Multiples of the variance of whole runs' offsets, for a network that corrects a pose. Where they
are heavy-tailed, it takes more than their variance."""
LEVELS = {0.0: 0.85, HORIZON: 0.955, 3.0: 0.92}
"""The least coverage of odometry's single steps, and of its sums over so many seconds. White noise
on the poses cancels in a sum and a bias adds up, so one covariance cannot be exact for all."""
LOG_REACH = 8.0
"""Of the search for that scale."""
SLOW = 15
"""An error that outlasts so many frames hangs on the view."""


class Held(NamedTuple):
    """Frames with a truth, and what the network said of them."""

    places: Records
    terms: Terms[Floats]
    truth: Floats
    groups: Ints

    def errors(self) -> Floats:
        """Return the (n, 6) errors along the error axes."""
        found = apply_calibration(Calibration.neutral(6), self.places, self.terms, np.zeros(3))[
            "pose"
        ]
        return np.asarray((poses.error(self.truth, found)[:, None] @ self.places["axes"])[:, 0])


def _summed(held: Held, seconds: float, period: float) -> Held:
    """Return sums of the steps of a time. They have no size or tail, so one scale serves all."""
    count = min(frames_in(seconds, period), len(held.truth) // 2)
    sums = {name: sums_of(values, count) for name, values in vars(held.terms).items()}
    terms = Terms(**sums | {name: 0 * sums[name] for name in ("point", "size", "tail")})
    terms.novelty[:] /= count
    places = np.zeros(len(terms.point), STEP)
    places["anchor"], places["axes"] = poses.IDENTITY, np.eye(6)
    places["extra"] = sums_of(held.places["extra"], count)
    truth = poses.moved(poses.IDENTITY, sums_of(held.errors(), count))
    return Held(places, terms, truth, held.groups[count - 1 :])


def _log_scale(sums: Held, start: Calibration, inputs: InputDescription, level: float) -> float:
    """Return the least that covers this share of the sums, beside what the task adds to them."""
    errors, covariances = sums.errors(), np.add(*scaled_terms(start, sums.terms))
    low, high, gate = -LOG_REACH, LOG_REACH, chdtri(len(inputs.axes), 1 - COVERAGE)
    while high - low > 0.01:
        total = math.exp(middle := (low + high) / 2) * covariances + sums.places["extra"]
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


def holdout_of(held: list[Held], calibration: Calibration, symmetry: SymmetryGroup) -> Holdout:
    """Return evenly spaced results."""
    count = sum(len(one.truth) for one in held)
    kept = np.linspace(0, count - 1, min(count, HOLDOUT_ROWS)).astype(np.int64)
    names = vars(held[0].terms)
    terms = {name: np.concatenate([vars(h.terms)[name] for h in held])[kept] for name in names}
    places = np.concatenate([h.places for h in held])[kept]
    found = apply_calibration(calibration, places, Terms(**terms), symmetry.free_axis)
    truth = symmetry.nearest(np.concatenate([h.truth for h in held])[kept], found["pose"])
    return Holdout(
        poses=found["pose"].copy(),
        errors=poses.in_body(poses.error(truth, found["pose"]), found["pose"]),
        covariances=found["in_body"].copy(),
        groups=np.concatenate([h.groups for h in held])[kept],
        stride=count / len(kept),
    )


def unseen_in(dataset: Dataset) -> Floats:
    """Return the six variances of a bias that the reference could not show.

    A track converges on a reference that was fitted to it, and then seems to have no error.
    """
    inputs = dataset.description
    if not inputs.takes_pose or not {Caveat.STILL, Caveat.FITTED} & set(dataset.caveats):
        return np.zeros(6)
    errors = np.concatenate([run.errors(inputs.symmetry())[run.known] for run in dataset.runs])
    return unseen_bias(median_filter(errors, (SLOW, 1)))

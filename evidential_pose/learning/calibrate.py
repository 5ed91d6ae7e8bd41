"""Fit the calibration to out-of-fold errors. Nothing here needs torch."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, chdtri

from evidential_pose.arrays import Floats, Ints
from evidential_pose.core.calibration import scaled_terms
from evidential_pose.core.network import Terms
from evidential_pose.geometry.ellipsoids import Ellipsoids, ellipsoids
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.manifest import Predictive

COVERAGE = 0.95
EVIDENCE_WEIGHTS = (1.0, 4.0, 16.0)
PROPAGATION_SHARES = (0.1, 1.0, 10.0)
"""The propagated term's typical size, as a multiple of the typical novelty."""
WEIGHT_PENALTY = 0.004
"""Nats per frame that a larger weight must gain, per e-fold."""
CHANCE_GAIN = 1.5
"""The summed pinball loss that two useless slopes can gain by luck."""
MAX_LEVEL, LEVEL_SLACK, MAX_GROUPS = 0.97, 0.001, 32
ROUNDS = 5
MAX_ROWS = 20_000
SHRINKAGE = 0.25
WILDEST_OFFSET = 6.0
"""Median offsets. One run that is further off would otherwise set the floor for all."""
FEW_RUNS = 2.0
"""A floor that is estimated from k runs is raised by this over k, as a new run may exceed it."""
FLOOR_SLOPE = 0.25
"""For each multiple of the floor. It swamps low noise, so the scale must rise faster."""
FLOOR_GAIN = 0.03
"""By this share a floor must be sharper than the one before it. The choice is mostly noise."""


class Calibrated(NamedTuple):
    """A calibration, and how the held-out errors lie under it."""

    calibration: Calibration
    predictive: Predictive
    size: float
    """The mean log radius of the ellipsoids that hold exactly 95%."""


def _measured(
    calibration: Calibration, terms: Terms[Floats], errors: Floats, axes: Sequence[int]
) -> Ellipsoids:
    distances, log_radii = ellipsoids(errors, np.add(*scaled_terms(calibration, terms)), axes)
    return Ellipsoids(distances + 1e-12, log_radii)


def judged(
    calibration: Calibration, terms: Terms[Floats], errors: Floats, axes: Sequence[int]
) -> Calibrated:
    """Return the calibration with the tail and the size that it leaves on these axes."""
    distances, log_radii = _measured(calibration, terms, errors, axes)
    size = log_radii.mean() + np.log(np.quantile(distances, COVERAGE)) / 2
    return Calibrated(calibration, fit_student_t(distances, len(axes))[0], float(size))


def fit_student_t(distances: Floats, dim: int) -> tuple[Predictive, float]:
    """Return the likeliest Student-t for these squared distances, and its mean loss."""

    def loss(logs: Floats) -> float:
        dof, scale = np.exp(logs)
        normaliser = betaln(dim / 2, dof / 2) + dim / 2 * np.log(dof * scale)
        return float(normaliser + (dof + dim) / 2 * np.log1p(distances / (dof * scale)).mean())

    middle = math.log(np.median(distances) / dim)
    best = minimize(loss, [1.5, middle], bounds=[(0, math.log(200)), (middle - 5, middle + 5)])
    dof, scale = np.exp(best.x)
    return Predictive(dof=dof, scale=scale), float(best.fun)


def _level(values: Floats, groups: Ints) -> float:
    """Return the quantile that, taken from the other recordings, covers 95% of each one's values.

    Where recordings differ, the plain 95% quantile covers less than that of a new one, so the
    coverage must also hold one standard error lower.
    """
    levels = np.linspace(min(1, COVERAGE * (1 + 1 / len(values))), MAX_LEVEL, 30)
    members = [groups % MAX_GROUPS == group for group in np.unique(groups % MAX_GROUPS)]
    counts = np.array([rows.sum() for rows in members])
    covered = np.array(
        [(values[r, None] <= np.quantile(values[~r], levels)).sum(0) for r in members]
    )
    coverage = covered.sum(0) / len(values)
    scatter = ((covered - counts[:, None] * coverage) ** 2).sum(0) / len(values) ** 2
    # Only scatter beyond that of independent frames says that recordings differ.
    margin = np.sqrt(np.maximum(scatter - 2 * coverage * (1 - coverage) / len(values), 0))
    enough = coverage - margin >= COVERAGE - LEVEL_SLACK
    return float(levels[enough.argmax()] if enough.any() else MAX_LEVEL)


def _fit_quantile(values: Floats, regressors: Floats, groups: Ints) -> Floats:
    """Return the intercept and slopes of the values' 95% quantile, with the slopes shrunk."""
    level = min(1.0, COVERAGE * (1 + 1 / len(values)))

    def loss(slopes: Floats) -> float:
        excess = values - regressors @ slopes
        excess -= np.quantile(excess, level)
        pinball = np.maximum(COVERAGE * excess, (COVERAGE - 1) * excess).mean()
        return float(pinball + 20 / len(values) * (slopes[0] ** 2 + slopes[1] ** 2 / 25))

    # Beyond -2 the published size would fall as the predicted one rises.
    slopes = minimize(loss, [0.0, 0.0], method="Powell", bounds=[(-1.5, 2), (-10, 10)]).x
    if (loss(0 * slopes) - loss(slopes)) * len(values) < CHANCE_GAIN:
        slopes = 0 * slopes
    rest = values - regressors @ slopes
    return np.array([np.quantile(rest, _level(rest, groups)), *slopes])


def _weights(
    start: Calibration, terms: Terms[Floats], errors: Floats, axes: Sequence[int]
) -> Floats:
    """Return the likeliest weights of the two epistemic terms."""
    ratio = terms.propagated.diagonal(0, 1, 2) / terms.noise.diagonal(0, 1, 2)
    unit = float(np.median(terms.novelty) / (np.median(ratio.mean(-1)) + 1e-12))
    losses: dict[tuple[float, float], float] = {}
    for weight, share in itertools.product(EVIDENCE_WEIGHTS, PROPAGATION_SHARES):
        weights, dim = (weight, min(1.0, share * unit)), len(axes)
        distances, log_radii = _measured(
            start._replace(weights=np.array(weights)), terms, errors, axes
        )
        loss = fit_student_t(distances, dim)[1] + dim * log_radii.mean()
        losses.setdefault(weights, loss + WEIGHT_PENALTY * math.log(weight * share))
    return np.array(min(losses, key=losses.__getitem__))


def _run_offsets(terms: Terms[Floats], errors: Floats, groups: Ints) -> Floats:
    """Return the variances of the offsets that whole held-out recordings had, at low noise.

    The network sees too few recordings to learn them: it takes each one's offset for granted.
    """
    is_precise = terms.size[:, 0] <= np.median(terms.size)
    members = [is_precise & (groups == group) for group in np.unique(groups[is_precise])]
    squares = np.array([np.median(errors[rows], 0) ** 2 for rows in members])
    squares = squares.reshape(len(members), 2, -1)
    totals = squares.sum(2, keepdims=True) + 1e-30
    squares *= np.minimum(1, WILDEST_OFFSET**2 * np.median(totals, 0) / totals)
    variances = np.average(squares, 0, [rows.sum() for rows in members])
    # So few runs do not show that an axis is spared, so each half is shrunk towards a sphere.
    return np.ravel(variances + SHRINKAGE * (variances.mean(1, keepdims=True) - variances))


def calibrate(
    terms: Terms[Floats],
    errors: Floats,
    groups: Ints,
    floors: tuple[float, ...] = (0.0,),
    axes: Sequence[int] | None = None,
) -> Calibrated:
    """Return the sharpest calibration, of those with these multiples of the runs' offsets."""
    rows, dim = np.arange(0, len(errors), -(-len(errors) // MAX_ROWS)), errors.shape[1]
    terms = Terms(**{name: values[rows] for name, values in vars(terms).items()})
    errors, groups = errors[rows], groups[rows]
    start = Calibration.neutral(dim)._replace(size_range=np.quantile(terms.size, [0.01, 0.99]))
    axes = axes or range(dim)
    start = start._replace(weights=_weights(start, terms, errors, axes))
    offsets = _run_offsets(terms, errors, groups) if any(floors) else start.floor
    offsets = offsets * np.isin(range(dim), axes)
    marks = np.c_[terms.size.clip(*start.size_range), terms.tail]
    margin, options = 1 + FEW_RUNS * ((np.bincount(groups) / len(groups)) ** 2).sum(), []
    for multiple in floors:
        # A floor is not scaled, so with one the scale is approached in several rounds. Slopes that
        # were fitted beside it would run away, and flatten all low-noise frames into it.
        fixed = np.array([0, FLOOR_SLOPE * multiple, 0])
        calibration = start._replace(floor=multiple * offsets, coefficients=fixed)
        for _ in range(ROUNDS if multiple else 1):
            distances = _measured(calibration, terms, errors, axes).distances
            fitted = calibration.coefficients - fixed
            wanted = fitted[0] + np.log(distances / chdtri(len(axes), 1 - COVERAGE))
            found = _fit_quantile(wanted, marks * (not multiple), groups)
            calibration = calibration._replace(coefficients=fixed + found)
        options.append(
            judged(calibration._replace(floor=margin * calibration.floor), terms, errors, axes)
        )
    return options[int(np.argmin([o.size + FLOOR_GAIN * k for k, o in enumerate(options)]))]


def novelty_limit(novelty: Floats) -> float:
    """Return the novelty above which an input is unfamiliar, from its out-of-fold values.

    One strange training run must not hide all strange input, so the limit is capped at one
    virtual observation, unless data is so scarce that this is ordinary.
    """
    median, high = np.quantile(novelty, [0.5, 0.99])
    return float(min(3 * high, max(1.0, 10 * median)))

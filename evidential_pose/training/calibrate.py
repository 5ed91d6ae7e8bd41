"""Fit the calibration to out-of-fold errors."""

import itertools
import math

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import betaln, chdtri
from torch import Tensor

from evidential_pose.arrays import Floats, Ints
from evidential_pose.model_file import Predictive
from evidential_pose.nn.calibrated import Calibration
from evidential_pose.nn.network import Terms

COVERAGE = 0.95
EVIDENCE_WEIGHTS = (1.0, 4.0, 16.0)
PROPAGATION_SHARES = (0.1, 1.0, 10.0)
"""The propagated term's typical size, as a multiple of the typical novelty."""
WEIGHT_PENALTY = 0.004
"""Nats per frame that a larger weight must gain, per e-fold."""
CHANCE_GAIN = 1.5
"""The summed pinball loss that two useless slopes can gain by luck."""
MAX_LEVEL, LEVEL_SLACK, MAX_GROUPS = 0.98, 0.001, 32
ROUNDS = 5
MAX_ROWS = 20_000


def ellipsoids(errors: Tensor, covariances: Tensor) -> tuple[Floats, Floats]:
    """Return squared Mahalanobis distances and the logs of the ellipsoids' mean radii."""
    factor = torch.linalg.cholesky(covariances)
    white = torch.linalg.solve_triangular(factor, errors[..., None].double(), upper=False)
    log_radius = factor.diagonal(dim1=-2, dim2=-1).log().mean(-1)
    return white.square().sum((1, 2)).cpu().numpy() + 1e-12, log_radius.cpu().numpy()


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


@torch.no_grad()
def calibrate(
    calibration: Calibration, terms: Terms, errors: Tensor, groups: Ints
) -> tuple[Predictive, float]:
    """Fit the calibration in place. Return the predictive, and the mean log radius at 95%."""
    stride = -(-len(errors) // MAX_ROWS)
    terms, errors = (
        Terms(*(values[::stride] for values in terms if values is not None)),
        errors[::stride],
    )
    dim = errors.shape[-1]
    calibration.coefficients.zero_()
    calibration.size_range.copy_(terms.size.quantile(terms.size.new_tensor([0.01, 0.99])))

    ratio = terms.propagated.diagonal(dim1=1, dim2=2) / terms.noise.diagonal(dim1=1, dim2=2)
    unit = float(terms.novelty.median() / (ratio.mean(-1).median() + 1e-12))
    losses: dict[tuple[float, float], float] = {}
    for weight, share in itertools.product(EVIDENCE_WEIGHTS, PROPAGATION_SHARES):
        weights = (weight, min(1.0, share * unit))
        calibration.weights.copy_(torch.tensor(weights))
        distances, log_radius = ellipsoids(errors, calibration.total(terms))
        loss = fit_student_t(distances, dim)[1] + dim * log_radius.mean()
        losses.setdefault(weights, loss + WEIGHT_PENALTY * math.log(weight * share))
    calibration.weights.copy_(torch.tensor(min(losses, key=losses.__getitem__)))

    shape = torch.cat([terms.size.clamp(*calibration.size_range), terms.tail], -1)
    regressors = np.c_[np.ones(len(shape)), shape.cpu().numpy()]
    # The floor is not scaled, so with one the scale is approached in several rounds.
    for _ in range(1 if terms.floor is None else ROUNDS):
        distances, _ = ellipsoids(errors, calibration.total(terms))
        applied = regressors @ calibration.coefficients.cpu().numpy()
        wanted = applied + np.log(distances / chdtri(dim, 1 - COVERAGE))
        coefficients = _fit_quantile(wanted, regressors[:, 1:], groups[::stride])
        calibration.coefficients.copy_(torch.tensor(coefficients))

    distances, log_radius = ellipsoids(errors, calibration.total(terms))
    size = log_radius.mean() + np.log(np.quantile(distances, COVERAGE)) / 2
    return fit_student_t(distances, dim)[0], float(size)


def novelty_limit(novelty: Tensor) -> float:
    """Return the novelty above which an input is unfamiliar, from its out-of-fold values.

    One strange training run must not hide all strange input, so the limit is capped at one
    virtual observation, unless data is so scarce that this is ordinary.
    """
    median, high = np.quantile(novelty.cpu().numpy(), [0.5, 0.99])
    return float(min(3 * high, max(1.0, 10 * median)))

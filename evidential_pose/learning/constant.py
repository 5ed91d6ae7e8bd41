"""The best constant Student-t for a set of errors: where the head starts, and what it must beat."""

from typing import NamedTuple

import torch
from torch import Tensor

from evidential_pose.learning.head.scale import student_t_loss

DOFS = (2.5, 5.0, 40.0)
MIN_STD = 1e-6
MAX_ROWS = 8192


class Constant(NamedTuple):
    """A fitted Student-t."""

    loss: float
    factor: Tensor
    dof: float


def second_moment(errors: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the (dim, dim) mean of e e', kept positive definite where an axis has no error."""
    errors = errors.double()
    weights = torch.ones_like(errors[:, :1]) if weights is None else weights
    moment = (weights * errors).T @ errors / weights.sum()
    return moment + (1e-5 * moment.diagonal() + MIN_STD**2).diag()


def fit_constant(errors: Tensor) -> Constant:
    """Fit a zero-mean Student-t to (n, dim) errors by expectation maximisation."""
    errors = errors[:: -(-len(errors) // MAX_ROWS)].double()
    fits = []
    for dof in DOFS:
        weights = None
        for _ in range(12):
            factor = torch.linalg.cholesky(second_moment(errors, weights))
            white = torch.linalg.solve_triangular(factor, errors.T, upper=False)
            weights = 1 / (dof + white.square().sum(0)[:, None])
        loss = student_t_loss(errors, factor, errors.new_tensor([1 / dof])).mean()
        fits.append(Constant(float(loss), factor.float(), dof))
    return min(fits, key=lambda fit: fit.loss)


def steady_bias(errors: Tensor) -> Tensor:
    """Return the median error on the axes where it stands clear of the noise, else zero."""
    median = errors.median(0).values
    return median * (median.abs() > 3 * (errors - median).abs().median(0).values)

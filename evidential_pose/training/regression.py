"""Fit a network that predicts the target itself: the mean first, and the scale after it."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from evidential_pose.nn.means import Regression
from evidential_pose.nn.network import EvidentialNetwork
from evidential_pose.training.constant import fit_constant
from evidential_pose.training.members import (
    Problem,
    fit_evidence,
    out_of_fold,
    shared,
    training_rows,
)
from evidential_pose.training.optimise import CHECKS, Schedule, optimise

MEAN_STEPS, SCALE_STEPS = 2000, 400
RIDGES = tuple(10.0**power for power in (9, 3, 2, 1, 0, -1, -2, -3, -4))


def _mean(network: EvidentialNetwork) -> Regression:
    assert isinstance(network.mean, Regression)
    return network.mean


def _mean_loss(network: EvidentialNetwork, x: Tensor, target: Tensor) -> Tensor:
    output = _mean(network).layer(network.backbone(x))
    return nn.functional.huber_loss(output, target, reduction="none", delta=0.5).mean(-1)


def fit_regression(
    network: EvidentialNetwork, problem: Problem, effort: float, advance: Callable[[float], object]
) -> list[EvidentialNetwork]:
    """Return the trained members."""
    standard = _mean(network).standardise(problem.target)
    network.evidence.watch(network.used)
    members = [copy.deepcopy(network) for _ in range(problem.members)]
    schedule = Schedule(
        round(MEAN_STEPS * effort), batch=128, weight_decay=0.01, patience=CHECKS // 3
    )
    data = shared(len(members), problem.x, standard)
    optimise(members, _mean_loss, data, problem.folds, schedule, lambda done: advance(0.8 * done))
    fit_evidence(members, problem)
    _fit_last_layer(members, problem, standard)
    _fit_scale(members, problem, effort, lambda done: advance(0.2 * done))
    return members


@torch.no_grad()
def _fit_last_layer(members: Sequence[EvidentialNetwork], problem: Problem, target: Tensor) -> None:
    """Add the conjugate posterior mean of what the backbone left, at the ridge that validates."""
    solutions, losses = [], target.new_zeros(len(RIDGES))
    for member, rows in training_rows(members, problem.folds):
        hidden = member.backbone(problem.x)
        basis = member.evidence.basis(problem.x, hidden).double()
        residual = (target - _mean(member).layer(hidden)).double()
        size = residual[rows].square().sum(-1, keepdim=True)
        weighted = basis[rows] / (1 + size / (25 * size.median() + 1e-30))
        values, vectors = torch.linalg.eigh(weighted.T @ basis[rows])
        projected = vectors.T @ (weighted.T @ residual[rows])
        solutions.append([vectors @ (projected / (values[:, None] + ridge)) for ridge in RIDGES])
        for index, solution in enumerate(solutions[-1]):
            losses[index] += (residual[~rows] - basis[~rows] @ solution).abs().sum()
    for member, options in zip(members, solutions, strict=True):
        _mean(member).conjugate.copy_(options[int(losses.argmin())])


def _fit_scale(
    members: Sequence[EvidentialNetwork],
    problem: Problem,
    effort: float,
    advance: Callable[[float], object],
) -> None:
    """Fit the scale to out-of-fold errors; those on training rows are too small."""
    point = out_of_fold(members, problem).point
    errors = members[0].mean.manifold.minus(problem.target, point).float()
    for member, rows in training_rows(members, problem.folds):
        member.scale.start_from(*fit_constant(errors[rows])[1:])
    with torch.no_grad():
        inputs = torch.stack([torch.cat([problem.x, m.backbone(problem.x)], -1) for m in members])
    data = [inputs, *shared(len(members), errors)]
    scales = [member.scale for member in members]
    schedule = Schedule(round(SCALE_STEPS * effort))
    optimise(scales, type(scales[0]).loss, data, problem.folds, schedule, advance)

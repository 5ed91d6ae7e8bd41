"""Fit networks that predict the target itself: the mean first, and the scale after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evidential_pose.learning.constant import fit_constant
from evidential_pose.learning.crossfit.members import (
    Problem,
    fit_evidence,
    hidden_layer,
    out_of_fold,
    ridge_path,
    stacked,
    team_of,
    training_rows,
)
from evidential_pose.learning.crossfit.optimise import Advance, Schedule, optimise, part_of
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import Scale

REGRESSION_SHAPE = (128, 3, 0.02)
"""Width, depth and dropout."""
MEAN_STEPS, SCALE_STEPS = 2000, 600
RIDGES = tuple(10.0**power for power in (9, 3, 2, 1, 0, -1, -2, -3, -4))


def _mean(network: EvidentialNetwork) -> Regression:
    assert isinstance(network.mean, Regression)
    return network.mean


def _mean_loss(network: EvidentialNetwork, x: Tensor, target: Tensor, **context: Tensor) -> Tensor:
    output = _mean(network).layer(network.backbone(x, context.get("image")))
    return nn.functional.huber_loss(output, target, reduction="none", delta=0.5).mean(-1)


def fit_regression(
    networks: Sequence[EvidentialNetwork],
    problems: Sequence[Problem],
    effort: float,
    advance: Advance,
) -> list[list[EvidentialNetwork]]:
    """Return the trained members of each network, for problems of one shape."""
    teams, standardised = [], []
    for network, problem in zip(networks, problems, strict=True):
        standardised.append(problem._replace(target=_mean(network).standardise(problem.target)))
        network.evidence.watch(network.used)
        teams.append(team_of(network, problem))
    steps, batch = MEAN_STEPS, 128
    if networks[0].backbone.stem:  # Steps on images are dear, and a few images need few.
        steps, batch = min(MEAN_STEPS, 3 * len(problems[0].x)), 32
    schedule = Schedule(round(steps * effort), batch, weight_decay=0.01, patience=6)
    optimise(teams, _mean_loss, *stacked(standardised), schedule, part_of(advance, 0.8))
    for members, problem in zip(teams, standardised, strict=True):
        fit_evidence(members, problem)
        _fit_last_layer(members, problem)
    _fit_scales(teams, problems, effort, part_of(advance, 0.2))
    return teams


@torch.no_grad()
def _fit_last_layer(members: Sequence[EvidentialNetwork], problem: Problem) -> None:
    """Add the conjugate posterior mean of what the backbone left, at the ridge that validates."""
    solutions, losses = [], problem.x.new_zeros(len(RIDGES))
    for member, rows in training_rows(members, problem.folds):
        hidden = hidden_layer(member, problem)
        basis = member.evidence.basis(problem.x, hidden).double()
        residual = (problem.target - _mean(member).layer(hidden)).double()
        size = residual[rows].square().sum(-1, keepdim=True)
        weighted = basis[rows] / (1 + size / (25 * size.median() + 1e-30))
        solutions.append(ridge_path(weighted, basis[rows], residual[rows], size.new_tensor(RIDGES)))
        losses += (residual[~rows] - basis[~rows] @ solutions[-1]).abs().sum((1, 2))
    for member, options in zip(members, solutions, strict=True):
        _mean(member).conjugate.copy_(options[losses.argmin()])


def _fit_scales(
    teams: Sequence[Sequence[EvidentialNetwork]],
    problems: Sequence[Problem],
    effort: float,
    advance: Advance,
) -> None:
    """Fit the scale to out-of-fold errors; those on training rows are too small."""
    inputs, errors = [], []
    for members, problem in zip(teams, problems, strict=True):
        point = out_of_fold(members, problem).point
        errors.append(members[0].mean.manifold.minus(problem.target, point).float())
        for member, rows in training_rows(members, problem.folds):
            member.scale.start_from(*fit_constant(errors[-1][rows])[1:])
        inputs.append(
            torch.stack([torch.cat([problem.x, hidden_layer(m, problem)], -1) for m in members])
        )
    scales = [[member.scale for member in members] for members in teams]
    data = {"x": torch.stack(inputs), "error": torch.stack(errors)[:, None]}
    folds = torch.stack([problem.folds for problem in problems])
    schedule = Schedule(round(SCALE_STEPS * effort), 256, 6e-3, patience=6)
    optimise(scales, Scale.loss, data, folds, schedule, advance)

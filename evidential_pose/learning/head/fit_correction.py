"""Fit networks that correct a pose. Held-out recordings choose their inputs."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from evidential_pose.learning.constant import MIN_STD, fit_constant, second_moment, steady_bias
from evidential_pose.learning.crossfit.members import (
    Problem,
    fit_evidence,
    out_of_fold,
    ridge_path,
    stacked,
    team_of,
    training_rows,
)
from evidential_pose.learning.crossfit.optimise import Advance, Schedule, optimise
from evidential_pose.learning.head.correction import Correction
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import MAX_DOF, START_DOF

CORRECTION_SHAPE = (64, 2, 0.1)
"""Width, depth and dropout."""
STEPS, BATCH = 500, 96
"""Larger batches cost more, and validate no better: these networks soon overfit."""
BLUR, SLOW_LAG = 0.4, 30
"""Inputs that change slowly would tell the recordings apart. So in training each gets noise: this
many standard deviations, times its correlation with itself so many frames later."""
START_SHARPNESS = 8.0
"""A candidate's gate starts at its typical error to minus this power."""
QUICKEST, AJAR = [0, -1], -4.0
"""The input and the carried mean start at this logit at least. Only they can follow a fast object,
and a gate that starts shut gets no gradient."""
START_ROWS = 8192
MIN_GAIN = 0.03
"""The share by which a correction must shrink the typical error, or be dropped."""
CHOICE_GAIN = 0.1
"""Nats per frame by which other inputs must beat the first choice. Less may be luck."""
RIDGES = (1e9, 10.0, 1.0, 0.1, 0.01)


def _correction(network: EvidentialNetwork) -> Correction:
    assert isinstance(network.mean, Correction)
    return network.mean


def _input_errors(problem: Problem) -> Tensor:
    return problem.target - problem.context["candidates"][..., 0]


def linear_bias(features: Tensor, errors: Tensor, folds: Tensor) -> Tensor:
    """Return each member's robust ridge regression of the errors, at the ridge that validates.

    Early stopping suits the network, but would end long before these weights are learned.
    """
    scale = errors.abs().median(0).values + MIN_STD
    weights = 1 / (1 + (errors / scale).square().mean(1, keepdim=True) / 9)
    ridges = features.new_tensor(RIDGES)
    solutions, losses = [], features.new_zeros(len(RIDGES))
    for fold in range(int(folds.max()) + 2):
        rows = folds != fold
        weighted = (features * weights)[rows] / weights[rows].sum()
        solutions.append(ridge_path(weighted, features[rows], errors[rows], ridges))
        left = (errors[~rows] - features[~rows] @ solutions[-1]) / scale
        losses += left.square().mean(2).log1p().sum(1)
    return torch.stack(solutions)[:, losses.argmin()]


@torch.no_grad()
def _started(network: EvidentialNetwork, recorded: Problem) -> list[EvidentialNetwork]:
    """Return members that begin at the best candidates, bias and constant noise of their rows."""
    x = recorded.x - recorded.x.mean(0)
    slowness = (x[SLOW_LAG:] * x[:-SLOW_LAG]).mean(0) / (x.square().mean(0) + 1e-6)
    network.blur.copy_(BLUR * slowness.clamp(0, 1))
    recorded = recorded.select(slice(None, None, 1 + len(recorded.x) // START_ROWS))
    mean, count = _correction(network), len(recorded.x)
    options = mean.offer(recorded.x.new_zeros(count, network.backbone.width), recorded.context)[0]
    errors = recorded.target[..., None] - options
    given = _input_errors(recorded)
    centred = errors - steady_bias(given)[:, None]
    sizes = ((mean.heads.T @ centred.square()).sqrt() + MIN_STD).log()
    best = (mean.heads @ sizes.mean(0)).argmin(1)
    errors = errors[:, torch.arange(6), best]
    ones = errors.new_ones(count, 1)
    features = torch.cat([ones, recorded.context.get("features", ones[:, :0])], 1)
    slopes = linear_bias(features, errors - steady_bias(given), recorded.folds)
    members = team_of(network, recorded)
    for (member, rows), slope in zip(training_rows(members, recorded.folds), slopes, strict=True):
        mean, steady, typical = _correction(member), steady_bias(given[rows]), sizes[rows].mean(0)
        _, factor, dof = fit_constant(errors[rows] - steady - features[rows] @ slope)
        member.scale.start_from(factor, dof, START_DOF)
        mean.first_gates.copy_(START_SHARPNESS * (typical.amin(1, keepdim=True) - typical))
        mean.first_gates[:, QUICKEST] = mean.first_gates[:, QUICKEST].clamp(min=AJAR)
        mean.steady.copy_(steady)
        mean.bias_unit.copy_(factor.norm(dim=-1))
        mean.linear.copy_(slope / mean.bias_unit)
    return members


def fit_correction(
    network: EvidentialNetwork,
    problem: Problem,
    recorded: int,
    masks: Mapping[str, Tensor],
    effort: float,
    advance: Advance,
) -> tuple[list[EvidentialNetwork], str]:
    """Train on each choice of inputs, and return the members with the lowest out-of-fold loss.

    The first `recorded` rows are as they were recorded; the others are altered copies.
    """
    start = _started(network, problem.select(slice(recorded)))
    teams = {name: copy.deepcopy(start) for name, mask in masks.items() if mask.any()}
    for name, members in teams.items():
        for member in members:
            member.used.copy_(masks[name])
    schedule = Schedule(round(STEPS * effort), 64 if network.backbone.stem else BATCH)
    losses = optimise(
        list(teams.values()), EvidentialNetwork.loss, *stacked([problem]), schedule, advance
    )
    losses[0] -= CHOICE_GAIN
    name = list(teams)[losses.index(min(losses))]
    fit_evidence(teams[name], problem)
    if _correction_helps(teams[name], problem.select(slice(recorded))):
        return teams[name], f"a network on {name}"
    for member in teams[name]:
        _correction(member).pass_through()
    return teams[name], f"a network on {name} that leaves the pose as it is"


def _correction_helps(members: Sequence[EvidentialNetwork], problem: Problem) -> bool:
    """Say whether the out-of-fold errors are clearly smaller than the input's."""
    after = problem.target - out_of_fold(members, problem).point.float()
    sizes = torch.stack([after, _input_errors(problem)]).reshape(2, -1, 2, 3).norm(dim=-1)
    corrected, given = (sizes + MIN_STD).log().mean((1, 2))
    return bool(corrected < given - MIN_GAIN)


def fit_constant_model(network: EvidentialNetwork, problem: Problem) -> list[EvidentialNetwork]:
    """Return untrained members that pass the pose through with a constant covariance."""
    errors, members = _input_errors(problem), team_of(network, problem)
    for member, rows in training_rows(members, problem.folds):
        member.scale.start_from(torch.linalg.cholesky(second_moment(errors[rows])), MAX_DOF)
        member.used.copy_(member.evidence.watched[:, 0])  # Nothing else can make an input novel.
        _correction(member).pass_through()
    fit_evidence(members, problem)
    return members

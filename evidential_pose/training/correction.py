"""Fit a network that corrects an estimator's pose. Validation chooses its axes and inputs."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from evidential_pose.arrays import Ints
from evidential_pose.manifolds import SE3
from evidential_pose.manifolds.base import unit
from evidential_pose.nn.correction import Correction
from evidential_pose.nn.error_frame import AXES
from evidential_pose.nn.history_encoder import Context
from evidential_pose.nn.network import EvidentialNetwork
from evidential_pose.nn.scale import MAX_DOF
from evidential_pose.step import PoseStep
from evidential_pose.training.constant import MIN_STD, fit_constant, second_moment
from evidential_pose.training.members import (
    Problem,
    fit_evidence,
    out_of_fold,
    stacked,
    team_of,
    training_rows,
)
from evidential_pose.training.optimise import Advance, Schedule, optimise, part_of

CORRECTION_SHAPE = (64, 2, 0.1)
"""Width, depth and dropout."""
STEPS = 500
MIN_DOF = 5.0
"""Heavier tails fit the core of the errors at the cost of their 95% region."""
MIN_GAIN = 0.03
"""The share by which a correction must shrink the typical error, or be dropped."""
FLOOR_WEIGHTS = (0.5, 2.0)
"""Multiples of the variance of the runs' offsets. Where these are heavy-tailed, it takes more."""
SHRINKAGE = 0.25
RIDGES = (1e9, 10.0, 1.0, 0.1, 0.01)
AXES_PENALTY = 0.02
"""Nats per frame that ray or body axes must gain over the parent's."""
USEFUL_SHARE = 0.15
"""The filter is used if the pose before beats the input pose in this share of the frames."""

FEATURES = ("features", "magnitudes", "image")
HISTORY = ("timing", "history", "range", *FEATURES)
INPUT_CHOICES = {
    "features": FEATURES,
    "history": HISTORY,
    "history and viewpoint": (*HISTORY, "aspect"),
}


class Fitted(NamedTuple):
    """Trained members, and how they were chosen."""

    members: Sequence[nn.Module]
    choice: str


def _steady(errors: Tensor) -> Tensor:
    """Return the median error on the axes where it stands clear of the noise, else zero."""
    median = errors.median(0).values
    return median * (median.abs() > 3 * (errors - median).abs().median(0).values)


def choose_axes(step: PoseStep, poses: Tensor, previous: Tensor, reference: Tensor) -> str:
    """Set the error frame in which a constant fits best, and the history's units."""
    se3 = SE3().to(poses.device)
    errors, poses32 = se3.minus(reference, poses), poses.float()
    forward = unit(unit(poses32[:, :3]).mean(0))
    losses = {}
    for pair in itertools.product(AXES, AXES):
        step.frame.choose(*pair, forward)
        local = (errors[..., None] * step.frame(*poses32.split([3, 4], -1))).sum(-2)
        losses[pair] = fit_constant(local - _steady(local)).loss + AXES_PENALTY * (
            2 - pair.count("parent")
        )
    translation, rotation = min(losses, key=losses.__getitem__)
    step.frame.choose(translation, rotation, forward)
    jumps = se3.minus(poses, previous).reshape(-1, 2, 3).norm(dim=-1)
    step.history.units.copy_((jumps.median(0).values / 4).clamp(min=10 * MIN_STD))
    return f"{translation} axes for translation, {rotation} axes for rotation"


def _network(step: PoseStep) -> EvidentialNetwork:
    assert isinstance(step.network, EvidentialNetwork)
    return step.network


def _correction(network: EvidentialNetwork) -> Correction:
    assert isinstance(network.mean, Correction)
    return network.mean


def _input_errors(problem: Problem) -> Tensor:
    """Return the (n, 6) errors of the input poses along the parent's axes."""
    identity = problem.target.new_tensor([0, 0, 0, 0, 0, 0, 1])
    return SE3().to(identity.device).minus(problem.target, identity.expand_as(problem.target))


def _mask(step: PoseStep, groups: Sequence[str]) -> Tensor:
    return _network(step).used.new_tensor([name in groups for name in step.input_groups])


def _linear_bias(features: Tensor, errors: Tensor, folds: Tensor) -> Tensor:
    """Return each member's robust ridge regression of the errors, at the ridge that validates.

    Early stopping suits the network, but would end long before these weights are learned.
    """
    scale = errors.abs().median(0).values + MIN_STD
    weights = 1 / (1 + (errors / scale).square().mean(1, keepdim=True) / 9)
    ridges = features.new_tensor(RIDGES)[:, None, None]
    solutions, losses = [], features.new_zeros(len(RIDGES))
    for fold in range(int(folds.max()) + 2):
        rows = folds != fold
        weighted = (features * weights)[rows].T / weights[rows].sum()
        values, vectors = torch.linalg.eigh(weighted @ features[rows])
        solutions.append(
            vectors @ (vectors.T @ weighted @ errors[rows] / (values[:, None] + ridges))
        )
        left = (errors[~rows] - features[~rows] @ solutions[-1]) / scale
        losses += left.square().mean(2).log1p().sum(1)
    return torch.stack(solutions)[:, losses.argmin()]


def fit_correction(step: PoseStep, problem: Problem, effort: float, advance: Advance) -> Fitted:
    """Train on each choice of inputs, and return the one with the lowest out-of-fold loss."""
    # A change of rate is no reason to call a person, and magnitudes repeat the features.
    _network(step).evidence.watch(1 - _mask(step, ["timing", "magnitudes"]))
    context = Context(*problem.context[: len(Context._fields)])
    frame, past = context.frame, context.past
    errors = (_input_errors(problem)[..., None] * frame).sum(-2)
    _correction(_network(step)).frame.load_state_dict(step.frame.state_dict())
    start = team_of(_network(step), problem)
    features = nn.functional.pad(problem.context[len(Context._fields)], (1, 0), value=1.0)
    slopes = _linear_bias(features, errors - _steady(errors), problem.folds)
    for (member, rows), slope in zip(training_rows(start, problem.folds), slopes, strict=True):
        steady = _steady(errors[rows])
        _, factor, dof = fit_constant(errors[rows] - steady - features[rows] @ slope)
        member.scale.start_from(factor, dof, MIN_DOF)
        std = factor.norm(dim=-1)
        # The pose before, as it was and carried forward, against the input.
        before = past[rows, :, 1] - (left := errors[rows] - steady)
        rivals = torch.stack([before, before + context.velocity[rows, :, 0]])
        nearer = ((rivals / std).norm(dim=2) < (left / std).norm(dim=1)).float().mean(1).max()
        _correction(member).allow(bool(nearer > USEFUL_SHARE), steady, std)
        _correction(member).linear.data.copy_(slope / std)

    masks = {name: _mask(step, groups) for name, groups in INPUT_CHOICES.items()}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    data, folds = stacked([problem])
    schedule = Schedule(round(STEPS * effort), 64 if step.architecture.image else 256)
    fits = []
    for name, mask in masks.items():
        members = copy.deepcopy(start)
        for member in members:
            member.used.copy_(mask)
        share = part_of(advance, 1 / len(masks))
        fits.append(
            (
                optimise([members], EvidentialNetwork.loss, data, folds, schedule, share),
                name,
                members,
            )
        )
    _, name, members = min(fits, key=lambda fit: fit[0])
    fit_evidence(members, problem)
    if _correction_helps(members, problem):
        return Fitted(members, f"a network on {name}")
    for member in members:
        _correction(member).allow(False, *errors.new_zeros(2, 6))
    return Fitted(members, f"a network on {name} that leaves the pose as it is")


def _correction_helps(members: Sequence[EvidentialNetwork], problem: Problem) -> bool:
    """Say whether the out-of-fold errors are clearly smaller than the input's."""
    after = SE3().to(problem.x.device).minus(problem.target, out_of_fold(members, problem).point)
    sizes = torch.stack([after, _input_errors(problem)]).reshape(2, -1, 2, 3).norm(dim=-1)
    corrected, given = (sizes + MIN_STD).log().mean((1, 2))
    return bool(corrected < given - MIN_GAIN)


@torch.no_grad()
def with_run_offsets(fitted: Fitted, problem: Problem, groups: Ints) -> list[Fitted]:
    """Return copies whose noise includes the offsets that whole held-out recordings had.

    The network sees too few recordings to learn them: it takes each one's offset for granted.
    """
    terms = out_of_fold(fitted.members, problem)
    errors = SE3().to(problem.x.device).minus(problem.target, terms.point)
    errors = (errors[:, None] @ Context(*problem.context[: len(Context._fields)]).frame)[:, 0]
    sizes = terms.noise.logdet()
    calm = (sizes <= sizes.median()).cpu().numpy()
    rows = [np.flatnonzero(calm & (groups == group)) for group in np.unique(groups[calm])]
    squares = torch.stack([len(some) * errors[some].median(0).values.square() for some in rows])
    # So few runs do not show that an axis is spared, so each half is shrunk towards a sphere.
    variance = (squares.sum(0) / int(calm.sum())).reshape(2, 3)
    variance = variance.lerp(variance.mean(1, keepdim=True), SHRINKAGE).flatten()
    options = [fitted._replace(members=copy.deepcopy(fitted.members)) for _ in FLOOR_WEIGHTS]
    for weight, option in zip(FLOOR_WEIGHTS, options, strict=True):
        for member in option.members:
            member.get_buffer("scale.floor").copy_((weight * variance).sqrt())
    return options


def fit_constant_model(step: PoseStep, problem: Problem) -> Fitted:
    """Return untrained members that pass the pose through with a constant covariance."""
    errors = _input_errors(problem)
    members = team_of(_network(step), problem)
    for member, rows in training_rows(members, problem.folds):
        member.scale.start_from(torch.linalg.cholesky(second_moment(errors[rows])), MAX_DOF)
        mean = _correction(member)
        mean.allow(False, *errors.new_zeros(2, 6))
        mean.frame.choose("parent", "parent", errors.new_zeros(3))
    fit_evidence(members, problem)
    return Fitted(members, "a constant covariance")

"""Fit a network that corrects an estimator's pose. Validation chooses its axes and inputs."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.manifolds import SE3
from evidential_pose.manifolds.base import unit
from evidential_pose.nn.error_frame import AXES
from evidential_pose.nn.history_encoder import CANDIDATES
from evidential_pose.nn.means import Correction
from evidential_pose.nn.network import EvidentialNetwork
from evidential_pose.nn.scale import MAX_DOF
from evidential_pose.nn.step import PoseStep
from evidential_pose.training.constant import MIN_STD, fit_constant, second_moment
from evidential_pose.training.members import Problem, fit_evidence, stacked, team_of, training_rows
from evidential_pose.training.optimise import Advance, Schedule, optimise, part_of

CORRECTION_SHAPE = (64, 2, 0.1)
"""Width, depth and dropout."""
STEPS = 600
AXES_PENALTY = 0.02
"""Nats per frame that ray or body axes must gain over the parent's."""
USEFUL_SHARE = 0.15
"""A filter is offered to the gates if it beats the input pose in this share of the frames."""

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
    return median * (median.abs() > (errors - median).abs().median(0).values)


def choose_axes(step: PoseStep, poses: Tensor, previous: Tensor, reference: Tensor) -> str:
    """Set the error frame in which a constant fits best, and the history's units."""
    se3 = SE3().to(poses.device)
    errors, poses32 = se3.minus(reference, poses), poses.float()
    forward = unit(unit(poses32[:, :3]).mean(0))
    losses = {}
    for pair in itertools.product(AXES, AXES):
        step.frame.choose(*pair, forward)
        local = (errors[..., None] * step.frame(poses32)).sum(-2)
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


def fit_correction(step: PoseStep, problem: Problem, effort: float, advance: Advance) -> Fitted:
    """Train on each choice of inputs, and return the one with the lowest out-of-fold loss."""
    # A change of rate is no reason to call a person, and magnitudes repeat the features.
    _network(step).evidence.watch(1 - _mask(step, ["timing", "magnitudes"]))
    _, frame, offsets, *_ = problem.context
    errors = (_input_errors(problem)[..., None] * frame).sum(-2)
    start = team_of(_network(step), problem)
    for member, rows in training_rows(start, problem.folds):
        steady = _steady(errors[rows])
        _, factor, dof = fit_constant(errors[rows] - steady)
        member.scale.start_from(factor, dof)
        std = factor.norm(dim=-1)
        distances = ((offsets[rows] - (errors[rows] - steady)[..., None]) / std[:, None]).norm(
            dim=1
        )
        useful = (distances < distances[:, :1]).float().mean(0) > USEFUL_SHARE
        _correction(member).allow(useful, steady, std)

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
    return Fitted(members, f"a network on {name}")


def fit_constant_model(step: PoseStep, problem: Problem) -> Fitted:
    """Return untrained members that pass the pose through with a constant covariance."""
    errors = _input_errors(problem)
    members = team_of(_network(step), problem)
    for member, rows in training_rows(members, problem.folds):
        member.scale.start_from(torch.linalg.cholesky(second_moment(errors[rows])), MAX_DOF)
        mean = _correction(member)
        mean.allow(errors.new_zeros(CANDIDATES, dtype=torch.bool), *errors.new_zeros(2, 6))
        mean.frame.choose("parent", "parent", errors.new_zeros(3))
    fit_evidence(members, problem)
    return Fitted(members, "a constant covariance")

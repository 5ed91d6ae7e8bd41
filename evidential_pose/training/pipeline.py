"""Train a pose model from recordings."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from evidential_pose import layout
from evidential_pose.arrays import Ints
from evidential_pose.inputs.description import InputDescription
from evidential_pose.inputs.history import WINDOW, shorten
from evidential_pose.manifolds import SE3
from evidential_pose.manifolds.base import unit
from evidential_pose.model_file import Architecture, Holdout, Manifest, Model, Predictive, Summary
from evidential_pose.nn.network import EvidentialNetwork, Terms
from evidential_pose.settings import TrainingSettings
from evidential_pose.step import PoseStep
from evidential_pose.thesis.network import ThesisNetwork
from evidential_pose.training.calibrate import calibrate, ellipsoids, fit_student_t, novelty_limit
from evidential_pose.training.constant import second_moment
from evidential_pose.training.correction import (
    CORRECTION_SHAPE,
    Fitted,
    choose_axes,
    fit_constant_model,
    fit_correction,
    with_run_offsets,
)
from evidential_pose.training.dataset import Dataset
from evidential_pose.training.export import export_graph
from evidential_pose.training.folds import assign_folds, split_into_blocks
from evidential_pose.training.members import CHUNK, Problem, out_of_fold
from evidential_pose.training.optimise import Advance
from evidential_pose.training.regression import REGRESSION_SHAPE, fit_regression
from evidential_pose.training.seeding import seeded
from evidential_pose.training.thesis import THESIS_SHAPE, fit_thesis

HOLDOUT_ROWS = 4096
RESTART_EVERY = 20


def train_model(
    dataset: Dataset, settings: TrainingSettings, device: str, advance: Advance
) -> Model:
    """Fit, calibrate and export."""
    groups = split_into_blocks(dataset.recordings)
    rows, reference = (torch.as_tensor(v, device=device) for v in (dataset.rows, dataset.reference))
    with seeded(settings.seed, device):
        step = PoseStep(_architecture(dataset.description, settings)).to(device)
        step.history.period.fill_(dataset.description.period)
        problem, options = _fit(step, rows, reference, groups, settings.effort, advance)
    choice, terms, errors, predictive = _choose(step, problem, options, groups)
    constant = second_moment(SE3().to(device).minus(reference, _baseline(step, rows, reference)))
    limit = novelty_limit(terms.novelty)
    step.fallback.fit(limit, constant)

    results = step.finish(rows, terms, *problem.context)
    axes_of_body = step.so3.embed(results[:, 3:7]).reshape(-1, 3, 3)
    kept = np.linspace(0, len(rows) - 1, min(len(rows), HOLDOUT_ROWS)).astype(np.int64)
    holdout = Holdout(
        results[:, layout.POSE].cpu().numpy()[kept],
        (errors.double().reshape(-1, 2, 3) @ axes_of_body).reshape(-1, 6).cpu().numpy()[kept],
        results[:, layout.BODY_COVARIANCE].reshape(-1, 6, 6).cpu().numpy()[kept],
        groups[kept],
        len(rows) / len(kept),
    )
    summary = Summary(
        frames=len(rows),
        recordings=dataset.names,
        choice=choice,
        caveats=dataset.caveats,
        constant_covariance=tuple(constant.flatten().tolist()),
    )
    manifest = Manifest(
        inputs=dataset.description,
        lineup=settings.lineup,
        architecture=step.architecture,
        predictive=predictive,
        novelty_limit=limit,
        summary=summary,
    )
    weights = {name: value.numpy() for name, value in step.cpu().state_dict().items()}
    return Model(manifest, export_graph(step, rows[:4].cpu().clone()), weights, holdout)


def _architecture(inputs: InputDescription, settings: TrainingSettings) -> Architecture:
    takes_pose, thesis = "pose" in inputs.types, settings.method == "thesis"
    free_axis = inputs.symmetry().free_axis
    width, depth, dropout = (
        THESIS_SHAPE if thesis else CORRECTION_SHAPE if takes_pose else REGRESSION_SHAPE
    )
    return Architecture(
        takes_pose=takes_pose,
        features=len(inputs.feature_names),
        width=width,
        depth=depth,
        dropout=dropout,
        image=inputs.image.shape if inputs.image else None,
        free_axis=None if free_axis is None else tuple(free_axis),
        thesis=settings.thesis if thesis else None,
    )


def _baseline(step: PoseStep, rows: Tensor, reference: Tensor) -> Tensor:
    """Return the poses that a user has without a model: the estimator's, or else the mean."""
    if step.architecture.takes_pose:
        return torch.cat([rows[:, 2:5], unit(rows[:, 5:9])], -1)
    se3 = SE3().to(rows.device)
    return se3.project(se3.embed(reference).mean(0)).expand_as(reference)


def _fit(
    step: PoseStep, rows: Tensor, reference: Tensor, groups: Ints, effort: float, advance: Advance
) -> tuple[Problem, list[Fitted]]:
    """Return the rows as the network sees them, and the models to choose from."""
    folds = torch.as_tensor(assign_folds(groups), device=rows.device)
    if step.image:
        step.image.fit(rows[:: 1 + len(rows) // CHUNK, -math.prod(step.image.shape) :])
    if step.architecture.takes_pose:
        axes = choose_axes(step, _baseline(step, rows, reference), rows[:, 10:17], reference)
        problem = _encode(step, *_with_restarts(rows, reference, folds))
    else:
        problem = _encode(step, [rows], reference, folds)

    network = step.network
    if isinstance(network, ThesisNetwork):
        options = [
            Fitted(fit_thesis([network], [problem], effort, advance)[0], "the thesis's method")
        ]
    elif step.architecture.takes_pose:
        members, choice = fit_correction(step, problem, effort, advance)
        plain = Fitted(members, f"{choice}, {axes}")
        floored = with_run_offsets(plain, problem.select(slice(len(rows))), groups)
        options = [*floored, fit_constant_model(step, problem)]
    else:
        assert isinstance(network, EvidentialNetwork)
        team = fit_regression([network], [problem], effort, advance)[0]
        options = [Fitted(team, "a network that predicts the pose itself")]
    return problem.select(slice(len(rows))), options


def _choose(
    step: PoseStep, problem: Problem, options: Sequence[Fitted], groups: Ints
) -> tuple[str, Terms, Tensor, Predictive]:
    """Give the step the sharpest option, calibrated. Return its out-of-fold results."""
    se3, outcomes = SE3().to(problem.x.device), []
    for fitted in options:
        terms = out_of_fold(fitted.members, problem)
        errors = se3.minus(problem.target, terms.point)
        calibration = copy.deepcopy(step.calibration)
        if step.architecture.thesis:  # Its covariances go out as published; risk is still fitted.
            predictive, size = fit_student_t(ellipsoids(errors, calibration.total(terms))[0], 6)
        else:
            predictive, size = calibrate(calibration, terms, errors, groups)
        outcomes.append((size, fitted, calibration, terms, errors, predictive))
    _, fitted, step.calibration, terms, errors, predictive = min(outcomes, key=lambda o: o[0])
    step.network = fitted.members[-1]
    if step.architecture.takes_pose:
        _, _, frame, jitter, *_ = problem.context
        step.guard.fit(step.calibration.total(terms), frame, jitter)
    return fitted.choice, terms, errors, predictive


def _with_restarts(
    rows: Tensor, reference: Tensor, folds: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Add copies of some rows with a short history, which a recording itself has only once."""
    short = rows[::RESTART_EVERY].cpu().numpy().copy()
    for index, row in enumerate(short):
        shorten(row, min(int(row[0]), round(WINDOW ** (index % 16 / 16))))
    return (
        [rows, torch.as_tensor(short, device=rows.device)],
        torch.cat([reference, reference[::RESTART_EVERY]]),
        torch.cat([folds, folds[::RESTART_EVERY]]),
    )


def _encode(step: PoseStep, blocks: Sequence[Tensor], reference: Tensor, folds: Tensor) -> Problem:
    """Fit the input scaling and return the rows as the network sees them."""
    parts = [step.describe(chunk) for block in blocks for chunk in block.split(CHUNK)]
    described, *context = (torch.cat(values) for values in zip(*parts, strict=True))
    step.scaling.fit(described)
    target = step.target(torch.cat([block[:, :9] for block in blocks]), reference)
    x, *context = step.encode(described, *context)
    return Problem(x, target, folds, tuple(context))

"""Train a pose model from recordings."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from evidential_pose.engines import layout
from evidential_pose.inputs.history import WINDOW, shorten
from evidential_pose.manifolds import SE3
from evidential_pose.manifolds.base import unit
from evidential_pose.model_file import Architecture, Holdout, Manifest, Model, Summary
from evidential_pose.nn.step import PoseStep
from evidential_pose.settings import TrainingSettings
from evidential_pose.training.calibrate import calibrate, novelty_limit
from evidential_pose.training.constant import second_moment
from evidential_pose.training.correction import (
    Fitted,
    choose_axes,
    fit_constant_model,
    fit_correction,
)
from evidential_pose.training.dataset import Dataset
from evidential_pose.training.export import export_graph
from evidential_pose.training.folds import assign_folds, split_into_blocks
from evidential_pose.training.members import Problem, out_of_fold
from evidential_pose.training.regression import fit_regression

HOLDOUT_ROWS = 4096
RESTART_EVERY = 20
CHUNK = 4096


def train_model(
    dataset: Dataset, settings: TrainingSettings, device: str, advance: Callable[[float], object]
) -> Model:
    """Fit, calibrate and export. `advance` is told of each share of the fitting that is done."""
    with torch.random.fork_rng(devices=[0] if device == "cuda" else []):
        torch.manual_seed(settings.seed)
        return _train(dataset, settings, device, advance)


def _train(
    dataset: Dataset, settings: TrainingSettings, device: str, advance: Callable[[float], object]
) -> Model:
    inputs = dataset.description
    takes_pose = "pose" in inputs.types
    width, depth, dropout = (64, 2, 0.1) if takes_pose else (128, 3, 0.02)
    architecture = Architecture(
        takes_pose=takes_pose,
        features=len(inputs.feature_names),
        width=width,
        depth=depth,
        dropout=dropout,
    )
    step, se3 = PoseStep(architecture).to(device), SE3().to(device)
    groups = split_into_blocks(dataset.recordings)
    rows, reference, folds = (
        torch.as_tensor(values, device=device)
        for values in (dataset.rows, dataset.reference, assign_folds(groups))
    )

    if takes_pose:
        baseline = torch.cat([rows[:, 2:5], unit(rows[:, 5:9])], -1)
        axes = choose_axes(step, baseline, reference)
        step.history.period.fill_(inputs.period)
        extended = _encode(step, *_with_restarts(rows, reference, folds))
        problem = extended.select(torch.arange(len(rows), device=device))
        members, choice = fit_correction(step, extended, settings.effort, advance)
        options = [Fitted(members, f"{choice}, {axes}"), fit_constant_model(step, extended)]
    else:
        baseline = se3.project(se3.embed(reference).mean(0)).expand_as(reference)
        problem = _encode(step, [rows], reference, folds)
        members = fit_regression(step.network, problem, settings.effort, advance)
        options = [Fitted(members, "a network on features")]

    outcomes = []
    for fitted in options:
        terms = out_of_fold(fitted.members, problem)
        errors = se3.minus(problem.target, terms.point)
        outcomes.append((calibrate(step.calibration, terms, errors)[1], fitted, terms, errors))
    _, fitted, terms, errors = min(outcomes, key=lambda outcome: outcome[0])
    predictive, _ = calibrate(step.calibration, terms, errors)
    step.network = fitted.members[-1]
    if takes_pose:
        _, frame, _, jitter, _ = problem.context
        step.guard.fit(step.calibration(terms).sum(1), frame, jitter)

    results = step.finish(rows, terms, *problem.context)
    axes_of_body = step.so3.embed(results[:, 3:7]).reshape(-1, 3, 3)
    kept = np.linspace(0, len(rows) - 1, min(len(rows), HOLDOUT_ROWS)).astype(np.int64)
    holdout = Holdout(
        (errors.double().reshape(-1, 2, 3) @ axes_of_body).reshape(-1, 6).cpu().numpy()[kept],
        results[:, layout.BODY_COVARIANCE].reshape(-1, 6, 6).cpu().numpy()[kept],
        groups[kept],
    )
    summary = Summary(
        frames=len(rows),
        recordings=dataset.names,
        choice=fitted.choice,
        constant_covariance=tuple(second_moment(se3.minus(reference, baseline)).flatten().tolist()),
    )
    manifest = Manifest(
        inputs=inputs,
        architecture=architecture,
        predictive=predictive,
        novelty_limit=novelty_limit(terms.novelty),
        summary=summary,
    )
    step.cpu()
    weights = {name: value.numpy() for name, value in step.state_dict().items()}
    return Model(manifest, export_graph(step, rows[:4].cpu().clone()), weights, holdout)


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

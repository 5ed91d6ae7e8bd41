"""What every task is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from evidential_pose.arrays import Floats, Ints
from evidential_pose.core.features import Tracker, tracked
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.crossfit.folds import assign_folds
from evidential_pose.learning.crossfit.members import CHUNK, Problem
from evidential_pose.learning.crossfit.optimise import Advance
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.manifolds import SE3, SO3
from evidential_pose.learning.thesis.fit import THESIS_SHAPE, fit_thesis
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.model.odometry import MotionLimits
from evidential_pose.model.tracking import Tracking
from evidential_pose.records import Records, joined
from evidential_pose.settings import TrainingSettings


class Examples(NamedTuple):
    """Frames that have a truth, as the node would show them to the network."""

    inputs: dict[str, Tensor]
    contexts: Records[Any]
    truth: Floats
    groups: Ints

    def first(self, count: int) -> "Examples":
        """Return so many."""
        inputs = {name: values[:count] for name, values in self.inputs.items()}
        return Examples(inputs, self.contexts[:count], self.truth[:count], self.groups[:count])


def pose_as_step(point: Tensor) -> Tensor:
    """Return (n, 7) poses as the (n, 6) steps that lead to them from the identity."""
    quaternion = point[:, 3:].float()  # ONNX Runtime has no arctangent for float64.
    rotation = SO3.log(torch.where(quaternion[:, 3:] > 0, quaternion, -quaternion))
    return torch.cat([point[:, :3], rotation.double()], -1)


class Fitted(NamedTuple):
    """One model to choose from, before calibration."""

    choice: str
    encoder: Encoder
    members: Sequence[nn.Module]
    examples: Examples
    """The recorded frames, without any altered copies."""
    problem: Problem
    """The same, encoded."""
    to_step: Callable[[Tensor], Tensor] = pose_as_step
    tracking: Tracking | None = None
    odometry: MotionLimits | None = None
    floors: tuple[float, ...] = (0.0,)
    """Multiples of the variance of whole runs' offsets, among which calibration may choose."""
    calibrated: bool = True
    """Whether the covariances may be scaled at all."""


class Training(ABC):
    """Fits the networks for one task."""

    def __init__(self, dataset: Dataset, settings: TrainingSettings, device: str) -> None:
        self.runs, self.inputs = dataset.runs, dataset.description
        self.settings, self.device = settings, device
        groups = np.concatenate([run.groups[run.known] for run in self.runs])
        self._fold_of = np.zeros(
            max(r.groups.max() for r in self.runs + dataset.set_aside) + 1, np.int64
        )
        self._fold_of[groups] = assign_folds(np.unique(groups, return_inverse=True)[1])

    @abstractmethod
    def fit(self, advance: Advance) -> list[Fitted]:
        """Return the models of the default method."""

    @abstractmethod
    def fit_thesis(self, advance: Advance) -> list[Fitted]:
        """Return the model of the thesis's method."""

    @abstractmethod
    def baseline(self) -> Floats:
        """Return the (n, 6) errors that a user has without a model."""

    def examples(self, track: Tracker, runs: Sequence[Run]) -> Examples:
        """Pass each run through the node's own track, and keep the frames that have a truth."""
        parts, contexts, truths, groups = [], [], [], []
        for run in runs:
            truth = run.targets(self.inputs)
            for rows, features in tracked(track, run.frames, CHUNK):
                known = np.isfinite(truth[rows, 0]) & ~features.contexts["is_refused"]
                parts.append({name: values[known] for name, values in features.inputs.items()})
                contexts.append(features.contexts[known])
                truths.append(truth[rows][known])
                groups.append(run.groups[rows][known])
        inputs = {
            name: torch.as_tensor(np.concatenate([p.pop(name) for p in parts]), device=self.device)
            for name in list(parts[0])
        }
        return Examples(inputs, joined(contexts), np.concatenate(truths), np.concatenate(groups))

    def mask(self, encoder: Encoder, groups: Sequence[str]) -> Tensor:
        """Mark the network's inputs that come from these groups."""
        return torch.tensor([float(name in groups) for name in encoder.groups], device=self.device)

    def problem(self, encoder: Encoder, examples: Examples, target: Floats) -> Problem:
        """Return the examples as a network is trained on them."""
        x, context = encoder(examples.inputs)
        folds = torch.as_tensor(self._fold_of[examples.groups], device=self.device)
        return Problem(x, torch.as_tensor(target, device=self.device), folds, context)

    def backbone(self, encoder: Encoder, shape: tuple[int, int, float]) -> Backbone:
        """Return a backbone of this width, depth and dropout."""
        image = None if self.inputs.backbone else self.inputs.image
        return Backbone(len(encoder.groups), *shape, image.shape if image else None)

    def thesis_on(
        self, encoder: Encoder, examples: Examples, target: Floats, advance: Advance
    ) -> Fitted:
        """Fit the thesis's network to (n, 7) targets. Its covariances go out as they are."""
        network = ThesisNetwork(self.backbone(encoder, THESIS_SHAPE), SE3(), self.settings.thesis)
        problem = self.problem(encoder, examples, target)
        members = fit_thesis([network.to(self.device)], [problem], self.settings.effort, advance)[0]
        return Fitted("the thesis's method", encoder, members, examples, problem, calibrated=False)

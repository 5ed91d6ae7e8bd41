"""Predict the pose itself, from features or an image."""

from functools import cached_property, partial

import torch

from evidential_pose.arrays import Floats
from evidential_pose.core.features import Tracker
from evidential_pose.geometry import poses
from evidential_pose.learning.crossfit.optimise import Advance
from evidential_pose.learning.dataset import gathered
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.head.fit_regression import REGRESSION_SHAPE, fit_regression
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.manifolds import SE3
from evidential_pose.learning.tasks.base import Examples, Fitted, Training

DESCRIBED = ("features", "image", "look", "scene")


class RegressTraining(Training):
    """Of a symmetric object it learns the equivalent poses that lie nearest to each other."""

    @cached_property
    def _examples(self) -> Examples:
        examples = self.examples(Tracker(self.inputs), self.runs)
        return examples._replace(truth=gathered(examples.truth, self.inputs.symmetry()))

    def fit(self, advance: Advance) -> list[Fitted]:
        encoder = Encoder(self._examples.inputs, DESCRIBED)
        problem = self.problem(encoder, self._examples, self._examples.truth)
        backbone = self.backbone(encoder, REGRESSION_SHAPE)
        network = EvidentialNetwork(backbone, partial(Regression, SE3())).to(self.device)
        members = fit_regression([network], [problem], self.settings.effort, advance)[0]
        choice = "a network that predicts the pose itself"
        return [Fitted(choice, encoder, members, self._examples, problem)]

    def fit_thesis(self, advance: Advance) -> list[Fitted]:
        encoder = Encoder(self._examples.inputs, DESCRIBED)
        return [self.thesis_on(encoder, self._examples, self._examples.truth, advance)]

    def baseline(self) -> Floats:
        truth = self._examples.truth
        mean = SE3().project(SE3().embed(torch.from_numpy(truth)).mean(0))
        return poses.error(truth, mean.numpy())

"""The SE(3) evidential head on its own, for a user's network and training loop."""

from typing import NamedTuple

import torch
from scipy.special import chdtri
from torch import Tensor, nn

from evidential_pose.errors import TrainingError
from evidential_pose.learning.calibrate import COVERAGE, novelty_limit
from evidential_pose.learning.constant import second_moment
from evidential_pose.learning.head.evidence import Evidence
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.scale import START_DOF, Scale
from evidential_pose.learning.manifolds import SE3

SCALE_WEIGHT = 0.01
"""Of the likelihood beside the pose's own loss. With more, hard frames get a wide covariance where
they could have got a better pose."""
LEAST_HELD_OUT = 20
"""Rows: one of them then lies outside the 95% region."""


class HeadOutput(NamedTuple):
    """(n, 7) poses, with (n, 6, 6) covariances about the fixed axes, in float64."""

    pose: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    unfamiliar: Tensor

    @property
    def covariance(self) -> Tensor:
        """The total."""
        return self.aleatoric + self.epistemic


class EvidentialHead(nn.Module):
    """From a network's (n, width) features to a pose and its two covariances.

    Train it by `loss`, then `calibrate` it. Until then every input is unfamiliar.
    """

    gain: Tensor
    limit: Tensor
    level: Tensor
    unit: Tensor

    def __init__(self, width: int, poses: Tensor | None = None) -> None:
        """The (n, 7) training `poses` set the output's units. A saved state brings its own."""
        super().__init__()
        self.evidence = Evidence(width, width)
        self.mean = Regression(SE3(), width, self.evidence.size)
        self.scale = Scale(width, 6, self.mean.rates)
        start = {"gain": 1.0, "limit": -1.0, "level": [0.0] * width, "unit": [1.0] * width}
        for name, value in start.items():
            self.register_buffer(name, torch.tensor(value))
        if poses is not None:
            poses, space = _checked(poses).cpu(), self.mean.manifold
            self.mean.standardise(poses)
            spread = second_moment(space.minus(poses, space.project(self.mean.centre)))
            self.scale.start_from(torch.linalg.cholesky(spread), START_DOF)

    def loss(self, features: Tensor, poses: Tensor) -> Tensor:
        """Return the mean loss for the (n, 7) true poses: x, y, z, qx, qy, qz, qw."""
        mean, poses = self.mean, _checked(poses)
        wanted = ((mean.manifold.embed(poses) - mean.centre) / mean.spread).float()
        error = mean.manifold.minus(poses, mean(features, None, {}).point.detach())
        located = nn.functional.huber_loss(mean.layer(features), wanted, delta=0.5)
        return located + SCALE_WEIGHT * self.scale.loss(features, error.float()).mean()

    def _novelty(self, features: Tensor) -> Tensor:
        x = (features - self.level) / self.unit
        found: Tensor = self.evidence(
            self.evidence.basis(x, features), x - self.evidence.confine(x)
        )
        return found

    def forward(self, features: Tensor, variance: Tensor | None = None) -> HeadOutput:
        """`variance` is the features' own, as `Propagation` gives it."""
        variance = torch.zeros_like(features) if variance is None else variance
        pose, propagated = self.mean(features, None, {}, variance)
        factor, novelty = self.scale(features)[0].double(), self._novelty(features)
        noise = self.gain * factor @ factor.mT
        # Away from the data the local noise is a guess, and the poses' whole spread is not.
        beyond = (novelty - self.limit).relu()[..., None] * (
            self.scale.constant @ self.scale.constant.T
        )
        epistemic = (
            novelty[..., None] * noise + beyond + self.gain * (propagated + propagated.mT) / 2
        )
        return HeadOutput(pose, noise, epistemic, novelty[:, 0] > self.limit)

    @torch.no_grad()
    def calibrate(
        self, seen: Tensor, held_out: Tensor, poses: Tensor, variance: Tensor | None = None
    ) -> None:
        """Count the evidence in the training features, and size the covariance on others.

        `poses` and `variance` belong to `held_out`, which should come from other recordings.
        """
        if not LEAST_HELD_OUT <= len(held_out) == len(poses):
            raise TrainingError(f"give {LEAST_HELD_OUT} held-out rows or more, each with its pose")
        self.level.copy_(seen.mean(0))
        # A unit that hardly ever fires must not make its next firing look strange.
        self.unit.copy_(seen.std(0).clamp(min=float(seen.std(0).mean()) + 1e-9))
        self.evidence.watch(torch.ones_like(self.level))
        self.evidence.fit((seen - self.level) / self.unit, seen)
        self.limit.fill_(novelty_limit(self._novelty(held_out).cpu().numpy()))
        self.gain.fill_(1)
        found = self(held_out, variance)
        errors = self.mean.manifold.minus(_checked(poses), found.pose)
        distances = (errors * torch.linalg.solve(found.covariance, errors)).sum(1)
        level = min(1.0, COVERAGE * (1 + 1 / len(errors)))
        self.gain.fill_(distances.quantile(level) / chdtri(6, 1 - COVERAGE))


def _checked(poses: Tensor) -> Tensor:
    if poses.dim() != 2 or poses.shape[1] != 7:
        raise TrainingError(f"the poses have the shape {tuple(poses.shape)}; give (n, 7)")
    return SE3().normalise(poses.double())

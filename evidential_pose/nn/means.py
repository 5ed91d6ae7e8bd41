"""Two ways from the last layer to a point: regress it, or correct the estimator's pose."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.manifolds import SE3, SO3, Manifold
from evidential_pose.nn.error_frame import ErrorFrame
from evidential_pose.nn.history_encoder import CANDIDATES


class Located(NamedTuple):
    """A predicted point."""

    point: Tensor
    frame: Tensor | None
    """(n, dim, dim) rotation from the axes of the predicted scale to the manifold's, if any."""
    jacobian: Tensor | None
    """(n, dim, width) step of the point per unit of the last hidden layer, if asked for."""


class Mean(nn.Module, ABC):
    """The location part of the head."""

    manifold: Manifold

    @abstractmethod
    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Sequence[Tensor],
        *,
        jacobian: bool = False,
    ) -> Located:
        """Locate the target from the last hidden layer and, once it exists, the evidence basis."""


class Regression(Mean):
    """Predict the point's embedding, and project it onto the manifold."""

    centre: Tensor
    spread: Tensor
    conjugate: Tensor

    def __init__(self, manifold: Manifold, width: int, basis_size: int) -> None:
        super().__init__()
        self.manifold = manifold
        size = manifold.embedded_size
        self.layer = nn.Linear(width, size)
        self.register_buffer("centre", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size))
        self.register_buffer("conjugate", torch.zeros(basis_size, size))

    def standardise(self, targets: Tensor) -> Tensor:
        """Fit the output's units to float64 targets, and return what the layer should predict."""
        embedded = self.manifold.embed(targets)
        self.centre.copy_(embedded.mean(0))
        self.spread.copy_(embedded.std(0).clamp(min=1e-9))
        return ((embedded - self.centre) / self.spread).float()

    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Sequence[Tensor],
        *,
        jacobian: bool = False,
    ) -> Located:
        output = self.layer(hidden)
        if basis is not None:
            output = output + basis @ self.conjugate
        point = self.manifold.project((output * self.spread).double() + self.centre)
        if not jacobian:
            return Located(point, None, None)
        weight = self.layer.weight * self.spread[:, None]
        return Located(point, None, self.manifold.tangent_map(point.float()) @ weight)


class Correction(Mean):
    """Move the input pose by a gated mix of offsets to its filtered history, plus a bias.

    The bias is linear in the features. Regressed from the hidden layer, it memorises recordings.

    Its context is the history's `Context`, then the scaled features.
    The point is relative: a shift and a turn to apply to the input pose along the parent's axes.
    """

    steady: Tensor
    bias_unit: Tensor
    closed: Tensor

    def __init__(self, frame: ErrorFrame, width: int, features: int) -> None:
        super().__init__()
        self.manifold, self.so3, self.frame = SE3(), SO3(), frame
        self.layer = nn.Linear(width, 6 * CANDIDATES)
        self.linear = nn.Parameter(torch.zeros(features, 6))
        self.offset = nn.Parameter(torch.zeros(6))
        for parameter in self.layer.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("steady", torch.zeros(6))
        self.register_buffer("bias_unit", torch.zeros(6))
        self.register_buffer("closed", torch.zeros(CANDIDATES))

    def allow(self, candidates: Tensor, steady: Tensor, bias_unit: Tensor) -> None:
        """Open the gates of the marked candidates, and set the (6,) start and unit of the bias."""
        self.steady.copy_(steady)
        self.closed.copy_(torch.where(candidates, -2.0, -1e4))
        self.closed[0] = 0
        self.bias_unit.copy_(bias_unit)

    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Sequence[Tensor],
        *,
        jacobian: bool = False,
    ) -> Located:
        pose, frame, offsets, _, features, *_ = context
        gates = (self.layer(hidden).reshape(-1, 6, CANDIDATES) + self.closed).softmax(-1)
        bias = features @ self.linear + self.offset if len(self.linear) else self.offset
        mixed = (gates * offsets).sum(-1, keepdim=True)
        shift, turn = (
            (frame @ (mixed + (bias * self.bias_unit + self.steady)[..., None]))
            .reshape(-1, 6)
            .split([3, 3], -1)
        )
        turn = self.so3.exp(turn)
        position, quaternion = pose.split([3, 4], -1)
        corrected = torch.cat([position + shift, self.so3.multiply(turn, quaternion)], -1)
        point, axes = torch.cat([shift, turn], -1), self.frame(corrected.detach())
        if not jacobian:
            return Located(point, axes, None)
        slopes = gates * (offsets - mixed)
        weight = self.layer.weight.reshape(6, CANDIDATES, -1)
        return Located(point, axes, frame @ (slopes.transpose(0, 1) @ weight).transpose(0, 1))

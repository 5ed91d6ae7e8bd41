"""From the last hidden layer to a point."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.learning.head.scale import Rates
from evidential_pose.learning.manifolds import Manifold


class Located(NamedTuple):
    """A predicted point."""

    point: Tensor
    propagated: Tensor | None = None
    """(n, dim, dim) covariance of the point, if the hidden layer's variance was given."""


class Mean(nn.Module, ABC):
    """The location part of the head."""

    manifold: Manifold
    rates = Rates()

    @abstractmethod
    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Mapping[str, Tensor],
        variance: Tensor | None = None,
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
        context: Mapping[str, Tensor],
        variance: Tensor | None = None,
    ) -> Located:
        if basis is None:
            output = self.layer(hidden) * self.spread
        else:
            output = torch.addmm(self.layer(hidden), basis, self.conjugate) * self.spread
        point = self.manifold.project(output.double() + self.centre)
        if variance is None:
            return Located(point)
        weight, size = self.layer.weight * self.spread[:, None], len(self.spread)
        products = (weight[:, None] * weight).flatten(0, 1).T
        embedded = (variance @ products).reshape(-1, size, size)
        return Located(point, self.manifold.to_tangent(point.float(), embedded))

"""Turn the network's terms into covariances that a Gaussian consumer can believe."""

import torch
from torch import Tensor, nn

from evidential_pose.nn.network import Terms

JITTER = 1e-9
"""Relative padding of the diagonal, which keeps a nearly singular matrix positive definite."""


class Calibration(nn.Module):
    """Weights for the two epistemic terms, and a scale that depends on the predicted size."""

    weights: Tensor
    coefficients: Tensor
    size_range: Tensor
    padding: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.ones(2, dtype=torch.float64))
        self.register_buffer("coefficients", torch.zeros(3))
        self.register_buffer("size_range", torch.zeros(2))
        padding = (1 + JITTER * torch.eye(dim, dtype=torch.float64)) / 2
        self.register_buffer("padding", padding, persistent=False)

    def forward(self, terms: Terms) -> Tensor:
        """Return (n, 2, dim, dim): the aleatoric and the epistemic covariance."""
        size = torch.minimum(torch.maximum(terms.size, self.size_range[0]), self.size_range[1])
        offset, per_size, per_tail = self.coefficients
        scale = (offset + per_size * size + per_tail * terms.tail).exp().double()
        epistemic = self.weights[0] * terms.evidential + self.weights[1] * terms.propagated
        both: Tensor = torch.stack([terms.noise, epistemic], 1) * scale[..., None, None]
        return (both + both.mT) * self.padding

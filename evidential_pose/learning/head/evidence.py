"""Evidence, computed from the training inputs instead of regressed.

A Student-t likelihood cannot tell evidence from noise (Meinert and Lavin), so it is taken from
the conjugate last layer: 1 / (phi' Lambda^-1 phi) virtual observations support a prediction.
"""

import math

import torch
from torch import Tensor, nn

WAVES = 64
PRIOR_PRECISION = 1e-4
RANGE_MARGIN = 0.1
"""The share of an input's training range by which the backbone may extrapolate."""


class Evidence(nn.Module):
    """The basis phi, the last layer's posterior over it, and the range of the training inputs."""

    frequencies: Tensor
    phases: Tensor
    whitening: Tensor
    low: Tensor
    high: Tensor
    watched: Tensor
    hidden_gain: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.size, self.is_watching = width + WAVES, True
        self.register_buffer("frequencies", torch.zeros(inputs, WAVES))
        self.register_buffer("phases", torch.zeros(WAVES))
        self.register_buffer("whitening", torch.eye(self.size) / self.size)
        self.register_buffer("low", torch.full((inputs,), -1e3))
        self.register_buffer("high", torch.full((inputs,), 1e3))
        self.register_buffer("watched", torch.ones(inputs, 1))
        self.register_buffer("hidden_gain", torch.ones(()))

    def watch(self, watched: Tensor) -> None:
        """Draw Fourier features of the (inputs,) marked inputs, over a ladder of length scales."""
        count, self.is_watching = max(int(watched.sum()), 1), bool(watched.any())
        # Few inputs are filled densely by the data and can be resolved finely; many cannot.
        ladder = torch.logspace(-0.5, math.log10(1 + 9 / count), WAVES) / math.sqrt(count)
        self.watched.copy_(watched[:, None])
        ladder = ladder.to(watched.device)
        self.frequencies.copy_(torch.randn_like(self.frequencies) * ladder * self.watched)
        self.phases.uniform_(0, 2 * math.pi)

    def fit(self, x: Tensor, hidden: Tensor) -> None:
        """Take the range and the posterior from the training rows."""
        low, high = x.aminmax(dim=0)
        self.low.copy_(low - RANGE_MARGIN * (high - low))
        self.high.copy_(high + RANGE_MARGIN * (high - low))
        self.hidden_gain.copy_(0.5 / (hidden.square().mean().sqrt() + 1e-6))
        identity = torch.eye(self.size, dtype=torch.float64, device=x.device)
        precision = PRIOR_PRECISION * self.size * identity
        for rows in zip(x.split(8192), hidden.split(8192), strict=True):
            basis = self.basis(*rows).double()
            precision += basis.T @ basis
        root = torch.linalg.cholesky(precision)
        self.whitening.copy_(torch.linalg.solve_triangular(root, identity, upper=False).T)

    def confine(self, x: Tensor) -> Tensor:
        """Return the inputs, held to the range where the backbone was trained."""
        return torch.minimum(torch.maximum(x, self.low), self.high)

    def basis(self, x: Tensor, hidden: Tensor) -> Tensor:
        """Return phi: the last hidden layer, then the Fourier features."""
        waves = (x @ self.frequencies + self.phases).cos()
        return torch.cat([hidden * self.hidden_gain, waves], -1)

    def of_hidden(self, hidden: Tensor) -> Tensor:
        """Return the same as `forward` where no input is watched, in fewer operators."""
        own, waves = self.whitening.split([self.size - WAVES, WAVES])
        white = torch.addmm(self.phases.cos() @ waves, hidden, self.hidden_gain * own)
        return white.square().sum(-1, keepdim=True)

    def forward(self, basis: Tensor, excess: Tensor) -> Tensor:
        """Return the (n, 1) novelty, which is one over the evidence.

        The excess over the training range is a further part of phi. It is zero on all training
        rows, so its posterior is the unit prior, and one stray input shows among any number.
        """
        white = basis @ self.whitening
        return torch.addmm(white.square().sum(-1, keepdim=True), excess.square(), self.watched)

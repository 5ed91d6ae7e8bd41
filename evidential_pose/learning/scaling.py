"""Bring inputs of any size to a common scale, and measure how far they are outside the data."""

import torch
from torch import Tensor, nn


class Scaling(nn.Module):
    """Standardise each input in its own precision, with heavy tails compressed."""

    centre: Tensor
    spread: Tensor
    gain: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size, dtype=torch.float64))
        self.register_buffer("gain", torch.ones(size))

    def fit(self, x: Tensor) -> None:
        """Take the centre and spread of (n, size) inputs."""
        ordered = x.double().sort(0).values
        low, centre, high = (ordered[round(q * (len(x) - 1))] for q in (0.25, 0.5, 0.75))
        extent = ordered[-1] - ordered[0]
        spread = torch.where(high - low > 1e-6 * extent, high - low, extent)
        varies = spread > 1e-6 * centre.abs().clamp(max=1)
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(varies, spread, centre.abs().clamp(min=1) / 10))
        self.gain.fill_(1)
        self.gain.copy_(1 / self(x).std(0).clamp(min=0.5))

    def slope(self, x: Tensor) -> Tensor:
        """Return the derivative of each output by its input."""
        standard = ((x - self.centre) / self.spread).float()
        return self.gain / self.spread.float() / (1 + standard.square()).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        standard = (x - self.centre.to(x.dtype)) / self.spread.to(x.dtype)
        return standard.float().clamp(-1e12, 1e12).asinh() * self.gain

"""Gaussian noise layers. Like dropout, they act only in training mode."""

import torch
from torch import Tensor, nn


class _Noise(nn.Module):
    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std


class AdditiveNoise(_Noise):
    """x + z, with z of mean 0."""

    def forward(self, x: Tensor) -> Tensor:
        return x + self.std * torch.randn_like(x) if self.training else x


class MultiplicativeNoise(_Noise):
    """x z, with z of mean 1."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.std * torch.randn_like(x)) if self.training else x

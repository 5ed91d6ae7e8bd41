"""Standardise an image for the stem, and describe it coarsely for the evidence."""

import torch
from torch import Tensor, nn

GRID = 3
IMAGE_FEATURES = 2 * GRID * GRID


class SmallEncoder(nn.Module):
    """Its description is the level and the contrast of each cell of a small grid."""

    level: Tensor
    spread: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))
        for name, size in (("rows", shape[1]), ("columns", shape[2])):
            member = (torch.arange(size)[:, None] * GRID // size == torch.arange(GRID)).float()
            self.register_buffer(name, member / member.sum(0).clamp(min=1), persistent=False)

    def fit(self, pixels: Tensor) -> None:
        """Take the level and spread of the training images."""
        self.level.copy_(pixels.mean())
        self.spread.copy_(pixels.std().clamp(min=1e-6))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, IMAGE_FEATURES) and the image, for (n, channels, height, width) pixels."""
        image = (pixels - self.level) / self.spread
        grey = image.mean(1)
        level, power = (self.rows.T @ values @ self.columns for values in (grey, grey * grey))
        contrast = ((power - level * level).relu() + 1e-3).sqrt()
        return torch.cat([level, contrast], 1).flatten(1), image

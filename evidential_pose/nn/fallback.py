"""What is left to say of an input that is unlike the training data.

The network's noise is robust, so it describes the good frames. On a strange one the estimator may
be as wrong as it ever was in training, and more.
"""

import torch
from torch import Tensor, nn


class Fallback(nn.Module):
    """Adds the training errors' second moment, once for each novelty limit beyond the first."""

    limit: Tensor
    slope: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limit", torch.ones((), dtype=torch.float64))
        self.register_buffer("slope", torch.zeros(6, 6, dtype=torch.float64))

    def fit(self, limit: float, second_moment: Tensor) -> None:
        """Take the novelty above which an input is unfamiliar, and the (6, 6) matrix to add."""
        self.limit.fill_(limit)
        self.slope.copy_(second_moment / limit)

    def forward(self, novelty: Tensor) -> Tensor:
        """Return the (n, 6, 6) covariance to add, for an (n, 1) novelty."""
        return (novelty - self.limit).clamp(min=0)[..., None] * self.slope

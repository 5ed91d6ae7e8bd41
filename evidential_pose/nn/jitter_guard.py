"""Keep the covariance in proportion to the jitter that is in plain sight.

A network that only ever saw translation and rotation grow noisy together may read both from one
of them, and stay confident while a tag's tilt flips from frame to frame.
"""

import torch
from torch import Tensor, nn

MARGIN = 2.0


class JitterGuard(nn.Module):
    """Adds an axis's jitter where it is beyond training, alone or beside the prediction."""

    limit: Tensor
    largest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limit", torch.ones(6, dtype=torch.float64))
        self.register_buffer("largest", torch.ones(6, dtype=torch.float64))

    @staticmethod
    def _ratio(covariance: Tensor, frame: Tensor, jitter: Tensor) -> Tensor:
        return jitter / (frame * (covariance @ frame)).sum(-2)

    def fit(self, covariance: Tensor, frame: Tensor, jitter: Tensor) -> None:
        """Take the limits from out-of-fold covariances."""
        ratios, rank = (
            self._ratio(covariance, frame.double(), jitter.double()),
            int(0.999 * (len(jitter) - 1)),
        )
        self.limit.copy_(MARGIN * ratios.sort(0).values[rank])
        self.largest.copy_(MARGIN * jitter.sort(0).values[rank])

    def forward(self, covariance: Tensor, frame: Tensor, jitter: Tensor) -> Tensor:
        """Return the (n, 6, 6) covariance to add, for (n, 6) squared steps along the frame."""
        frame, jitter = frame.double(), jitter.double()
        excess = torch.maximum(
            self._ratio(covariance, frame, jitter) / self.limit, jitter / self.largest
        )
        share = (excess - 1).clamp(0, 1)
        added: Tensor = (frame * (jitter * share)[:, None]) @ frame.mT
        return added

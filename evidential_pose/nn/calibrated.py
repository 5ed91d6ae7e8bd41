"""Turn the network's terms into covariances that a Gaussian consumer can believe."""

import torch
from torch import Tensor, nn

from evidential_pose.nn.network import Terms


class Calibration(nn.Module):
    """Weights for the two epistemic terms, and a scale that depends on the predicted size."""

    weights: Tensor
    coefficients: Tensor
    size_range: Tensor
    identity: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.ones(2, dtype=torch.float64))
        self.register_buffer("coefficients", torch.zeros(3))
        self.register_buffer("size_range", torch.zeros(2))
        self.register_buffer("identity", torch.eye(dim, dtype=torch.float64), persistent=False)

    def forward(self, terms: Terms) -> tuple[Tensor, Tensor]:
        """Return the (n, dim, dim) aleatoric and epistemic covariances."""
        shape = torch.cat([terms.size.clamp(*self.size_range), terms.tail], -1)
        scale = torch.addmm(self.coefficients[:1], shape, self.coefficients[1:, None]).exp()
        scale = scale.double()[..., None]
        # Diagonals are padded beyond rounding: float64's, and float32's for the propagated term.
        fine, coarse = 1 + 1e-9 * self.identity, 1 + 1e-5 * self.identity
        epistemic = (self.weights[0] * fine) * terms.evidential + (
            self.weights[1] * coarse
        ) * terms.propagated
        noise = terms.noise * scale if terms.floor is None else terms.noise * scale + terms.floor
        return noise * fine, epistemic * scale

    def total(self, terms: Terms) -> Tensor:
        """Return their sum."""
        return torch.add(*self(terms))

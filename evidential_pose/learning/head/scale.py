"""The inverse-Wishart part of the head: a full scale matrix and its degrees of freedom."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

WIDTH = 64
LOG_RANGE = 9.0
"""A predicted standard deviation stays within this many e-folds of the constant one."""
MIN_DOF, MAX_DOF = 2.0, 50.0
START_DOF = 5.0
"""The heaviest tail for poses. Heavier ones fit the core of the errors at the cost of their 95%."""


class Rates(NamedTuple):
    """How fast each part of the scale learns beside its size. They overfit sooner."""

    correlations: float = 0.05
    axes: float = 0.2
    blocks: float = 0.5
    tail: float = 0.1


class Scale(nn.Module):
    """Predict a Cholesky factor relative to that of a constant covariance, where it starts."""

    constant: Tensor
    counted: Tensor
    lower: Tensor
    sizes: Tensor
    tail_logit: Tensor
    tail_range: Tensor

    def __init__(self, inputs: int, dim: int, rates: Rates) -> None:
        super().__init__()
        self.dim, self.tail_rate = dim, rates.tail
        self.hidden = nn.Linear(inputs, WIDTH)
        self.output = nn.Linear(WIDTH, dim * dim + dim + 4)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.register_buffer("constant", torch.eye(dim))
        self.register_buffer("counted", torch.ones(dim))
        self.register_buffer(
            "lower", rates.correlations * torch.ones(dim, dim).tril(-1), persistent=False
        )
        blocks = torch.stack([torch.arange(dim) < dim / 2, torch.arange(dim) >= dim / 2])
        sizes = (
            torch.cat([rates.axes * torch.eye(dim), rates.blocks * blocks, torch.ones(1, dim)])
            / LOG_RANGE
        )
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("tail_range", torch.tensor(1 / MIN_DOF - 1 / MAX_DOF))
        self.register_buffer("tail_logit", torch.zeros(()))

    def count_only(self, axes: Sequence[int]) -> None:
        """Leave the other axes, which have no error, out of the loss and the correlations."""
        self.counted.zero_()[list(axes)] = 1
        self.lower *= self.counted * self.counted[:, None]

    def start_from(self, factor: Tensor, dof: float, min_dof: float = MIN_DOF) -> None:
        """Set the constant Student-t that an untrained head predicts, and its heaviest tail."""
        self.tail_range.fill_(1 / min_dof - 1 / MAX_DOF)
        self.constant.copy_(factor)
        self.tail_logit.fill_((1 / dof - 1 / MAX_DOF) / (1 / min_dof - 1 / MAX_DOF)).logit_(0.01)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (n, dim, dim) factor, its (n, 1) mean log size, and (n, 1) 1 / dof."""
        dim, hidden = self.dim, self.hidden(x).relu()
        # Fixed maps are folded into the weights, where an engine applies them only once.
        mixing, sizes, tail = torch.cat([self.output.weight.T, self.output.bias[None]]).split(
            [dim * dim, dim + 3, 1], 1
        )
        shapes = self.constant @ (mixing.reshape(-1, dim, dim) * self.lower)
        shape = torch.addmm((shapes[-1] + self.constant).flatten(), hidden, shapes[:-1].flatten(1))
        sizes, tail = sizes @ self.sizes, self.tail_rate * tail
        sizes = LOG_RANGE * torch.addmm(sizes[-1], hidden, sizes[:-1]).tanh()
        tail = torch.addmm(tail[-1] + self.tail_logit, hidden, tail[:-1]).sigmoid()
        factor = sizes.exp()[..., None] * shape.reshape(-1, dim, dim)
        return factor, sizes.mean(-1, keepdim=True), 1 / MAX_DOF + self.tail_range * tail

    def loss(self, x: Tensor, error: Tensor) -> Tensor:
        """Return the (n,) loss of given errors under the predicted scale."""
        factor, _, tail = self(x)
        return student_t_loss(error, factor, tail, self.counted)


def student_t_loss(
    error: Tensor, factor: Tensor, tail: Tensor, counted: Tensor | None = None
) -> Tensor:
    """Return the (n,) negative log density of (n, dim) errors on some axes, less a constant."""
    counted = error.new_ones(error.shape[-1]) if counted is None else counted
    dim, tail = counted.sum(), tail[..., 0]
    white = torch.linalg.solve_triangular(factor, error[..., None], upper=False)
    distance, half_dof = (white[..., 0].square() * counted).sum(-1), 0.5 / tail
    normaliser = half_dof.lgamma() - (half_dof + dim / 2).lgamma() + dim / 2 * half_dof.log()
    volume = (factor.diagonal(dim1=-2, dim2=-1).log() * counted).sum(-1)
    loss: Tensor = normaliser + volume + (half_dof + dim / 2) * (distance * tail).log1p()
    return loss

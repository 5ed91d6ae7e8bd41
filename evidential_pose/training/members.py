"""A network's cross-fitted copies: member k has not seen fold k, and the last has seen all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from evidential_pose.nn.network import EvidentialNetwork, Terms

MAX_EVIDENCE_ROWS = 200_000


class Problem(NamedTuple):
    """Rows to fit."""

    x: Tensor
    target: Tensor
    folds: Tensor
    context: tuple[Tensor, ...] = ()

    @property
    def members(self) -> int:
        """One per fold, and one for all rows."""
        return int(self.folds.max()) + 2

    def select(self, rows: Tensor) -> "Problem":
        """Return the marked rows."""
        context = tuple(values[rows] for values in self.context)
        return Problem(self.x[rows], self.target[rows], self.folds[rows], context)


def shared(count: int, *tensors: Tensor) -> list[Tensor]:
    """Return (count, ...) views, for data that is the same for every member."""
    return [values.expand(count, *values.shape) for values in tensors]


def training_rows(
    members: Sequence[EvidentialNetwork], folds: Tensor
) -> Iterator[tuple[EvidentialNetwork, Tensor]]:
    """Yield each member with the mask of the rows that it trains on."""
    return ((member, folds != k) for k, member in enumerate(members))


@torch.no_grad()
def fit_evidence(members: Sequence[EvidentialNetwork], problem: Problem) -> None:
    """End the backbone's training, and compute each member's evidence from its own rows."""
    for member, rows in training_rows(members, problem.folds):
        x = problem.x[rows]
        member.eval().evidence.fit_range(x)
        x = x[:: -(-len(x) // MAX_EVIDENCE_ROWS)]
        member.evidence.fit(x, member.backbone(x * member.used))


@torch.no_grad()
def out_of_fold(members: Sequence[EvidentialNetwork], problem: Problem) -> Terms:
    """Predict each row with the member that has not seen it."""
    order = problem.folds.argsort(stable=True)
    parts = [
        member(problem.x[rows], *(values[rows] for values in problem.context))
        for k, member in enumerate(members[:-1])
        for rows in (problem.folds == k).nonzero()[:, 0].split(8192)
    ]
    return Terms._make(torch.cat(values)[order.argsort()] for values in zip(*parts, strict=True))

"""A network's cross-fitted copies: member k has not seen fold k, and the last has seen all."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from evidential_pose.arrays import Floats
from evidential_pose.core.network import Terms
from evidential_pose.learning.head.network import EvidentialNetwork

ModuleT = TypeVar("ModuleT", bound=nn.Module)
CHUNK = 2048


class Problem(NamedTuple):
    """Rows to fit."""

    x: Tensor
    target: Tensor
    folds: Tensor
    context: Mapping[str, Tensor] = {}
    """What the network takes besides, by name."""

    def select(self, rows: Tensor | slice) -> "Problem":
        """Return the marked rows."""
        context = {name: values[rows] for name, values in self.context.items()}
        return Problem(self.x[rows], self.target[rows], self.folds[rows], context)

    def chunks(self) -> Iterator["Problem"]:
        """Yield the rows in pieces that bound the memory of a pass."""
        return (self.select(slice(start, start + CHUNK)) for start in range(0, len(self.x), CHUNK))


def team_of(network: ModuleT, problem: Problem) -> list[ModuleT]:
    """Return a copy for each fold, and one for all rows."""
    return [copy.deepcopy(network) for _ in range(int(problem.folds.max()) + 2)]


def stacked(problems: Sequence[Problem]) -> tuple[dict[str, Tensor], Tensor]:
    """Return equally long problems as `optimise` takes them: the data and the folds."""
    each = [{"x": p.x, "target": p.target, **p.context} for p in problems]
    data = {name: torch.stack([one[name] for one in each])[:, None] for name in each[0]}
    return data, torch.stack([problem.folds for problem in problems])


def training_rows(members: Sequence[ModuleT], folds: Tensor) -> Iterator[tuple[ModuleT, Tensor]]:
    """Yield each member with the mask of the rows that it trains on."""
    return ((member, folds != k) for k, member in enumerate(members))


def ridge_path(weighted: Tensor, x: Tensor, y: Tensor, ridges: Tensor) -> Tensor:
    """Return (ridges, inputs, outputs) weights from x to y. `weighted` is x times row weights."""
    values, vectors = torch.linalg.eigh(weighted.T @ x)
    found: Tensor = vectors @ (vectors.T @ (weighted.T @ y) / (values + ridges[:, None])[..., None])
    return found


@torch.no_grad()
def hidden_layer(member: EvidentialNetwork, problem: Problem) -> Tensor:
    """Return the last hidden layer of every row, without dropout."""
    backbone = member.eval().backbone
    return torch.cat(
        [backbone(part.x * member.used, part.context.get("image")) for part in problem.chunks()]
    )


@torch.no_grad()
def fit_evidence(members: Sequence[EvidentialNetwork], problem: Problem) -> None:
    """Compute each member's evidence from its own rows."""
    for member, rows in training_rows(members, problem.folds):
        member.evidence.fit(problem.x[rows], hidden_layer(member, problem)[rows])


@torch.no_grad()
def out_of_fold(members: Sequence[nn.Module], problem: Problem) -> Terms[Tensor]:
    """Predict each row with the member that has not seen it."""
    parts = [
        member.eval()(part.x, **part.context)
        for k, member in enumerate(members[:-1])
        for part in problem.select(problem.folds == k).chunks()
    ]
    back = problem.folds.argsort(stable=True).argsort()
    return Terms(
        **{name: torch.cat([vars(p)[name] for p in parts])[back] for name in vars(parts[0])}
    )


def as_arrays(terms: Terms[Tensor]) -> Terms[Floats]:
    """Return the terms as calibration takes them."""
    return Terms(**{name: v.cpu().contiguous().numpy() for name, v in vars(terms).items()})

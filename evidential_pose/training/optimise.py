"""Train copies of a network side by side: one per held-out fold, and a last one on every row."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

ModuleT = TypeVar("ModuleT", bound=nn.Module)
CHECKS = 20
PATIENCE = 4
SCORED_ROWS = 2048


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    steps: int
    batch: int = 256
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    patience: int = PATIENCE


class _Objective(nn.Module, Generic[ModuleT]):
    def __init__(self, module: ModuleT, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.loss = module, loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.module, *batch)


def optimise(
    members: Sequence[ModuleT],
    loss: Callable[..., Tensor],
    data: Sequence[Tensor],
    folds: Tensor,
    schedule: Schedule,
    advance: Callable[[float], object],
) -> float:
    """Leave the members at the step with the lowest out-of-fold loss, and return that loss.

    Member k is scored on fold k and trained on the rest. Each tensor of `data` is (members, rows,
    ...), and `loss(member, *batch)` gives one value per row. `advance` is told of each share done.
    """
    objectives: list[nn.Module] = [_Objective(member, loss) for member in members]
    weights, buffers = stack_module_state(objectives)
    template = copy.deepcopy(objectives[0]).eval()
    losses = vmap(
        lambda w, b, *batch: functional_call(template, (w, b), batch), randomness="different"
    )
    index = torch.arange(len(members), device=folds.device)[:, None]
    training = [(folds != k).nonzero()[:, 0] for k in range(len(members))]
    held_out = [(folds == k).nonzero()[:, 0] for k in range(len(members) - 1)]
    share = torch.tensor([len(rows) / len(folds) for rows in held_out], device=folds.device)
    scored = min(SCORED_ROWS, max(map(len, held_out)))
    spread = torch.arange(scored, device=folds.device)
    scored_rows = torch.stack([rows[spread * len(rows) // scored] for rows in held_out])
    scored_data = [values[index[:-1], scored_rows] for values in data]

    @torch.no_grad()
    def score(candidate: dict[str, Tensor]) -> float:
        template.eval()
        state = ({name: value[:-1] for name, value in s.items()} for s in (candidate, buffers))
        value = float(losses(*state, *scored_data).mean(1) @ share)
        template.train()
        return value

    optimiser = torch.optim.AdamW(
        weights.values(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    stride = max(1, -(-schedule.steps // CHECKS))
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, stride * CHECKS)
    average = {name: value.detach().clone() for name, value in weights.items()}
    best, best_score, best_check = copy.deepcopy(average), score(average), 0
    for check in range(1, CHECKS + 1):
        draws = [rows[torch.randint(len(rows), (stride, schedule.batch))] for rows in training]
        for rows in torch.stack(draws, 1):
            optimiser.zero_grad()
            losses(weights, buffers, *(values[index, rows] for values in data)).mean(
                1
            ).sum().backward()
            optimiser.step()
            decay.step()
            for name, value in weights.items():
                average[name].lerp_(value.detach(), min(1.0, 2 / stride))
        advance(1 / CHECKS)
        if (latest := score(average)) < best_score:
            best, best_score, best_check = copy.deepcopy(average), latest, check
        elif check - best_check >= schedule.patience:
            advance(1 - check / CHECKS)
            break
    for k, objective in enumerate(objectives):
        objective.load_state_dict({name: value[k] for name, value in best.items()}, strict=False)
    return best_score

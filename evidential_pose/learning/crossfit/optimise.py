"""Train many copies of a network side by side, so that each step's overhead is paid once."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

Advance = Callable[[float], object]
"""Is told of each share of the work that is done."""

CHECKS, STEPS_BETWEEN = 20, 20
"""The most checks on the held-out rows, and the fewest steps that are worth one."""
SCORED_ROWS = 2048


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    steps: int
    batch: int = 256
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    patience: int | None = 4
    """Checks without a gain before stopping. None is plain Adam: no decay, averaging or checks."""


class _Objective(nn.Module):
    def __init__(self, module: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.loss = module, loss

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        return self.loss(self.module, **batch)


def part_of(advance: Advance, share: float) -> Advance:
    """Return the callback for a step that is this share of the work."""
    return lambda done: advance(share * done)


def optimise(
    teams: Sequence[Sequence[nn.Module]],
    loss: Callable[..., Tensor],
    data: Mapping[str, Tensor],
    folds: Tensor,
    schedule: Schedule,
    advance: Advance,
) -> list[float]:
    """Leave each team at its step with the lowest out-of-fold loss, and return those losses.

    A team's member k is scored on its fold k, and trained on the other rows. `folds` is (teams or
    1, rows); each tensor of `data` is (teams or 1, members or 1, rows, ...). `loss(member,
    **batch)` gives one value per row.
    """
    objectives: list[nn.Module] = [_Objective(member, loss) for team in teams for member in team]
    weights, buffers = stack_module_state(objectives)
    template = copy.deepcopy(objectives[0])
    # Drawing dropout masks costs more than the products, so all members share them.
    losses = vmap(lambda w, b, x: functional_call(template, (w, b), (x,)), randomness="same")
    size = len(teams[0])
    index = torch.arange(len(objectives), device=folds.device)[:, None]
    problem = index // size % len(folds)
    held_out = folds[problem[:, 0]] == index % size
    held_count = held_out.sum(1, keepdim=True)
    order = held_out.to(torch.int8).argsort(dim=1, descending=True, stable=True)

    def rows_at(positions: Tensor) -> dict[str, Tensor]:
        rows = order.gather(1, positions)
        found = {}
        for name, values in data.items():  # Whole rows are copied far faster than by indexing.
            _, copies, length = values.shape[:3]
            places = (problem * copies + index % copies) * length + rows
            taken = values.flatten(0, 2).index_select(0, places.flatten())
            found[name] = taken.unflatten(0, rows.shape)
        return found

    def batch() -> dict[str, Tensor]:
        count = folds.shape[1] - held_count
        shares = torch.rand(len(index), schedule.batch, device=folds.device, dtype=torch.float64)
        return rows_at(held_count + (shares * count).long())

    scored = max(1, min(SCORED_ROWS, int(held_count.max())))
    positions = torch.arange(scored, device=folds.device) * held_count // scored
    scored_data = [rows_at(some) for some in positions.split(schedule.batch, 1)]

    @torch.no_grad()
    def score(candidate: dict[str, Tensor]) -> Tensor:
        template.eval()
        means = torch.cat([losses(candidate, buffers, chunk) for chunk in scored_data], 1).mean(1)
        totals: Tensor = torch.where(held_count[:, 0] > 0, means * held_count[:, 0], 0)
        return totals.reshape(-1, size).sum(1) / folds.shape[1]

    checks = min(CHECKS, max(1, schedule.steps // STEPS_BETWEEN))
    stride = max(1, -(-schedule.steps // checks))
    plain = schedule.patience is None
    optimiser = torch.optim.AdamW(
        weights.values(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, float(plain), stride * checks)
    average = {name: value.detach().clone() for name, value in weights.items()}
    best, best_scores, last_gain = copy.deepcopy(average), score(average), 0
    for check in range(1, checks + 1):
        template.train()
        for step in range(stride):
            optimiser.zero_grad()
            losses(weights, buffers, batch()).mean(1).sum().backward()
            optimiser.step()
            decay.step()
            if (stride - step) % 4 == 1:
                for name, value in weights.items():
                    average[name].lerp_(value.detach(), 1.0 if plain else min(1.0, 8 / stride))
        advance(1 / checks)
        if plain:
            best = average
            continue
        scores = score(average)
        gained = scores < best_scores
        best_scores = torch.where(gained, scores, best_scores)
        taken = gained.repeat_interleave(size)
        for name, value in average.items():
            best[name][taken] = value[taken]
        last_gain = check if gained.any() else last_gain
        if check - last_gain == schedule.patience:
            advance(1 - check / checks)
            break
    for k, objective in enumerate(objectives):
        objective.load_state_dict({name: value[k] for name, value in best.items()}, strict=False)
    return best_scores.tolist()

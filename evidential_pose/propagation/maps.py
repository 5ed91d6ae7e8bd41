"""The rules for operators that mix the positions of a feature map."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evidential_pose.propagation.noisy import TINY, Noisy
from evidential_pose.propagation.rules import Operator, Rule, named


def _convolution(op: Operator, x: Noisy, weight: Tensor, bias: Any = None, *rest: Any) -> Noisy:
    mean, squares = op(x.mean, weight, bias, *rest), weight * weight
    size, positions = math.prod(weight.shape[2:]), tuple(range(2, mean.dim()))
    if "transpose" in str(op) or (size == 1 and x.shared is None):
        return Noisy(mean, op(x.variances, squares, None, *rest))
    # Padding hides some taps from the border, which on a small map is most of it.
    taps = torch.eye(size, dtype=mean.dtype, device=mean.device).reshape(-1, 1, *weight.shape[2:])
    seen = op(torch.ones_like(x.mean[:1, :1]), taps, None, *rest[:3]).mean(positions)[0]
    shape, groups = (*weight.shape[:2], *[1] * len(positions)), rest[3] if len(rest) > 3 else 1
    sums = (weight.flatten(2) @ seen).square().reshape(shape)
    local, level, shared = x.spread, x.spread.mean(positions, keepdim=True), None
    if x.shared is not None:  # The taps add up on it, where their squares do on the rest.
        common = x.shared.clamp(min=TINY).sqrt().mean(positions, keepdim=True).square()
        local, level = local * (1 - common / level.clamp(min=TINY)).clamp(min=0), level - common
        shared = op(common, sums, groups=groups)
    own = op(local, squares, None, *rest)
    # A smooth filter also makes neighbours' noise alike, so that less of it averages away.
    excess = sums - (squares.flatten(2) @ seen.square()).reshape(shape)
    alike = op(level / math.prod(x.mean.shape[2:]), excess, groups=groups).clamp(min=0)
    found = Noisy(mean, own, torch.minimum(alike, own))
    return found if shared is None else found.plus(shared, shared)


def _pooled(x: Noisy, pool: Callable[[Tensor], Tensor], weight: Tensor | float) -> Noisy:
    """For a sum in which each element that counts has this weight."""
    mean = pool(x.mean)
    if x.shared is None:
        return Noisy(mean, pool(x.variances) * weight)
    shared = pool(x.shared.clamp(min=TINY).sqrt()).square()
    spread = pool((x.spread - x.shared).clamp(min=0)) * weight + shared
    return Noisy(mean, spread, shared if mean.dim() > 2 else None)


def _reduction(op: Operator, x: Noisy, dims: Any = None, *rest: Any, **options: Any) -> Any:
    if not dims:
        return None

    def pool(values: Tensor) -> Any:
        return op(values, dims, *rest, **options)

    axes = [dim % x.mean.dim() for dim in dims]
    weight = 1 / math.prod(x.mean.shape[axis] for axis in axes) if "mean" in str(op) else 1.0
    if x.is_full and axes == [1]:
        return Noisy(pool(x.mean), pool(x.spread.sum(2)) * weight)
    return _pooled(x._replace(shared=None) if 1 in axes else x, pool, weight)


def _average_pool(op: Operator, x: Noisy, *args: Any) -> Noisy:
    ones = torch.ones_like(x.mean[:1, :1])
    weight = op(ones, *args) / op(ones, *args[:4], divisor_override=1)
    return _pooled(x, lambda values: op(values, *args), weight)


def _adaptive_average_pool(op: Operator, x: Noisy, cells: list[int]) -> Noisy:
    counts = x.mean.new_ones(())
    for size, n in zip(x.mean.shape[-len(cells) :], cells, strict=True):
        edges = torch.arange(n + 1, device=counts.device) * size / n
        counts = counts[..., None] * (edges[1:].ceil() - edges[:-1].floor())
    return _pooled(x, lambda values: op(values, cells), 1 / counts)


def _max_pool(_: Operator, x: Noisy, *args: Any) -> Noisy:
    mean, winners = torch.ops.aten.max_pool2d_with_indices(x.mean, *args)
    return x.mapped(mean, lambda v: v.flatten(-2).gather(-1, winners.flatten(-2)).view_as(mean))


def _pad(op: Operator, x: Noisy, sizes: Any, mode: str = "constant", value: Any = None) -> Noisy:
    return x.mapped(op(x.mean, sizes, mode, value), lambda variances: op(variances, sizes, mode))


RULES: dict[str, Rule] = {
    **named("conv1d conv2d conv3d conv_transpose1d conv_transpose2d", _convolution),
    **named("mean sum", _reduction),
    **named("adaptive_avg_pool1d adaptive_avg_pool2d", _adaptive_average_pool),
    **named("avg_pool2d", _average_pool),
    **named("max_pool2d", _max_pool),
    **named("pad", _pad),
}

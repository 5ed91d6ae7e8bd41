"""How ATen's operators on vectors, and its elementwise ones, map a mean and its spread.

A rule takes the operator and its arguments, of which at least one is noisy. It returns None for a
use that it does not cover. Two noisy arguments count as independent, unless they have one root.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from evidential_pose.propagation.noisy import TINY, Noisy, as_noisy

STEP = 2**-8
"""Of a value. In float32 a slope is then good to about a thousandth."""
Operator = Callable[..., Any]
Rule = Callable[..., Any]


def mean_of(value: Any) -> Any:
    """Return a value without its spread."""
    return value.mean if isinstance(value, Noisy) else value


def _gaussian(op: Operator, *args: Any, **options: Any) -> Noisy:
    drawn = op(*map(mean_of, args), **options)
    return Noisy(torch.zeros_like(drawn), torch.ones_like(drawn))


def _dropout(_: Operator, x: Tensor | Noisy, p: float, train: bool, whole: bool = False) -> Any:
    """Torch divides what it keeps by 1 - p, so dropout is noise of mean 1."""
    if not 0 < p < 1:
        return None if p else x
    power = mean_of(x) * mean_of(x)
    if not isinstance(x, Noisy):
        added = p / (1 - p) * power
        return Noisy(x, added, added if whole else None)
    shared = p / (1 - p) * (power if x.shared is None else power + x.shared) if whole else None
    return x.plus(p / (1 - p) * (power + x.variances), shared)


def _linear(op: Operator, x: Noisy, weight: Tensor, bias: Tensor | None = None) -> Noisy:
    mean = op(x.mean, weight, bias)
    if x.is_full:
        return x.through(mean, weight)
    squares = (weight * weight).T
    return x.mapped(mean, lambda variances: variances @ squares)


def _matmul(op: Operator, a: Noisy | Tensor, b: Noisy | Tensor) -> Noisy:
    if isinstance(a, Noisy) and isinstance(b, Tensor) and b.dim() == 2:
        return _linear(functional.linear, a, b.T)
    a, b = as_noisy(a), as_noisy(b)
    spread = op(a.variances, b.mean * b.mean + b.variances) + op(a.mean * a.mean, b.variances)
    return Noisy(op(a.mean, b.mean), spread)


def _relu(_: Operator, x: Noisy) -> Noisy:
    mean = x.mean.relu()
    active = mean.sign()
    return x.scaled(mean, active, gain=active)


def gaussian_relu(_: Operator, x: Noisy) -> Noisy:
    """Return the exact means and variances for Gaussian input; covariances are linearised."""
    std = x.variances.clamp(min=TINY).sqrt()
    z = (x.mean / std).clamp(-12, 12)
    active, density = torch.special.ndtr(z), (-z * z / 2).exp() / math.sqrt(2 * math.pi)
    # The variance less its linear part, in a form that does not cancel for large z.
    rest = (z * z + 1) * active * (1 - active) + z * density * (1 - 2 * active) - density * density
    linear = x.scaled(x.mean * active + std * density, active)
    return linear.plus(x.variances * rest.clamp(min=0))


def _elementwise(op: Operator, x: Noisy, *args: Any, **options: Any) -> Noisy:
    """The slope is a central difference, because ONNX has no derivatives."""
    mean, step = op(x.mean, *args, **options), STEP * (x.mean.abs() + 1 / 16)
    above, below = (op(x.mean + shift, *args, **options) for shift in (step, -step))
    if x.is_length and "clamp" in str(op):  # Kept from zero, it is still that length.
        return x._replace(mean=mean)
    return x.scaled(mean, (above - below) / (2 * step))


def _combined(mean: Tensor, *pairs: tuple[Any, Tensor]) -> Noisy:
    """Return a function of two operands, given its slope in each."""
    a, *others = [x.scaled(mean, slope) for x, slope in pairs if isinstance(x, Noisy)]
    if not others:
        return a
    [b] = others
    if a.root is not None and a.root is b.root:
        return a.root.scaled(mean, a.slope + b.slope)  # type: ignore[operator]
    if a.is_full and b.is_full:
        return Noisy(mean, a.spread + b.spread)
    return a.plus(b.spread, b.shared) if a.is_full else b.plus(a.spread, a.shared)


def _sum(sign: float) -> Rule:
    def rule(op: Operator, a: Any, b: Any, alpha: float = 1) -> Noisy:
        mean = op(mean_of(a), mean_of(b), **{"alpha": alpha} if alpha != 1 else {})
        one = mean.new_ones(())
        return _combined(mean, (a, one), (b, sign * alpha * one))

    return rule


def _product(op: Operator, a: Any, b: Any) -> Noisy:
    mean = op(mean_of(a), mean_of(b))
    one = mean.new_ones(())
    found = _combined(mean, (a, one * mean_of(b)), (b, one * mean_of(a)))
    return found if found.root else found.plus(a.variances * b.variances)


def _quotient(op: Operator, a: Any, b: Any) -> Noisy:
    mean = op(mean_of(a), mean_of(b))
    if isinstance(b, Noisy) and b.is_length and b.root and b.root is a:
        return _projected(a, mean, [mean], 1 / b.mean)
    return _combined(mean, (a, mean.new_ones(()) / mean_of(b)), (b, -mean / mean_of(b)))


def _length(op: Operator, x: Noisy, order: float = 2, dims: Any = None, keep: bool = False) -> Any:
    if order != 2 or not dims or [dim % x.mean.dim() for dim in dims] != [x.mean.dim() - 1]:
        return None
    unit = functional.normalize(x.mean, dim=-1)
    if x.is_full:
        spread = (unit[:, None] @ x.spread @ unit[..., None])[:, 0]
    else:
        spread = (unit * unit * x.spread).sum(-1, keepdim=True)
    return Noisy(op(x.mean, 2, dims, keep), spread if keep else spread[..., 0], root=x)


def _projected(x: Noisy, mean: Tensor, units: Sequence[Tensor], slope: Tensor) -> Noisy:
    """Take some orthonormal directions of the last axis out of the noise, then scale it."""
    basis = torch.stack([unit.expand_as(mean) for unit in units], -1)
    if x.is_full:
        eye = torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
        return x.through(mean, slope[..., None] * (eye - basis @ basis.mT))
    along = basis.mT @ (x.spread[..., None] * basis)
    left = x.spread * (1 - 2 * basis.square().sum(-1)) + (basis @ along * basis).sum(-1)
    spread = left.clamp(min=0) * slope * slope
    return Noisy(
        mean, spread, None if x.shared is None else spread * x.shared / x.spread.clamp(min=TINY)
    )


def _standardised(x: Noisy, shape: Sequence[int], eps: float) -> Noisy:
    """Bring the last axis of this view to mean 0 and variance 1."""
    view = x if tuple(shape) == x.mean.shape else _rearranged(torch.reshape, x, shape)
    variance, level = torch.var_mean(view.mean, -1, correction=0, keepdim=True)
    slope, root = (variance + eps).rsqrt(), shape[-1] ** -0.5
    mean = (view.mean - level) * slope
    found = _projected(view, mean, [mean.new_full((), root), mean * root], slope)
    return found if view is x else _rearranged(torch.reshape, found, x.mean.shape)


def _layer_norm(
    op: Operator,
    x: Noisy,
    shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Noisy:
    plain = _standardised(x, [*x.mean.shape[: -len(shape)], math.prod(shape)], eps)
    return plain if weight is None else plain.scaled(op(x.mean, shape, weight, bias, eps), weight)


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.dim() - 2))


def _group_norm(
    op: Operator,
    x: Noisy,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Noisy:
    plain = _standardised(x, [x.mean.shape[0], groups, math.prod(x.mean.shape[1:]) // groups], eps)
    if weight is None:
        return plain
    return plain.scaled(op(x.mean, groups, weight, bias, eps), _per_channel(weight, x.mean))


def _batch_norm(op: Operator, x: Noisy, *args: Any) -> Noisy | None:
    weight, _, _, variance, from_batch, _, eps, _ = args
    if from_batch:
        return None
    slope = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return x.scaled(op(x.mean, *args), _per_channel(slope, x.mean))


def _softmax(op: Operator, x: Noisy, dim: int, *args: Any) -> Noisy:
    p = op(x.mean, dim, *args)
    if x.is_full and dim % 2:
        return x.through(p, p.diag_embed() - p[..., None] * p[:, None])
    v = x.variances
    return Noisy(p, p * p * ((1 - 2 * p) * v + (p * p * v).sum(dim, keepdim=True)))


def _rearranged(op: Operator, x: Noisy, *args: Any, **options: Any) -> Any:
    """For operators that only pick and move elements."""
    args = tuple(map(mean_of, args))

    def move(values: Tensor) -> Any:
        return op(values, *args, **options)

    mean = move(x.mean)
    if not isinstance(mean, Tensor):
        return [_rearranged(lambda v, k=k: move(v)[k], x) for k in range(len(mean))]
    if x.is_length:
        return x.mapped(mean, move)._replace(root=x.root)
    if x.is_full and mean.dim() == 2:
        count, size = x.mean.shape
        places = move(torch.arange(count * size, device=mean.device).reshape(count, size).double())
        rows, columns = places.long() // size, places.long() % size
        if bool((rows == rows[:, :1]).all()):
            return Noisy(mean, x.spread[rows[..., None], columns[..., None], columns[:, None]])
    return x.mapped(mean, move)


def _joined(op: Operator, values: Sequence[Tensor | Noisy], dim: int = 0) -> Noisy:
    parts = list(map(as_noisy, values))
    mean = op([part.mean for part in parts], dim)
    if mean.dim() == 2 and dim % 2 and any(part.is_full for part in parts):
        return Noisy(mean, torch.vmap(torch.block_diag)(*(p.widened().spread for p in parts)))
    shared = None
    if any(part.shared is not None for part in parts):
        shared = op([0 * p.variances if p.shared is None else p.shared for p in parts], dim)
    return Noisy(mean, op([part.variances for part in parts], dim), shared)


def _of_the_mean(op: Operator, *args: Any, **options: Any) -> Any:
    """For operators that look at no more than the shape."""
    return op(*map(mean_of, args), **options)


def named(names: str, rule: Rule) -> dict[str, Rule]:
    """Return a table's rows for operators that share a rule."""
    return dict.fromkeys(names.split(), rule)


SOURCES = {
    "dropout": _dropout,
    "feature_dropout": lambda *args: _dropout(*args, whole=True),  # type: ignore[misc]
    **named("randn randn_like", _gaussian),
}
"""These make noise where there was none."""
RULES = {
    **SOURCES,
    "linear": _linear,
    "relu": _relu,
    "add": _sum(1),
    "sub": _sum(-1),
    "mul": _product,
    "div": _quotient,
    "linalg_vector_norm": _length,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "softmax": _softmax,
    **named("matmul mm bmm", _matmul),
    **named("cat concat stack", _joined),
    **named(
        "leaky_relu prelu relu6 elu selu celu gelu silu mish softplus tanh sigmoid", _elementwise
    ),
    **named("hardtanh hardswish hardsigmoid clamp clamp_min clamp_max abs neg rsub", _elementwise),
    **named("exp log sqrt rsqrt pow square reciprocal sin cos erf", _elementwise),
    **named("view reshape flatten unflatten squeeze unsqueeze permute transpose t mT", _rearranged),
    **named("slice select narrow split split_with_sizes chunk unbind flip roll", _rearranged),
    **named("expand expand_as view_as contiguous clone alias detach to type_as", _rearranged),
    **named("upsample_nearest1d upsample_nearest2d pixel_shuffle", _rearranged),
    **named("sym_size zeros_like ones_like new_zeros new_ones", _of_the_mean),
}

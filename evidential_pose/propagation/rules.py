"""How each kind of layer maps a mean and its spread.

A spread is None (no noise yet), variances in the mean's shape, or for (n, d) means an (n, d, d)
covariance. A rule keeps the form that it is given.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from evidential_pose.propagation.noise import AdditiveNoise, MultiplicativeNoise

Moments = tuple[Tensor, Tensor]
Rule = Callable[[Any, Tensor, Tensor], Moments]


def is_full(mean: Tensor, spread: Tensor) -> bool:
    """Tell a covariance from variances."""
    return spread.dim() > mean.dim()


def _variances(mean: Tensor, spread: Tensor) -> Tensor:
    return spread.diagonal(dim1=-2, dim2=-1) if is_full(mean, spread) else spread


def _scaled(mean: Tensor, spread: Tensor, slope: Tensor) -> Tensor:
    if is_full(mean, spread):
        return spread * slope[..., :, None] * slope[..., None, :]
    return spread * (slope * slope)


def _added(mean: Tensor, spread: Tensor, variances: Tensor) -> Tensor:
    return spread + (variances.diag_embed() if is_full(mean, spread) else variances)


def noise(layer: nn.Module, mean: Tensor, spread: Tensor | None) -> Tensor:
    """Return the spread after a noise layer, which leaves the mean alone."""
    if isinstance(layer, AdditiveNoise):
        variances = torch.full_like(mean, layer.std**2)
    else:
        assert isinstance(layer, MultiplicativeNoise | nn.Dropout)
        # torch divides what it keeps by 1 - p, so dropout is noise of mean 1.
        relative = layer.p / (1 - layer.p) if isinstance(layer, nn.Dropout) else layer.std**2
        power = mean * mean if spread is None else mean * mean + _variances(mean, spread)
        variances = relative * power
    return variances if spread is None else _added(mean, spread, variances)


def _linear(layer: nn.Linear, mean: Tensor, spread: Tensor) -> Moments:
    weight = layer.weight
    if is_full(mean, spread):
        return layer(mean), weight @ spread @ weight.T
    return layer(mean), spread @ (weight * weight).T


def _convolution(layer: Any, mean: Tensor, spread: Tensor) -> Moments:
    squared = {"weight": layer.weight * layer.weight}
    if layer.bias is not None:
        squared["bias"] = torch.zeros_like(layer.bias)
    return layer(mean), functional_call(layer, squared, spread)


def _relu(layer: nn.ReLU, mean: Tensor, spread: Tensor) -> Moments:
    output = mean.relu()
    active = output.sign()
    return output, _scaled(mean, spread, active) if is_full(mean, spread) else spread * active


def gaussian_relu(layer: nn.Module, mean: Tensor, spread: Tensor) -> Moments:
    """Return the exact means and variances for Gaussian input; covariances are linearised."""
    variance = _variances(mean, spread)
    std = variance.clamp(min=1e-24).sqrt()
    z = (mean / std).clamp(-12, 12)
    active, density = torch.special.ndtr(z), (-z * z / 2).exp() / math.sqrt(2 * math.pi)
    # The variance less its linear part, in a form that does not cancel for large z.
    rest = (z * z + 1) * active * (1 - active) + z * density * (1 - 2 * active) - density * density
    linear = _scaled(mean, spread, active)
    return mean * active + std * density, _added(mean, linear, variance * rest.clamp(min=0))


def _elementwise(layer: nn.Module, mean: Tensor, spread: Tensor) -> Moments:
    output, pull_back, *_ = torch.func.vjp(lambda x: layer(x.clone()), mean)
    return output, _scaled(mean, spread, pull_back(torch.ones_like(mean))[0])


def _softmax(layer: nn.Softmax, mean: Tensor, spread: Tensor) -> Moments:
    p = layer(mean)
    if is_full(mean, spread):
        jacobian = p.diag_embed() - p[..., :, None] * p[..., None, :]
        return p, jacobian @ spread @ jacobian
    return p, p * p * ((1 - 2 * p) * spread + (p * p * spread).sum(layer.dim or 1, keepdim=True))


def _batch_norm(layer: Any, mean: Tensor, spread: Tensor) -> Moments:
    slope = (layer.running_var + layer.eps).rsqrt() * (layer.weight if layer.affine else 1)
    return layer(mean), _scaled(mean, spread, slope.reshape(-1, *[1] * (mean.dim() - 2)))


def _average_pool(layer: nn.AvgPool2d, mean: Tensor, spread: Tensor) -> Moments:
    window = (layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode)
    ones = torch.ones_like(mean[:1, :1])
    weight = layer(ones) / functional.avg_pool2d(ones, *window, divisor_override=1)
    return layer(mean), layer(spread) * weight


def _adaptive_average_pool(layer: nn.AdaptiveAvgPool2d, mean: Tensor, spread: Tensor) -> Moments:
    output = layer(mean)
    rows, columns = (
        mean.new_tensor([-(-(k + 1) * size // cells) - k * size // cells for k in range(cells)])
        for size, cells in zip(mean.shape[-2:], output.shape[-2:], strict=True)
    )
    return output, layer(spread) / (rows[:, None] * columns)


def _max_pool(layer: nn.MaxPool2d, mean: Tensor, spread: Tensor) -> Moments:
    window = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode)
    output, winners = functional.max_pool2d(mean, *window, return_indices=True)
    return output, spread.flatten(2).gather(2, winners.flatten(2)).view_as(output)


def _rearrangement(layer: nn.Module, mean: Tensor, spread: Tensor) -> Moments:
    output = layer(mean)
    return output, spread if output.shape == mean.shape else layer(_variances(mean, spread))


NOISE_LAYERS = (nn.Dropout, AdditiveNoise, MultiplicativeNoise)
RULES: dict[type[nn.Module], Rule] = {
    nn.Linear: _linear,
    nn.ReLU: _relu,
    nn.Softmax: _softmax,
    nn.AvgPool2d: _average_pool,
    nn.AdaptiveAvgPool2d: _adaptive_average_pool,
    nn.MaxPool2d: _max_pool,
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d), _convolution),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d), _batch_norm),
    **dict.fromkeys((nn.Flatten, nn.Unflatten, nn.Identity, nn.Upsample), _rearrangement),
    **dict.fromkeys((nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU), _elementwise),
    **dict.fromkeys((nn.Softplus, nn.Tanh, nn.Sigmoid), _elementwise),
}

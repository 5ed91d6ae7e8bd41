"""Run a whole nn.Sequential by the rules, or by sampling."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from evidential_pose.errors import SettingsError
from evidential_pose.propagation.rules import (
    NOISE_LAYERS,
    RULES,
    Moments,
    gaussian_relu,
    is_full,
    noise,
)


def propagate(
    layers: Iterable[nn.Module],
    mean: Tensor,
    spread: Tensor | None = None,
    *,
    full: bool = False,
    exact_relu: bool = False,
) -> Moments:
    """Return the mean and spread after supported layers that are not nested."""
    for layer in layers:
        if isinstance(layer, NOISE_LAYERS):
            spread = noise(layer, mean, spread)
        elif spread is None:
            mean = layer(mean)
        else:
            rule = gaussian_relu if exact_relu and type(layer) is nn.ReLU else RULES[type(layer)]
            mean, spread = rule(layer, mean, _widened(mean, spread) if full else spread)
    spread = torch.zeros_like(mean) if spread is None else spread
    return mean, _widened(mean, spread) if full else spread


def _widened(mean: Tensor, spread: Tensor) -> Tensor:
    return spread.diag_embed() if mean.dim() == 2 and not is_full(mean, spread) else spread


def _flattened(model: nn.Module, name: str = "") -> Iterator[nn.Module]:
    if isinstance(model, nn.Sequential) and type(model).forward is nn.Sequential.forward:
        for index, layer in enumerate(model):
            yield from _flattened(layer, f"{name}[{index}]")
        return
    known = type(model) in RULES or type(model) in NOISE_LAYERS
    blends = isinstance(model, nn.Upsample) and model.mode != "nearest"
    if not known or blends or not getattr(model, "track_running_stats", True):
        supported = ", ".join(kind.__name__ for kind in (*NOISE_LAYERS, *RULES))
        raise SettingsError(
            f"no variance rule for model{name}, {type(model).__name__}({model.extra_repr()}); "
            f"there are rules for {supported} (nearest upsampling and running statistics only)"
        )
    yield model


class Propagation(nn.Module):
    """A model's layers, sharing its weights, as a map from an input to a mean and a spread.

    With `full`, vectors carry a covariance; feature maps always carry variances alone. With
    `exact_relu`, a ReLU takes the moments of a Gaussian input instead of its slope at the mean.
    The model is put in evaluation mode.
    """

    def __init__(
        self, model: nn.Sequential, *, full: bool = False, exact_relu: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_flattened(model))
        self.full, self.exact_relu = full, exact_relu
        self.eval()

    def forward(self, x: Tensor, spread: Tensor | None = None) -> Moments:
        """`spread` is that of the input, if it has any."""
        return propagate(self.layers, x, spread, full=self.full, exact_relu=self.exact_relu)


def sample_moments(model: nn.Module, x: Tensor, samples: int, *, full: bool = False) -> Moments:
    """Return the moments by MC dropout, in one batch: the reference for `Propagation`."""
    modes = {layer: layer.training for layer in model.modules()}
    try:
        for layer in modes:
            layer.training = isinstance(layer, NOISE_LAYERS)
        outputs = model(x.repeat(samples, *[1] * (x.dim() - 1))).unflatten(0, (samples, -1))
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    mean = outputs.mean(0)
    if not full:
        return mean, outputs.var(0)
    centred = (outputs - mean).transpose(0, 1)
    return mean, centred.mT @ centred / (samples - 1)

"""Noise layers, and sampling with them. Like dropout, they act only in training mode."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evidential_pose.errors import SettingsError

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class _Noise(nn.Module):
    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std


class AdditiveNoise(_Noise):
    """x + z, with z Gaussian and of mean 0."""

    def forward(self, x: Tensor) -> Tensor:
        return x + self.std * torch.randn_like(x) if self.training else x


class MultiplicativeNoise(_Noise):
    """x z, with z Gaussian and of mean 1."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.std * torch.randn_like(x)) if self.training else x


def with_noise(model: ModuleT, after: Mapping[str, nn.Module]) -> ModuleT:
    """Return a model that shares these weights, and has a noise layer after each named layer."""
    noisy = copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})
    layers = dict(noisy.named_modules())
    for name, noise in after.items():
        if not name or name not in layers:
            above = name.rpartition(".")[0] if name.rpartition(".")[0] in layers else ""
            choices = (f"{above}.{n}".lstrip(".") for n, _ in layers[above].named_children())
            raise SettingsError(f"the model has no layer {name!r}; it has {', '.join(choices)}")
        above, _, last = name.rpartition(".")
        setattr(layers[above], last, _Then(layers[name], noise).train(model.training))
    return noisy


class _Then(nn.Module):
    def __init__(self, layer: nn.Module, noise: nn.Module) -> None:
        super().__init__()
        self.layer, self.noise = layer, noise

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.noise(self.layer(*args, **kwargs))


@contextmanager
def only_noise(model: nn.Module) -> Iterator[None]:
    """Turn all noise on, and leave the other layers in evaluation mode."""
    modes = {layer: layer.training for layer in model.modules()}
    try:
        for layer in modes:
            layer.training = isinstance(layer, _Noise)
        with _Dropping():
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


class _Dropping(TorchFunctionMode):
    """Turns on every kind of dropout, whether a layer or a bare call."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", ""):
            kwargs = kwargs | {name: True for name in ("training", "train") if name in kwargs}
            args = (*args[:2], True) if len(args) == 3 else args
        return func(*args, **kwargs)


def sample_moments(
    model: nn.Module, x: Tensor, samples: int, *, full: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the moments by MC dropout, in one batch: the reference for `Propagation`."""
    with only_noise(model):
        outputs = model(x.repeat(samples, *[1] * (x.dim() - 1)))
    outputs = last_tensor(outputs).unflatten(0, (samples, -1))
    mean = outputs.mean(0)
    if not full:
        return mean, outputs.var(0)
    centred = (outputs - mean).transpose(0, 1)
    return mean, centred.mT @ centred / (samples - 1)


def last_tensor(outputs: Any) -> Tensor:
    """Return a model's output. Of transformers' named outputs, that is the pooled one or logits."""
    found = list(outputs.values())[-1] if isinstance(outputs, Mapping) else outputs
    if not isinstance(found, Tensor):
        raise SettingsError(f"the model returns a {type(found).__name__}; have it return a tensor")
    return found

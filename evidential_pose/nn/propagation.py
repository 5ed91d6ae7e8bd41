"""Mean and variance through a dropout network in one pass (after Postels et al.)."""

from torch import Tensor, nn


def dropout_mlp(inputs: int, width: int, depth: int, dropout: float) -> nn.Sequential:
    """Return `depth` blocks of affine map, ReLU and dropout."""
    layers: list[nn.Module] = []
    for size in [inputs] + [width] * (depth - 1):
        layers += [nn.Linear(size, width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers)


def propagate(layers: nn.Sequential, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance that dropout gives the outputs of a `dropout_mlp`."""
    variance = None
    for layer in layers:
        if isinstance(layer, nn.Dropout):
            odds = layer.p / (1 - layer.p)
            noise = odds * mean * mean
            variance = noise if variance is None else variance * (1 + odds) + noise
            continue
        mean = layer(mean)
        if variance is not None and isinstance(layer, nn.Linear):
            variance = variance @ (layer.weight * layer.weight).T
        elif variance is not None:
            variance = variance * mean.sign()
    assert variance is not None
    return mean, variance

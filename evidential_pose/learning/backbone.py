"""The dropout backbone: a perceptron, with a convolutional stem where there is an image."""

import torch
from torch import Tensor, nn

from evidential_pose.propagation.noisy import Noisy
from evidential_pose.propagation.trace import Traces

EMBEDDING = 64


def dropout_mlp(inputs: int, width: int, depth: int, dropout: float) -> nn.Sequential:
    """Return `depth` blocks of affine map and ReLU, with dropout after the last two."""
    layers: list[nn.Module] = []
    for block in range(depth):
        layers += [nn.Linear(width if block else inputs, width), nn.ReLU()]
        if dropout and block >= depth - 2:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers)


def convolutional_stem(shape: tuple[int, int, int], dropout: float) -> nn.Sequential:
    """Return strided convolutions that take a (channels, height, width) image to a vector."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 6:
        wider = min(16 * 2 ** (len(layers) // 2), 32)
        layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
        channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
    if len(layers) > 2 and dropout:
        layers.insert(-2, nn.Dropout(dropout))
    stem = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, EMBEDDING))
    for layer in stem:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return stem


class Backbone(nn.Module):
    """From inputs to the last hidden layer."""

    def __init__(
        self,
        inputs: int,
        width: int,
        depth: int,
        dropout: float,
        image: tuple[int, int, int] | None = None,
    ) -> None:
        super().__init__()
        self.inputs, self.width, self._traces = inputs, width, Traces()
        self.stem = image and convolutional_stem(image, dropout)
        self.layers = dropout_mlp(inputs + (EMBEDDING if image else 0), width, depth, dropout)

    def forward(self, x: Tensor, image: Tensor | None = None) -> Tensor:
        if self.stem:
            x = torch.cat([x, self.stem(image)], -1)
        hidden: Tensor = self.layers(x)
        return hidden

    def moments(
        self, x: Tensor, image: Tensor | None = None, variance: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the hidden layer's mean, and its variance from dropout and from the input's."""
        given = x if variance is None else Noisy(x, variance)
        return self._traces.moments(self, *[given] if image is None else [given, image])

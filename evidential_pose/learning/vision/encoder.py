"""From a frame's pixels, or its features, to a backbone's embedding and that one's variance."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from evidential_pose.learning.vision.pretrained import Pretrained
from evidential_pose.model.inputs import InputDescription
from evidential_pose.propagation.noise import last_tensor
from evidential_pose.propagation.trace import Traces

DROPOUT = 0.1
"""Assumed on the embedding of a network that has no noise of its own."""


def resampling(centre: Tensor, extent: Tensor, size: int, side: int) -> Tensor:
    """Return (n, side, size) weights that take a stretch of an axis to `side` pixels.

    Both are (n, 1) shares of the axis. The tent widens with the step, against aliasing.
    """
    outputs = (torch.arange(side, device=centre.device) + 0.5) / side - 0.5
    places = size * (centre + extent * outputs)
    reach = (size * extent / side).clamp(min=1)[..., None]
    gaps = places[..., None] - (torch.arange(size, device=centre.device) + 0.5)
    weights = (1 - gaps.abs() / reach).relu()
    return weights / weights.sum(-1, keepdim=True).clamp(min=0.5)


class Embedding(nn.Module):
    """A network whose feature map or tokens, if it ends in any, are pooled to a vector."""

    def __init__(self, network: nn.Module, keeps_place: bool) -> None:
        super().__init__()
        self.network, self.keeps_place = network, keeps_place

    def forward(self, x: Tensor) -> Tensor:
        found = last_tensor(self.network(x))
        if found.dim() < 4:
            return found.mean(1) if found.dim() == 3 else found
        parts = [found.mean((2, 3))]
        if self.keeps_place:  # A pose is to come from it, so it must say where each feature is.
            rows, columns = (torch.linspace(-1, 1, n, device=x.device) for n in found.shape[2:])
            parts += [(found * ramp).mean((2, 3)) for ramp in (rows[:, None], columns)]
        return torch.cat(parts, 1)


class ImageEncoder(nn.Module):
    """Cuts the crop, and runs the backbone."""

    def __init__(self, network: nn.Module, inputs: InputDescription, side: int) -> None:
        super().__init__()
        self.embedding = Embedding(network, keeps_place=not inputs.takes_pose)
        self.names = ["pixels", *["box"] * bool(inputs.crop)] if inputs.image else ["features"]
        self._side, self._is_pretrained = side, isinstance(network, Pretrained)
        self._unit = 1.0 if inputs.image and inputs.image.kind == "depth" else 1 / 255
        self._traces = Traces()
        self.is_noisy = not self._is_pretrained
        """Until the first embedding shows that it is not."""

    def view(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return what the backbone is shown."""
        if "pixels" not in self.names:
            return inputs["features"].float()
        image = inputs["pixels"].permute(0, 3, 1, 2).float()
        if "box" in self.names or self._is_pretrained:
            whole = image.new_tensor([[0.5, 0.5, 1, 1]])
            x, y, width, height = (inputs["box"] if "box" in self.names else whole).split(1, 1)
            rows = resampling(y, height, image.shape[2], self._side)
            columns = resampling(x, width, image.shape[3], self._side)
            image = rows[:, None] @ image @ columns[:, None].mT
        return image * self._unit

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        if self.is_noisy:
            return self._traces.moments(self.embedding, self.view(inputs))
        mean = self.embedding(self.view(inputs))
        return mean, DROPOUT / (1 - DROPOUT) * mean * mean

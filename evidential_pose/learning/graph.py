"""What a model file's graph does: from named inputs to the network's named terms."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from evidential_pose.core.network import Terms
from evidential_pose.learning.image_encoder import IMAGE_FEATURES, SmallEncoder
from evidential_pose.learning.scaling import Scaling

VISION_INPUTS = ("look", "scene", "look_variance", "scene_variance")
"""The numbers that come from a backbone."""
IMAGE_SAMPLE = 2048
"""About this many images are enough to find their level and spread."""


class Encoder(nn.Module):
    """Scales some inputs into the network's `x`, and passes others on as its context."""

    def __init__(
        self, inputs: Mapping[str, Tensor], described: Sequence[str], passed: Sequence[str] = ()
    ) -> None:
        """Fit to the training inputs. With a context, features go into it and add their sizes."""
        super().__init__()
        self.described = [name for name in described if name in inputs]
        self.passed = list(passed)
        self.variances = [name for name in VISION_INPUTS[2:] if name in inputs]
        sizes = {name: inputs[name][0].numel() for name in self.described}
        self.image = None
        if "image" in sizes:
            _, channels, height, width = inputs["image"].shape
            self.image, sizes["image"] = SmallEncoder((channels, height, width)), IMAGE_FEATURES
            self.image.to(inputs["image"].device)
            self.image.fit(inputs["image"][:: 1 + len(inputs["image"]) // IMAGE_SAMPLE])
        self.groups = [name for name, size in sizes.items() for _ in range(size)]
        """The input that each column of `x` comes from."""
        numbers = self._describe(inputs)[0]
        self.scaling = Scaling(len(self.groups)).to(numbers.device)
        self.scaling.fit(numbers)
        self.features = slice(0)
        """The columns of the features and the look, in which a bias may be linear."""
        linear = [k for k, name in enumerate(self.groups) if name in ("features", "look")]
        if passed and linear:
            self.features = slice(linear[0], linear[-1] + 1)
            self.groups += ["magnitudes"] * len(linear)

    @property
    def names(self) -> list[str]:
        """The inputs that it takes."""
        return self.described + self.passed + self.variances

    def _describe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        parts, context = {name: inputs[name] for name in self.described}, {}
        if self.image:
            parts["image"], context["image"] = self.image(inputs["image"])
        # The track's features need no float64, and each cast is one more operator to run.
        kind = torch.float64 if parts.keys() & {"features", "image"} else torch.float32
        return torch.cat([part.flatten(1).to(kind) for part in parts.values()], -1), context

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        numbers, context = self._describe(inputs)
        x = self.scaling(numbers)
        if self.features.stop:
            context["features"] = x[:, self.features]
            x = torch.cat([x, context["features"].abs()], -1)
        if self.variances:  # The look and the scene lie side by side.
            variances = torch.cat([inputs[name] for name in self.variances], 1)
            columns = slice(start := self.groups.index("look"), start + variances.shape[1])
            variances = variances * self.scaling.slope(numbers)[:, columns].square()
            context["variance"] = pad(variances, (start, len(self.groups) - columns.stop))
        return x, context | {name: inputs[name] for name in self.passed}


class Graph(nn.Module):
    """The encoder, then a network, whose point becomes a step from the anchor."""

    def __init__(
        self, encoder: Encoder, network: nn.Module, to_step: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.encoder, self.network, self.to_step = encoder, network, to_step

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        x, context = self.encoder(inputs)
        terms: Terms[Tensor] = self.network(x, **context)
        return vars(terms) | {"point": self.to_step(terms.point)}


class VisionGraph(nn.Module):
    """An image encoder with its readout, then the graph that takes its numbers."""

    def __init__(self, vision: nn.Module, head: Graph) -> None:
        super().__init__()
        self.vision, self.head = vision, head

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = self.head(inputs | self.vision(inputs))
        return found

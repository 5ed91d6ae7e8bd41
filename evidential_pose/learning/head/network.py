"""The default network: a dropout backbone under a Normal-Inverse-Wishart head."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from evidential_pose.core.network import Terms
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.head.evidence import Evidence
from evidential_pose.learning.head.means import Mean
from evidential_pose.learning.head.scale import Scale


class EvidentialNetwork(nn.Module):
    """From scaled inputs to a point and the terms of its uncertainty."""

    used: Tensor
    blur: Tensor
    """The noise that `loss` adds to each input in training, in standard deviations."""

    def __init__(self, backbone: Backbone, mean: Callable[[int, int], Mean]) -> None:
        """`mean` builds the head's location part from the sizes of the hidden layer and basis."""
        super().__init__()
        self.backbone, inputs, width = backbone, backbone.inputs, backbone.width
        self.evidence = Evidence(inputs, width)
        self.mean = mean(width, self.evidence.size)
        self.scale = Scale(inputs + width, self.mean.manifold.dim, self.mean.rates)
        self.register_buffer("used", torch.ones(inputs))
        self.register_buffer("blur", torch.zeros(inputs))

    def loss(self, x: Tensor, target: Tensor, **context: Tensor) -> Tensor:
        """Return the (n,) loss that trains mean and scale together."""
        x = (x + self.blur * torch.randn_like(x) if self.training else x) * self.used
        hidden = self.backbone(x, context.get("image"))
        error = self.mean.manifold.minus(target, self.mean(hidden, None, context).point)
        return self.scale.loss(torch.cat([x, hidden], -1), error.float())

    def forward(self, x: Tensor, **context: Tensor) -> Terms[Tensor]:
        confined = self.evidence.confine(x)
        seen = confined * self.used
        variances = context["variance"] * self.used if "variance" in context else None
        hidden, variance = self.backbone.moments(seen, context.get("image"), variances)
        basis = self.evidence.basis(x, hidden)
        if self.evidence.is_watching:
            novelty = self.evidence(basis, x - confined).double()
        else:
            novelty = self.evidence.of_hidden(hidden).double()
        point, propagated = self.mean(hidden, basis, context, variance)
        factor, size, tail = self.scale(torch.cat([seen, hidden], -1))
        return Terms(
            point=point.double(),
            noise=_gram(factor),
            # The conjugate layer has one noise matrix. The local one is a guess away from the data.
            evidential=novelty[..., None] * _gram(self.scale.constant),
            propagated=propagated.double(),
            novelty=novelty,
            size=size.double(),
            tail=tail.double(),
        )


def _gram(factor: Tensor) -> Tensor:
    """Return F F' in float64, where rounding cannot make it indefinite."""
    factor = factor.double()
    return factor @ factor.mT

"""The default network: a dropout backbone under a Normal-Inverse-Wishart head."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.nn.backbone import Backbone
from evidential_pose.nn.evidence import Evidence
from evidential_pose.nn.means import Located, Mean
from evidential_pose.nn.scale import Scale


class Terms(NamedTuple):
    """A prediction before calibration. Matrices are float64, along the manifold's axes."""

    point: Tensor
    noise: Tensor
    """The Student-t's scale matrix."""
    evidential: Tensor
    """The variance of the mean under the last layer's posterior."""
    propagated: Tensor
    """The variance of the mean under dropout."""
    novelty: Tensor
    size: Tensor
    tail: Tensor
    step: Tensor | None = None
    quaternion: Tensor | None = None
    """These two are `Located.correction`."""
    floor: Tensor | None = None
    """The covariance of the offset that stays for a whole run."""


class EvidentialNetwork(nn.Module):
    """From scaled inputs to a point and the terms of its uncertainty."""

    used: Tensor

    def __init__(self, backbone: Backbone, mean: Callable[[int, int], Mean]) -> None:
        """`mean` builds the head's location part from the sizes of the hidden layer and basis."""
        super().__init__()
        self.backbone, inputs, width = backbone, backbone.inputs, backbone.width
        self.evidence = Evidence(inputs, width)
        self.mean = mean(width, self.evidence.size)
        self.scale = Scale(inputs + width, self.mean.manifold.dim)
        self.register_buffer("used", torch.ones(inputs))

    def error(self, located: Located, target: Tensor) -> Tensor:
        """Return the (n, dim) error along the axes of the predicted scale."""
        error = self.mean.manifold.minus(target, located.point).float()
        return error if located.frame is None else (error[..., None] * located.frame).sum(-2)

    def loss(self, x: Tensor, target: Tensor, *context: Tensor) -> Tensor:
        """Return the (n,) loss that trains mean and scale together."""
        x = x * self.used
        hidden = self.backbone(x, context)
        error = self.error(self.mean(hidden, None, context), target)
        return self.scale.loss(torch.cat([x, hidden], -1), error)

    def forward(self, x: Tensor, *context: Tensor) -> Terms:
        confined = self.evidence.confine(x)
        seen = confined * self.used
        hidden, variance = self.backbone.moments(seen, context)
        basis = self.evidence.basis(x, hidden)
        novelty = self.evidence(basis, x - confined).double()
        point, frame, propagated, correction = self.mean(hidden, basis, context, variance)
        factor, size, tail = self.scale(torch.cat([seen, hidden], -1))
        constant = self.scale.constant
        if frame is not None:
            factor, constant = frame @ factor, frame @ constant
            correction = (*correction, _gram(frame * self.scale.floor))
        # The conjugate layer has one noise matrix. The local one is a guess away from the data.
        evidential = novelty[..., None] * _gram(constant)
        return Terms(
            point, _gram(factor), evidential, propagated.double(), novelty, size, tail, *correction
        )


def _gram(factor: Tensor) -> Tensor:
    """Return F F' in float64, where rounding cannot make it indefinite."""
    factor = factor.double()
    return factor @ factor.mT

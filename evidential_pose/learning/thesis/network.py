"""The Normal-Inverse-Gamma head and its loss (Amini et al.), over any manifold's distances."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from evidential_pose.core.network import Terms
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.manifolds import SE3, SO3, Manifold
from evidential_pose.learning.thesis.distances import distances, groups_of_axes
from evidential_pose.learning.thesis.quaternions import to_hemisphere
from evidential_pose.settings import ThesisSettings

FLOOR = 1e-6
"""Keeps nu, alpha - 1 and beta off zero, where softplus underflows."""


def evidential_loss(
    distance: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor, weight: Tensor | float
) -> Tensor:
    """Return the negative log evidence plus the weighted regulariser, elementwise."""
    omega = 2 * beta * (1 + nu)
    likelihood = (
        (math.pi / nu).log() / 2
        - alpha * omega.log()
        + (alpha + 0.5) * (distance * distance * nu + omega).log()
        + alpha.lgamma()
        - (alpha + 0.5).lgamma()
    )
    loss: Tensor = likelihood + weight * distance * (2 * nu + alpha)
    return loss


class ThesisNetwork(nn.Module):
    """Regresses a point, and nu, alpha and beta for each group of axes."""

    weights: Tensor
    spread: Tensor

    def __init__(self, backbone: Backbone, manifold: Manifold, settings: ThesisSettings) -> None:
        super().__init__()
        self.backbone, self.manifold, self.settings = backbone, manifold, settings
        groups, rotations = groups_of_axes(manifold, settings)
        self.layer = nn.Linear(backbone.width, manifold.size + 3 * len(rotations))
        weights = [
            settings.rotation_regulariser if turn else settings.regulariser for turn in rotations
        ]
        spread = torch.eye(len(rotations), dtype=torch.float64)[:, groups].diag_embed().flatten(1)
        self.register_buffer("weights", torch.tensor(weights), persistent=False)
        self.register_buffer("spread", spread, persistent=False)

    def _parameters_of(self, x: Tensor, image: Tensor | None) -> tuple[Tensor, ...]:
        output, size = self.layer(self.backbone(x, image)), self.manifold.size
        evidence = softplus(output[:, size:]).clamp(min=FLOOR).chunk(3, -1)
        return self.manifold.normalise(output[:, :size]), *evidence

    def loss(self, x: Tensor, target: Tensor, image: Tensor | None = None, **_: Tensor) -> Tensor:
        """Return the (n,) loss."""
        if isinstance(self.manifold, SO3 | SE3):
            target = torch.cat([target[:, :-4], to_hemisphere(target[:, -4:])], -1)
        point, nu, excess, beta = self._parameters_of(x, image)
        distance = distances(self.manifold, target.float(), point, self.settings)
        return evidential_loss(distance, nu, 1 + excess, beta, self.weights).sum(-1)

    def forward(self, x: Tensor, image: Tensor | None = None, **_: Tensor) -> Terms[Tensor]:
        point, nu, excess, beta = self._parameters_of(x, image)
        aleatoric, dim = beta / excess, self.manifold.dim
        noise, evidential = (
            (variances.double() @ self.spread).reshape(-1, dim, dim)
            for variances in (aleatoric, aleatoric / nu)
        )
        novelty = (1 / nu).mean(-1, keepdim=True).double()
        return Terms(
            point=point.double(),
            noise=noise,
            evidential=evidential,
            propagated=0 * noise,
            novelty=novelty,
            size=torch.zeros_like(novelty),
            tail=torch.zeros_like(novelty),
        )

"""The head for odometry. It is trained on sums of steps, as a filter adds them up."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from evidential_pose.core.network import Terms
from evidential_pose.learning.head.means import Located, Mean
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import Rates, student_t_loss
from evidential_pose.learning.manifolds import Euclidean

CONTEXT = ("motion", "smoothing", "periods")
FIRST_GATE = -3.0
"""A logit. Training starts from the estimator's own step."""


class StepCorrection(Mean):
    """A bias that is linear in the step, and a gated move towards the median velocity's step.

    The first takes up a wrong scale, a slightly turned sensor and a delay; the second, spikes.
    """

    rates = Rates(correlations=0.05, axes=0.5, blocks=0.5)
    linear: Tensor
    blocks: Tensor

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.manifold = Euclidean(6)
        self.gates = nn.Parameter(torch.zeros(width + 1, 2))
        self.register_buffer("linear", torch.zeros(size, 6))
        self.register_buffer("blocks", torch.eye(2).repeat_interleave(3, 1), persistent=False)

    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Mapping[str, Tensor],
        variance: Tensor | None = None,
    ) -> Located:
        gates = torch.addmm(self.gates[0] + FIRST_GATE, hidden, self.gates[1:]).sigmoid()
        gates, smoothing = gates @ self.blocks, context["smoothing"]
        step = torch.addmm(gates * smoothing, context["motion"], self.linear)
        if variance is None:
            return Located(step)
        jacobian = (gates * (1 - gates) * smoothing)[..., None] * (self.gates[1:] @ self.blocks).T
        return Located(step, (jacobian * variance[:, None]) @ jacobian.mT)


class MotionNetwork(EvidentialNetwork):
    """Its terms are for one step, and grow with that step's time as a random walk's do."""

    def loss(self, x: Tensor, target: Tensor, **context: Tensor) -> Tensor:
        """Return the (n,) loss of the summed errors of (n, frames, ...) windows."""
        shape = x.shape[:2]
        x, context = x.flatten(0, 1), {name: v.flatten(0, 1) for name, v in context.items()}
        x = x + self.blur * torch.randn_like(x) if self.training else x
        hidden = self.backbone(x, None)
        errors = target - self.mean(hidden, None, context).point.unflatten(0, shape)
        factor, _, tail = self.scale(torch.cat([x, hidden], -1))
        factor = (factor * context["periods"].sqrt()[..., None]).unflatten(0, shape)
        factor = factor.transpose(1, 2).flatten(2).double()
        root = torch.linalg.cholesky(factor @ factor.mT).float()
        tail = tail.unflatten(0, shape).mean(1)
        return student_t_loss(errors.sum(1), root, tail, self.scale.counted)

    def forward(self, x: Tensor, **context: Tensor) -> Terms[Tensor]:
        terms, periods = super().forward(x, **context), context["periods"].double()[..., None]
        return replace(terms, noise=terms.noise * periods, evidential=terms.evidential * periods)

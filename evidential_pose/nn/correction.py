"""Correct the estimator's pose with a learned, robust, causal filter over its history."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evidential_pose.manifolds import SE3, SO3
from evidential_pose.nn.error_frame import ErrorFrame
from evidential_pose.nn.history_encoder import KEYS, PAST
from evidential_pose.nn.means import Located, Mean

HEAD_OF_AXIS = (0, 0, 1, 2, 2, 2)
"""Across the ray, along it, and rotation: each weighs the past in its own way."""
HEADS = 3
CANDIDATES = 4
"""The pose itself, the median, the weighted mean, and that mean carried forward by the velocity."""
KEY_UNITS = (0.5, 0.5, 0.15, 0.5, 1.0, 1.0)
FIRST_QUERY = (-1.0, -1.0, 0.0, 0.0, -0.5, -0.3)
"""Training starts from a filter that trusts recent poses near the median."""


class Correction(Mean):
    """Move the input pose to a gated mix of the candidates, plus a bias.

    The bias is linear in the features: regressed from the hidden layer, it memorises recordings.
    The context is the history's `Context`, then the scaled features. The point is relative: a
    shift and a turn to apply to the input pose along the parent's axes.
    """

    steady: Tensor
    bias_unit: Tensor
    closed: Tensor
    key_units: Tensor
    first_query: Tensor
    heads: Tensor
    ages: Tensor

    def __init__(self, frame: ErrorFrame, width: int, features: int) -> None:
        super().__init__()
        self.manifold, self.so3, self.frame = SE3(), SO3(), frame
        self.gates = nn.Parameter(torch.zeros(width + 1, 6 * CANDIDATES))
        self.queries = nn.Parameter(torch.zeros(width + 1, HEADS * KEYS))
        self.linear = nn.Parameter(torch.zeros(features + 1, 6))
        self.register_buffer("steady", torch.zeros(6))
        self.register_buffer("bias_unit", torch.zeros(6))
        self.register_buffer("closed", torch.zeros(CANDIDATES))
        tables = {
            "key_units": torch.tensor(KEY_UNITS).repeat(HEADS),
            "first_query": torch.tensor(FIRST_QUERY).repeat(HEADS),
            "heads": torch.eye(HEADS)[list(HEAD_OF_AXIS)],
            "ages": torch.arange(float(PAST))[:, None],
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def allow(self, filtering: bool, steady: Tensor, bias_unit: Tensor) -> None:
        """Open or close the filter's gates, and set the (6,) start and unit of the bias."""
        self.closed[1:] = -1.5 if filtering else -1e4
        self.steady.copy_(steady)
        self.bias_unit.copy_(bias_unit)

    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Sequence[Tensor],
        variance: Tensor | None = None,
    ) -> Located:
        position, quaternion, frame, _, median, velocity, past, keys, features, *_ = context
        queries = self.queries[1:] * self.key_units
        query = torch.addmm((self.queries[0] + self.first_query) * self.key_units, hidden, queries)
        weights = self.heads @ (query.reshape(-1, HEADS, KEYS) @ keys).softmax(-1)
        mean = (weights * past).sum(-1, keepdim=True)
        carried = mean + velocity * (weights @ self.ages)
        offsets = torch.cat([torch.zeros_like(mean), median, mean, carried], -1)
        logits = torch.addmm(self.gates[0] + self.closed.repeat(6), hidden, self.gates[1:])
        gates = logits.reshape(-1, 6, CANDIDATES).softmax(-1)
        mixed = (gates * offsets).sum(-1, keepdim=True)

        linear = self.linear * self.bias_unit
        bias = linear[0] + self.steady
        bias = torch.addmm(bias, features, linear[1:]) if len(linear) > 1 else bias
        step = (frame @ (mixed + bias[..., None])).reshape(-1, 6)
        shift, turn = step.split([3, 3], -1)
        turn = self.so3.exp(turn)
        quaternion = self.so3.multiply(turn, quaternion)
        axes = self.frame((position + shift).detach(), quaternion.detach())
        point = torch.cat([shift, turn], -1)
        if variance is None:
            return Located(point, axes)

        _, plain, forward = gates.split([2, 1, 1], -1)
        values = (plain + forward) * past + (forward * velocity) * self.ages.T
        per_query = (weights * (values - (plain * mean + forward * carried))) @ keys.mT
        slopes = torch.cat([gates * (offsets - mixed), per_query], -1).transpose(0, 1)
        by_axis = (
            self.heads @ queries.reshape(-1, HEADS, KEYS),
            self.gates[1:].reshape(-1, 6, CANDIDATES),
        )
        layers = torch.cat(by_axis[::-1], -1).permute(1, 2, 0)
        jacobian = frame @ (slopes @ layers).transpose(0, 1)
        propagated = (jacobian * variance[:, None]) @ jacobian.mT
        return Located(point, axes, propagated, ((frame @ mixed).flatten(1), quaternion))

"""Correct the estimator's pose with a learned, robust, causal filter over its track."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from evidential_pose.core.track.records import KEYS
from evidential_pose.learning.head.means import Located, Mean
from evidential_pose.learning.head.scale import Rates
from evidential_pose.learning.manifolds import Euclidean

HEAD_OF_AXIS = (0, 0, 1, 2, 2, 2)
"""Across the ray, along it, and rotation: each weighs the past in its own way."""
HEADS = 3
CONTEXT = ("candidates", "doubts", "velocity", "past", "keys", "absent", "ages")
"""The track's features that it mixes. It takes the scaled `features` too, where there are any."""
KEY_UNITS = (0.5, 0.5, 0.3, 0.5, 1.0, 1.0)
"""These bring the keys to a like range."""
FIRST_QUERY = (-1.0, -1.0, 0.0, 0.0, -0.5, -0.3)
"""Training starts from a filter that trusts recent poses near the median."""
FIRST_LAG_GAIN = -2.0
"""Logits for each unit of lag. Moves are too rare for the gates to learn this from zero."""
CLOSED = -1e4
"""A logit that no training opens."""


class Correction(Mean):
    """Step from the anchor to a gated mix of the candidates, plus a bias.

    Two candidates are made here: the window's mean under attention, and that mean carried forward
    by the velocity. The bias is linear in the features: regressed from the hidden layer, it
    memorises recordings.
    """

    rates = Rates(correlations=0.01, axes=0.1, blocks=0.3)
    """Slow, because a run's frames share their errors: there is far less data than it seems."""
    first_gates: Tensor
    steady: Tensor
    bias_unit: Tensor
    key_units: Tensor
    first_query: Tensor
    lagging: Tensor
    heads: Tensor

    def __init__(self, width: int, candidates: int, features: int) -> None:
        super().__init__()
        self.manifold, self.options = Euclidean(6), candidates + 2
        self.gates = nn.Parameter(torch.zeros(width + 1, HEADS * self.options))
        self.queries = nn.Parameter(torch.zeros(width + 1, HEADS * KEYS))
        self.lag_gains = nn.Parameter(torch.zeros(HEADS, 3))
        self.linear = nn.Parameter(torch.zeros(features + 1, 6))
        self.register_buffer("first_gates", torch.zeros(HEADS, self.options))
        self.register_buffer("steady", torch.zeros(6))
        self.register_buffer("bias_unit", torch.zeros(6))
        tables = {
            "key_units": torch.tensor(KEY_UNITS).repeat(HEADS),
            "first_query": torch.tensor(FIRST_QUERY).repeat(HEADS),
            # The attention's mean lags as the median does. The carried mean does not lag.
            "lagging": torch.eye(candidates + 1)[:-1, [*range(candidates), -2, -1]],
            "heads": torch.eye(HEADS)[list(HEAD_OF_AXIS)],
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def pass_through(self) -> None:
        """Leave the input pose as it is."""
        self.first_gates.fill_(CLOSED)[:, 0] = 0
        self.steady.zero_()
        self.bias_unit.zero_()

    def offer(self, hidden: Tensor, context: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the (n, 6, options) steps to choose among, and the attention's weights."""
        first = (self.queries[0] + self.first_query) * self.key_units
        query = torch.addmm(first, hidden, self.queries[1:] * self.key_units)
        logits = query.reshape(-1, HEADS, KEYS) @ context["keys"] + context["absent"]
        weights = logits.softmax(-1)
        mean = (context["past"] @ weights.mT * self.heads).sum(-1, keepdim=True)
        age = self.heads @ (weights * context["ages"]).sum(-1, keepdim=True)
        carried = mean + context["velocity"] * age
        return torch.cat([context["candidates"], mean, carried], -1), weights

    def forward(
        self,
        hidden: Tensor,
        basis: Tensor | None,
        context: Mapping[str, Tensor],
        variance: Tensor | None = None,
    ) -> Located:
        options, weights = self.offer(hidden, context)
        logits = torch.addmm(self.gates[0] + self.first_gates.flatten(), hidden, self.gates[1:])
        lagging = (FIRST_LAG_GAIN + self.lag_gains) @ context["doubts"] @ self.lagging
        gates = self.heads @ (logits.reshape(-1, HEADS, self.options) + lagging).softmax(-1)
        mixed = (gates * options).sum(-1, keepdim=True)
        linear = self.linear * self.bias_unit
        bias = linear[0] + self.steady
        bias = torch.addmm(bias, context["features"], linear[1:]) if len(linear) > 1 else bias
        step = mixed.reshape(-1, 6) + bias
        if variance is None:
            return Located(step)

        # The step's Jacobian in the hidden layer, through both softmaxes.
        _, plain, forward = gates.split([self.options - 2, 1, 1], -1)
        drift = forward * context["velocity"] * context["ages"]
        weights, values = self.heads @ weights, (plain + forward) * context["past"] + drift
        weighted = weights * values
        per_query = (weighted - weights * weighted.sum(-1, keepdim=True)) @ context["keys"].mT
        slopes = torch.cat([gates * (options - mixed), per_query], -1).transpose(0, 1)
        layers = (
            self.gates[1:].reshape(-1, HEADS, self.options),
            (self.queries[1:] * self.key_units).reshape(-1, HEADS, KEYS),
        )
        jacobian = (slopes @ (self.heads @ torch.cat(layers, -1)).permute(1, 2, 0)).transpose(0, 1)
        return Located(step, (jacobian * variance[:, None]) @ jacobian.mT)

"""Describe a window of poses: how noisy it is, and where robust filters would put the pose."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.inputs.history import COLUMNS, WINDOW
from evidential_pose.manifolds import SO3
from evidential_pose.manifolds.base import unit
from evidential_pose.nn.error_frame import ErrorFrame

MEDIANS = (3, 7, 15, WINDOW)
SPANS = (1, 2, 4, 8, 16, 32, WINDOW - 1)
"""Numbers of recent steps over which jumps and gaps are averaged."""
JITTER_SPAN = 8
CANDIDATES = len(MEDIANS) + 3
"""The pose itself, the medians, and two medians carried forward to cancel their lag."""

GROUPS = {
    "timing": 1 + len(SPANS),
    "history": 8 * len(MEDIANS) + 2 * len(SPANS),
    "range": 1,
    "aspect": 3,
    "position": 3,
}
"""The encoder's outputs in order, with their sizes."""


class Context(NamedTuple):
    """What a correction needs besides the network's inputs."""

    pose: Tensor
    frame: Tensor
    """(n, 6, 6) error frame of the pose."""
    offsets: Tensor
    """(n, 6, CANDIDATES) steps from the pose to each candidate, in that frame."""
    jitter: Tensor
    """(n, 6) typical squared step of late, in that frame."""


def _candidate_table() -> Tensor:
    """Return the (medians, candidates) weights that make candidates from medians."""
    table = torch.zeros(len(MEDIANS), CANDIDATES)
    table[:, 1 : len(MEDIANS) + 1] = torch.eye(len(MEDIANS))
    for column, near in ((-2, 1), (-1, 2)):
        reach = (MEDIANS[near] - 1) / (MEDIANS[near + 1] - MEDIANS[near])
        table[near, column], table[near + 1, column] = 1 + reach, -reach
    return table


class HistoryEncoder(nn.Module):
    """Fixed features of a window. Only its axes and units are fitted."""

    units: Tensor
    period: Tensor
    candidates: Tensor
    averages: Tensor
    halves: Tensor

    def __init__(self, frame: ErrorFrame) -> None:
        super().__init__()
        self.frame, self.so3 = frame, SO3()
        self.register_buffer("units", torch.ones(2))
        self.register_buffer("period", torch.ones(()))
        spans = torch.tensor(SPANS)
        tables = {
            "candidates": _candidate_table(),
            "averages": (torch.arange(WINDOW - 1)[:, None] < spans) / spans,
            "halves": torch.eye(2).repeat_interleave(3, 0),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, history: Tensor) -> tuple[Tensor, Context]:
        """Return features and context for (n, HISTORY_SIZE) float64 rows."""
        count, window = history.split([1, WINDOW * COLUMNS], -1)
        gaps, positions, quaternions = window.reshape(-1, WINDOW, COLUMNS).split([1, 3, 4], -1)
        shifts = (positions - positions[:, :1]).float()
        quaternions = unit(quaternions.float())
        position, quaternion = positions[:, 0].float(), quaternions[:, 0]
        pose = torch.cat([position, quaternion], -1)
        frame = self.frame(pose)

        turns = self.so3.divide_all(quaternions, quaternion)
        turns = _on_one_side(turns)
        vectors, scalars = turns.split([3, 1], -1)
        local = torch.cat([torch.cat([shifts, vectors], -1) @ frame, scalars], -1).mT
        medians = torch.cat([_median(local[..., :size]) for size in MEDIANS], -1).mT
        offsets = torch.cat([medians[..., :3], self.so3.log(medians[..., 3:])], -1)

        units = self.halves @ self.units
        squares = (offsets / units).square()
        steps = (local[:, :6, :-1] - local[:, :6, 1:]) / units[:, None]
        rotation = self.so3.embed(quaternion).reshape(-1, 3, 3)
        jumps = (steps * steps + 1).log() @ self.averages
        features = [
            count.float().log(),
            (gaps[:, :-1, 0].float() / self.period + 1).log() @ self.averages,
            (torch.cat([squares, squares @ self.halves], -1) + 1).log().flatten(1),
            (self.halves.T @ jumps).flatten(1),
            ((position * position).sum(-1, keepdim=True) + 0.01).log(),
            (unit(position)[:, None] @ rotation).flatten(1),
            position,
        ]
        jitter = jumps[..., SPANS.index(JITTER_SPAN)].exp() * (units * units)
        return torch.cat(features, -1), Context(pose, frame, offsets.mT @ self.candidates, jitter)


def _median(values: Tensor) -> Tensor:
    return values.topk(values.shape[-1] // 2 + 1, -1).values[..., -1:]


def _on_one_side(turns: Tensor) -> Tensor:
    """Give (n, m, 4) quaternions the sign nearest to their dominant direction.

    Taking w > 0 instead would split the cluster of good poses whenever the newest has flipped.
    """
    scatter = turns.mT @ turns
    scatter = scatter @ scatter
    dominant = scatter @ scatter[..., 3:]
    return torch.where(turns @ dominant < 0, -turns, turns)

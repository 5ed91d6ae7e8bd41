"""Describe a window of poses: how noisy it is, how it moves, and which poses stand apart."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evidential_pose.inputs.history import COLUMNS, WINDOW
from evidential_pose.manifolds import SO3
from evidential_pose.manifolds.base import length, unit
from evidential_pose.nn.error_frame import ErrorFrame

MEDIAN = 15
"""Poses in the running median."""
LAG = 6
"""Poses between the ends of a sample of velocity. A step spoils so many: under half of MEDIAN."""
SPANS = (1, 2, 4, 8, 16, 32, WINDOW - 1)
"""Numbers of recent poses over which jumps, spread and gaps are averaged."""
JITTER_SPAN = 9
PAST = WINDOW - 1
"""The poses that have one before them."""
KEYS = 6

GROUPS = {
    "timing": 1 + len(SPANS),
    "history": 8 + 4 * len(SPANS),
    "range": 1,
    "aspect": 3,
    "position": 3,
}
"""The encoder's outputs in order, with their sizes."""


class Context(NamedTuple):
    """What a correction needs besides the network's inputs. Steps are along the error frame."""

    position: Tensor
    quaternion: Tensor
    frame: Tensor
    """(n, 6, 6) error frame of the pose."""
    jitter: Tensor
    """(n, 6) median squared step of late."""
    median: Tensor
    velocity: Tensor
    """(n, 6, 1) each: the step to the running median, and the robust velocity per frame."""
    past: Tensor
    """(n, 6, PAST) steps from the pose to each pose of the window."""
    keys: Tensor
    """(n, KEYS, PAST) marks by which the filter weighs those poses."""


class HistoryEncoder(nn.Module):
    """Fixed features of a window. Only its axes and units are fitted."""

    units: Tensor
    period: Tensor
    averages: Tensor
    halves: Tensor
    samples: Tensor
    ages: Tensor

    def __init__(self, frame: ErrorFrame) -> None:
        super().__init__()
        self.frame, self.so3 = frame, SO3()
        self.register_buffer("units", torch.ones(2))
        self.register_buffer("period", torch.ones(()))
        spans, ages, eye = torch.tensor(SPANS), torch.arange(PAST), torch.eye(WINDOW)
        velocities = (eye[:, :MEDIAN] - eye[:, LAG : LAG + MEDIAN]) / LAG
        tables = {
            "averages": (ages[:, None] < spans) / spans,
            "halves": torch.eye(2).repeat_interleave(3, 1),
            "samples": torch.cat([eye[:, :MEDIAN], velocities], 1),
            "ages": torch.stack([(ages + 1.0).log(), ages / 16]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, history: Tensor) -> tuple[Tensor, Context]:
        """Return features and context for (n, HISTORY_SIZE) float64 rows."""
        window = history[:, 1:].reshape(-1, WINDOW, COLUMNS).mT
        gaps, positions, quaternions = window.split([1, 3, 4], 1)
        shifts, quaternions = (positions - positions[..., :1]).float(), quaternions.float()
        count, _, position, quaternion = history[:, :9].float().split([1, 1, 3, 4], -1)
        frame = self.frame(position, quaternion)

        # Signs follow the dominant rotation. Taking w > 0 instead would split the cluster of good
        # poses whenever the newest has flipped.
        scatter = quaternions @ quaternions.mT
        scatter = scatter @ scatter
        dominant = quaternion[:, None] @ scatter @ scatter
        aligned = (dominant @ quaternions).sign() * quaternions
        turns = self.so3.log(self.so3.divisor(quaternion) @ aligned, -2)
        local = frame.mT @ torch.cat([shifts, turns], 1)

        samples = (local @ self.samples).reshape(-1, 6, 2, MEDIAN)
        median, velocity = _median(samples).split([1, 1], -1)
        past, units = local[..., :PAST], self.halves.T @ self.units[:, None]
        apart, steps = (past - median) / units, (past - local[..., 1:]) / units
        squares, speeds = apart.square(), self.halves @ (velocity / units).square()
        spread, jumps = (self.halves @ squares).log1p(), steps.square().log1p()
        recent, jumpy = jumps @ self.averages, jumps.sum(1, keepdim=True)

        centre = position + (frame[:, :3] @ median).flatten(1)
        distance = length(centre)
        seen_by = self.so3.embed(unit(dominant)).reshape(-1, 3, 3)
        features = [
            count.log(),
            (gaps[:, 0, :PAST].float() / self.period).log1p() @ self.averages,
            torch.cat([squares[..., :1], speeds], 1).log1p().flatten(1),
            torch.cat([spread @ self.averages, self.halves @ recent], 1).flatten(1),
            (distance + 0.1).log(),
            ((centre / distance)[:, None] @ seen_by).flatten(1),
            position,
        ]
        depth = apart[:, 2:3]
        keys = torch.cat(
            [spread, jumpy, depth.sign() * depth.abs().log1p(), self.ages.expand_as(spread)], 1
        )
        jitter = _median(jumps[..., :JITTER_SPAN]).exp() * units[:, 0].square()
        return torch.cat(features, -1), Context(
            position, quaternion, frame, jitter, median, velocity, past, keys
        )


def _median(values: Tensor) -> Tensor:
    return values.topk(values.shape[-1] // 2 + 1, -1, sorted=False).values.amin(-1)

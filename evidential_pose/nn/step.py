"""The whole run-time step, from an input row to a pose and its covariances.

This one module is exported for ONNX Runtime and captured as a CUDA graph.
"""

import torch
from torch import Tensor, nn

from evidential_pose.inputs.history import HISTORY_SIZE
from evidential_pose.manifolds import SE3, SO3
from evidential_pose.manifolds.base import unit
from evidential_pose.model_file import Architecture, Model
from evidential_pose.nn.calibrated import Calibration
from evidential_pose.nn.error_frame import ErrorFrame
from evidential_pose.nn.history_encoder import GROUPS, HistoryEncoder
from evidential_pose.nn.means import Correction, Mean, Regression
from evidential_pose.nn.network import EvidentialNetwork, Terms
from evidential_pose.nn.scaling import Scaling


class PoseStep(nn.Module):
    """Maps (n, row size) float64 rows to (n, ...) float64 rows laid out as `engines.layout`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shape = architecture
        self.so3, self.frame = SO3(), ErrorFrame()
        self.history = HistoryEncoder(self.frame)
        groups = {"features": shape.features}
        if shape.takes_pose:
            groups = GROUPS | groups | {"magnitudes": shape.features}
        self.input_groups = [name for name, size in groups.items() for _ in range(size)]
        self.scaling = Scaling(len(self.input_groups) - groups.get("magnitudes", 0))
        self.network = EvidentialNetwork(
            len(self.input_groups), shape.width, shape.depth, shape.dropout, self._mean
        )
        self.calibration = Calibration(6)

    @classmethod
    def from_model(cls, model: Model) -> "PoseStep":
        """Rebuild the step from a model file's weights."""
        step = cls(model.manifest.architecture)
        step.load_state_dict({name: torch.tensor(value) for name, value in model.weights.items()})
        return step.eval()

    def _mean(self, basis_size: int) -> Mean:
        shape = self.architecture
        if shape.takes_pose:
            return Correction(self.frame, shape.width, shape.features)
        return Regression(SE3(), shape.width, basis_size)

    def describe(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unscaled float64 inputs of the rows, and the history's context."""
        if not self.architecture.takes_pose:
            return rows, rows[:, :0].float()
        described, context = self.history(rows[:, :HISTORY_SIZE])
        if not self.architecture.features:
            return described.double(), context
        return torch.cat([described.double(), rows[:, HISTORY_SIZE:]], -1), context

    def encode(self, described: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's inputs and its context."""
        x = self.scaling(described)
        if not self.architecture.takes_pose:
            return x, context
        features, one = x[:, sum(GROUPS.values()) :], x[:, :1] * 0 + 1
        if not self.architecture.features:
            return x, torch.cat([context, one], -1)
        return torch.cat([x, features.abs()], -1), torch.cat([context, features, one], -1)

    def target(self, rows: Tensor, reference: Tensor) -> Tensor:
        """Return what the network should predict for the rows, given the true poses."""
        if not self.architecture.takes_pose:
            return reference
        position, quaternion = _input_pose(rows)
        turn = self.so3.divide(reference[:, 3:], quaternion)
        return torch.cat([reference[:, :3] - position, turn], -1).float()

    def finish(self, rows: Tensor, terms: Terms) -> Tensor:
        """Calibrate the network's terms and lay out the results."""
        position, quaternion = terms.point.double().split([3, 4], -1)
        correction = torch.cat([position, self.so3.log(quaternion.float()).double()], -1)
        if self.architecture.takes_pose:
            start, orientation = _input_pose(rows)
            position, quaternion = start + position, self.so3.multiply(quaternion, orientation)
        else:
            correction = correction * 0
        quaternion = unit(quaternion)
        both = self.calibration(terms)
        total = both.sum(1)
        rotation = self.so3.embed(quaternion)
        blocks = self.frame.blocks.double()
        body = (rotation @ (blocks[:9] + blocks[9:])).reshape(-1, 6, 6)
        parts = [
            position,
            quaternion,
            total.flatten(1),
            both.flatten(1),
            (body.mT @ total @ body).flatten(1),
            (correction[:, None] @ body).flatten(1),
            terms.novelty,
        ]
        return torch.cat(parts, -1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.finish(rows, self.network(*self.encode(*self.describe(rows))))


def _input_pose(rows: Tensor) -> tuple[Tensor, Tensor]:
    return rows[:, 2:5], rows[:, 5:9]

"""The whole run-time step, from an input row to a pose and its covariances.

This one module is exported for ONNX Runtime and captured as a CUDA graph.
"""

import torch
from torch import Tensor, nn

from evidential_pose.inputs.history import HISTORY_SIZE
from evidential_pose.inputs.symmetry import FREE_VARIANCE
from evidential_pose.manifolds import SE3, SO3
from evidential_pose.manifolds.base import unit
from evidential_pose.model_file import Architecture, Model
from evidential_pose.nn.backbone import Backbone
from evidential_pose.nn.calibrated import Calibration
from evidential_pose.nn.correction import Correction
from evidential_pose.nn.error_frame import ErrorFrame
from evidential_pose.nn.fallback import Fallback
from evidential_pose.nn.history_encoder import GROUPS, Context, HistoryEncoder
from evidential_pose.nn.image_encoder import IMAGE_FEATURES, ImageEncoder
from evidential_pose.nn.jitter_guard import JitterGuard
from evidential_pose.nn.means import Mean, Regression
from evidential_pose.nn.network import EvidentialNetwork, Terms
from evidential_pose.nn.scaling import Scaling
from evidential_pose.thesis.network import ThesisNetwork


class PoseStep(nn.Module):
    """Maps (n, row size) float64 rows to (n, ...) float64 rows laid out as `layout`."""

    free_axis: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shape = architecture
        self.so3, self.history = SO3(), HistoryEncoder(ErrorFrame())
        self.image = shape.image and ImageEncoder(shape.image)
        groups = {"features": shape.features, "image": IMAGE_FEATURES if shape.image else 0}
        if shape.takes_pose:
            groups = GROUPS | groups | {"magnitudes": shape.features}
        self.input_groups = [name for name, size in groups.items() for _ in range(size)]
        self.scaling = Scaling(len(self.input_groups) - groups.get("magnitudes", 0))
        backbone = Backbone(
            len(self.input_groups), shape.width, shape.depth, shape.dropout, shape.image
        )
        self.network: nn.Module = (
            ThesisNetwork(backbone, SE3(), shape.thesis)
            if shape.thesis
            else EvidentialNetwork(backbone, self._mean)
        )
        self.calibration = Calibration(6)
        self.guard, self.fallback = JitterGuard(), Fallback()
        free_axis = torch.tensor(shape.free_axis or (0, 0, 0), dtype=torch.float64)[:, None]
        self.register_buffer("free_axis", free_axis, persistent=False)

    @classmethod
    def from_model(cls, model: Model) -> "PoseStep":
        """Rebuild the step from a model file's weights."""
        step = cls(model.manifest.architecture)
        step.load_state_dict({name: torch.tensor(value) for name, value in model.weights.items()})
        return step.eval()

    @property
    def frame(self) -> ErrorFrame:
        """The history's. A module with two parents would make the export fail."""
        return self.history.frame

    def _mean(self, width: int, basis_size: int) -> Mean:
        if self.architecture.takes_pose:
            return Correction(ErrorFrame(), width, self.architecture.features)
        return Regression(SE3(), width, basis_size)

    def describe(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Return the rows' unscaled float64 inputs, then the history's context and the image."""
        shape = self.architecture
        start = HISTORY_SIZE * shape.takes_pose
        described, context = [rows[:, start : start + shape.features]] * bool(shape.features), []
        if shape.takes_pose:
            numbers, history = self.history(rows[:, :start])
            described.insert(0, numbers.double())
            context += history
        if self.image:
            numbers, image = self.image(rows[:, start + shape.features :])
            described.append(numbers.double())
            context.append(image)
        return torch.cat(described, -1), *context

    def encode(self, described: Tensor, *context: Tensor) -> tuple[Tensor, ...]:
        """Return the network's inputs, then its context."""
        x, count = self.scaling(described), len(Context._fields)
        if not self.architecture.takes_pose:
            return x, *context
        features = x.narrow(1, sum(GROUPS.values()), self.architecture.features)
        if self.architecture.features:
            x = torch.cat([x, features.abs()], -1)
        return x, *context[:count], features, *context[count:]

    def target(self, rows: Tensor, reference: Tensor) -> Tensor:
        """Return what the network should predict for the rows, given the true poses."""
        if not self.architecture.takes_pose:
            return reference
        position, quaternion = rows[:, 2:5], rows[:, 5:9]
        turn = self.so3.divide(reference[:, 3:], quaternion)
        return torch.cat([reference[:, :3] - position, turn], -1).float()

    def finish(self, rows: Tensor, terms: Terms, *context: Tensor) -> Tensor:
        """Calibrate the network's terms and lay out the results."""
        aleatoric, epistemic = self.calibration(terms)
        position, quaternion = terms.point.split([3, 4], -1)
        step = torch.zeros_like(aleatoric[:, 0], dtype=torch.float32)
        if self.architecture.takes_pose:
            _, given, frame, jitter, *_ = context
            if terms.step is None or terms.quaternion is None:
                step = torch.cat([position, self.so3.log(quaternion)], -1)
                quaternion = self.so3.multiply(quaternion, given)
            else:
                step, quaternion = terms.step, terms.quaternion
                epistemic = epistemic + self.guard(aleatoric + epistemic, frame, jitter)
            position = rows[:, 2:5] + position
        if not self.architecture.thesis:
            epistemic = epistemic + self.fallback(terms.novelty)
        quaternion = unit(quaternion.double())
        body = self.frame.of_body(quaternion.float()).double()
        in_body = body.mT @ (aleatoric + epistemic) @ body
        if self.architecture.free_axis:
            axis = body[..., 3:] @ self.free_axis
            aleatoric = aleatoric + FREE_VARIANCE * (axis * axis.mT)
        both = torch.stack([aleatoric, epistemic], 1)
        both = ((both + both.mT) / 2).flatten(1)
        moved = (step.double()[:, None] @ body).flatten(1)
        total = torch.add(*both.split([36, 36], 1))
        parts = [
            position.double(),
            quaternion,
            total,
            both,
            in_body.flatten(1),
            moved,
            terms.novelty,
        ]
        return torch.cat(parts, -1)

    def forward(self, rows: Tensor) -> Tensor:
        x, *context = self.encode(*self.describe(rows))
        return self.finish(rows, self.network(x, *context), *context)

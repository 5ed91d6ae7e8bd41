"""The axes along which an estimator's errors look the same from frame to frame."""

from typing import Literal

import torch
from torch import Tensor, nn

from evidential_pose.manifolds import SO3
from evidential_pose.manifolds.base import unit

Axes = Literal["parent", "ray", "body"]
AXES: tuple[Axes, ...] = ("parent", "ray", "body")


class ErrorFrame(nn.Module):
    """One set of axes for translation and one for rotation, as a function of the pose.

    The quaternion of each kind of axes is linear in (viewing ray, pose quaternion) up to its
    length, so the choice is a matrix of weights and one graph serves all of them.
    """

    weight: Tensor
    bias: Tensor
    blocks: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.so3 = SO3()
        self.register_buffer("weight", torch.zeros(7, 8))
        self.register_buffer("bias", torch.tensor([0.0, 0.0, 0.0, 1.0] * 2))
        blocks = torch.zeros(2, 9, 6, 6)
        blocks[0, :, :3, :3] = blocks[1, :, 3:, 3:] = torch.eye(9).reshape(9, 3, 3)
        self.register_buffer("blocks", blocks.reshape(18, 36), persistent=False)

    def choose(self, translation: Axes, rotation: Axes, forward: Tensor) -> None:
        """Set the axes. Ray axes are the parent's, turned so that `forward` meets the pose."""
        for start, axes in ((0, translation), (4, rotation)):
            weight, eye = forward.new_zeros(7, 4), torch.eye(4, device=forward.device)
            if axes == "ray":
                weight[:3, :3] = torch.linalg.cross(forward.expand(3, 3), eye[:3, :3])
                weight[:3, 3] = 0.999 * forward  # Keeps the quaternion off zero straight behind.
            elif axes == "body":
                weight[3:] = eye
            self.weight[:, start : start + 4] = weight
            self.bias[start + 3] = float(axes != "body")

    def forward(self, pose: Tensor) -> Tensor:
        """Return the (n, 6, 6) rotation from error axes to the parent's, for (n, 7) poses."""
        position, quaternion = pose.split([3, 4], -1)
        mixed = torch.cat([unit(position), quaternion], -1) @ self.weight + self.bias
        matrices = self.so3.embed(unit(mixed.reshape(-1, 2, 4)))
        return (matrices.reshape(-1, 18) @ self.blocks).reshape(-1, 6, 6)

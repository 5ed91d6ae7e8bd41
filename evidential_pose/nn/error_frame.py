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
    sums: Tensor
    blocks: Tensor
    norms: Tensor

    def __init__(self) -> None:
        super().__init__()
        so3 = SO3()
        self.register_buffer("weight", torch.zeros(7, 8))
        self.register_buffer("bias", torch.tensor([0.0, 0.0, 0.0, 1.0] * 2))
        squares = len(so3.matrix)
        blocks, norms = torch.zeros(2, 2, squares, 6, 6)
        blocks[0, :, :3, :3] = blocks[1, :, 3:, 3:] = so3.matrix.reshape(-1, 3, 3)
        norms[0, :, :3] = norms[1, :, 3:] = (so3.sums.sum(0) == 1)[:, None, None].float()
        self.register_buffer("sums", torch.block_diag(so3.sums, so3.sums), persistent=False)
        self.register_buffer("blocks", blocks.reshape(-1, 36), persistent=False)
        self.register_buffer("norms", norms.reshape(-1, 36), persistent=False)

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

    def forward(self, position: Tensor, quaternion: Tensor) -> Tensor:
        """Return the (n, 6, 6) rotation from the error axes of poses to the parent's."""
        given = torch.cat([unit(position), quaternion], -1)
        squares = torch.addmm(self.bias @ self.sums, given, self.weight @ self.sums).square()
        return (squares @ self.blocks / (squares @ self.norms)).reshape(-1, 6, 6)

    def of_body(self, quaternion: Tensor) -> Tensor:
        """Return the same for the poses' own axes, from unit quaternions."""
        both = self.sums[:4] + self.sums[4:]
        return ((quaternion @ both).square() @ self.blocks).reshape(-1, 6, 6)

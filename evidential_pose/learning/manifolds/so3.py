"""Rotations as x, y, z, w quaternions, with errors about the parent's fixed axes.

Products are contractions with constant tables: at batch 1 an engine pays per operator, and a
table takes four where the spelled-out formula takes thirty.
"""

import math

import torch
from torch import Tensor

from evidential_pose.learning.manifolds.base import TINY, Manifold, length, unit


def _product_table() -> Tensor:
    """Return T with (a b)[k] = sum of a[i] b[j] T[i, j, k]."""
    table = torch.zeros(4, 4, 4)
    table[3] = table[:, 3] = torch.eye(4)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        table[i, i, 3], table[i, j, k], table[j, i, k] = -1.0, 1.0, -1.0
    return table


class SO3(Manifold):
    """Unit quaternions; q and -q are the same point."""

    size, dim, embedded_size = 4, 3, 9
    product: Tensor
    quotient: Tensor
    left: Tensor
    right: Tensor
    sums: Tensor
    matrix: Tensor
    nearest: Tensor
    spin: Tensor

    def __init__(self) -> None:
        super().__init__()
        product = _product_table()
        quotient = product * torch.tensor([-1.0, -1.0, -1.0, 1.0])[:, None]
        matrix = torch.einsum("acm,mbr->abrc", product, quotient)[..., :3, :3]
        spin = torch.einsum("kir,cd->ickrd", product[:3, :3, :3], torch.eye(3)) / 2
        matrix = ((matrix + matrix.transpose(0, 1)) / 2).reshape(16, 9)
        # Ten squares of sums span all products q_i q_j, and a square is one operator.
        eye = torch.eye(4)
        sums = torch.cat([eye, eye[torch.combinations(torch.arange(4))].sum(1)]).T
        products = (sums[:, None] * sums).reshape(16, -1).double()
        tables = {
            "left": eye.repeat_interleave(4, 1),
            "right": eye.repeat(1, 4),
            "product": product.reshape(16, 4),
            "quotient": quotient.reshape(16, 4),
            "sums": sums,
            "matrix": (products.pinverse() @ matrix.double()).round().float(),
            "nearest": matrix.T.contiguous(),
            "spin": spin.reshape(9, 27),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def _outer(self, a: Tensor, b: Tensor) -> Tensor:
        return (a @ self.left.to(a.dtype)) * (b @ self.right.to(a.dtype))

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a b."""
        return self._outer(a, b) @ self.product.to(a.dtype)

    def divide(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a times the inverse of b."""
        return self._outer(a, b) @ self.quotient.to(a.dtype)

    @staticmethod
    def exp(rotation_vector: Tensor) -> Tensor:
        """Return the quaternion of a (..., 3) rotation vector."""
        angle = length(rotation_vector)
        half = angle / 2
        return torch.cat([rotation_vector * (half.sin() / angle), half.cos()], -1)

    @staticmethod
    def log(quaternion: Tensor) -> Tensor:
        """Return the rotation vector of a quaternion of any length, with w of at least 0."""
        vector, w = quaternion.split([3, 1], -1)
        sine = length(vector)
        quarter_turn = (sine / (length(quaternion) + w).clamp(min=TINY)).atan()
        return torch.mul(vector, 4 * quarter_turn / sine)

    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        return self.multiply(self.exp(step), point)

    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        turn = self.divide(target, point)
        return self.log(torch.where(turn[..., 3:] < 0, -turn, turn))

    def embed(self, point: Tensor) -> Tensor:
        """Return the rotation matrix, row by row."""
        return (point @ self.sums.to(point.dtype)).square() @ self.matrix.to(point.dtype)

    def project(self, embedded: Tensor) -> Tensor:
        # q' K q is 1 + trace(R(q)' M), so the nearest rotation is K's leading eigenvector. For a
        # rotation K is 4 q q', and a few squarings single q out. ONNX has no eigensolver.
        scaled = unit(embedded) * math.sqrt(3)
        k = (scaled @ self.nearest.to(scaled.dtype)).unflatten(-1, (4, 4))
        identity = self.product[12:].to(k.dtype)
        k = k + identity
        for _ in range(4):
            k = k @ k
        largest = (k * identity).sum(-1, keepdim=True).argmax(-2, keepdim=True)
        return unit(k.gather(-2, largest.expand(*largest.shape[:-1], 4)).squeeze(-2))

    def normalise(self, point: Tensor) -> Tensor:
        return unit(point)

    def tangent_map(self, point: Tensor) -> Tensor:
        return torch.unflatten(self.embed(point) @ self.spin.to(point.dtype), -1, (3, 9))

"""Rotations as x, y, z, w quaternions, with errors about the parent's fixed axes.

Products are contractions with constant tables, which take few operators in a graph.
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


def _contracted(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    """Return the sum of a[i] b[j] table[4 i + j], for two (..., 4) quaternions."""
    return (a[..., None] * b[..., None, :]).flatten(-2) @ table.to(a.dtype)


class SO3(Manifold):
    """Unit quaternions; q and -q are the same point."""

    size, dim, embedded_size = 4, 3, 9
    product: Tensor
    quotient: Tensor
    matrix: Tensor
    spin: Tensor

    def __init__(self) -> None:
        super().__init__()
        product = _product_table()
        quotient = product * torch.tensor([-1.0, -1.0, -1.0, 1.0])[:, None]
        matrix = torch.einsum("acm,mbr->abrc", product, quotient)[..., :3, :3]
        spin = torch.einsum("kir,cd->ickrd", product[:3, :3, :3], torch.eye(3)) / 2
        matrix = ((matrix + matrix.transpose(0, 1)) / 2).reshape(16, 9)
        tables = {
            "product": product.reshape(16, 4),
            "quotient": quotient.reshape(16, 4),
            "matrix": matrix,
            "spin": spin.reshape(9, 27),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a b."""
        return _contracted(a, b, self.product)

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
        between = _contracted(target, point, self.quotient)
        return self.log(torch.where(between[..., 3:] < 0, -between, between))

    def embed(self, point: Tensor) -> Tensor:
        """Return the rotation matrix, row by row."""
        return _contracted(point, point, self.matrix)

    def project(self, embedded: Tensor) -> Tensor:
        # q' K q is 1 + trace(R(q)' M), so the nearest rotation is K's leading eigenvector. For a
        # rotation K is 4 q q', and a few squarings single q out. ONNX has no eigensolver.
        scaled = unit(embedded) * math.sqrt(3)
        k = (scaled @ self.matrix.T.to(scaled.dtype)).unflatten(-1, (4, 4))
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

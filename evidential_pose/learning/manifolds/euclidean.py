"""R^n."""

import torch
from torch import Tensor

from evidential_pose.learning.manifolds.base import Manifold


class Euclidean(Manifold):
    """Vectors of a given length."""

    identity: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = self.dim = self.embedded_size = size
        self.register_buffer("identity", torch.eye(size), persistent=False)

    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        return point + step

    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        return target - point

    def embed(self, point: Tensor) -> Tensor:
        return point

    def project(self, embedded: Tensor) -> Tensor:
        return embedded

    def to_tangent(self, point: Tensor, covariance: Tensor) -> Tensor:
        return covariance

    def tangent_map(self, point: Tensor) -> Tensor:
        return self.identity.to(point.dtype).expand(*point.shape[:-1], -1, -1)

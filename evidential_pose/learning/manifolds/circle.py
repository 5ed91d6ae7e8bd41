"""S(1)."""

import math

import torch
from torch import Tensor

from evidential_pose.learning.manifolds.base import Manifold


def wrap(angle: Tensor) -> Tensor:
    """Return the angle in [-pi, pi). The remainder is floored: C's fmod fails below zero."""
    return torch.remainder(angle + math.pi, 2 * math.pi) - math.pi


class Circle(Manifold):
    """Angles in radians; whole turns do not count."""

    size, dim, embedded_size = 1, 1, 2

    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        return wrap(point + step)

    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        return wrap(target - point)

    def embed(self, point: Tensor) -> Tensor:
        return torch.cat([point.cos(), point.sin()], -1)

    def project(self, embedded: Tensor) -> Tensor:
        return torch.atan2(embedded[..., 1:], embedded[..., :1])

    def tangent_map(self, point: Tensor) -> Tensor:
        return torch.stack([-point.sin(), point.cos()], -1)

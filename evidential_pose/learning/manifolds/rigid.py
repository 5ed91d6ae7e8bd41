"""Poses: a position and a rotation whose errors are taken apart, as ROS covariances take them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from evidential_pose.learning.manifolds.base import Manifold
from evidential_pose.learning.manifolds.circle import Circle
from evidential_pose.learning.manifolds.euclidean import Euclidean
from evidential_pose.learning.manifolds.so3 import SO3


class Rigid(Manifold):
    """A position followed by a rotation. An error has no lever-arm term."""

    def __init__(self, axes: int, rotation: Manifold) -> None:
        super().__init__()
        self.axes, self.position, self.rotation = axes, Euclidean(axes), rotation
        self.size = axes + rotation.size
        self.dim = axes + rotation.dim
        self.embedded_size = axes + rotation.embedded_size

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the position's part and the rotation's."""
        return values[..., : self.axes], values[..., self.axes :]

    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        (p, r), (dp, dr) = self.split(point), self.split(step)
        return torch.cat([p + dp, self.rotation.plus(r, dr)], -1)

    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        (p_target, r_target), (p, r) = self.split(target), self.split(point)
        return torch.cat([p_target - p, self.rotation.minus(r_target, r)], -1)

    def embed(self, point: Tensor) -> Tensor:
        p, r = self.split(point)
        return torch.cat([p, self.rotation.embed(r)], -1)

    def project(self, embedded: Tensor) -> Tensor:
        p, r = self.split(embedded)
        return torch.cat([p, self.rotation.project(r)], -1)

    def normalise(self, point: Tensor) -> Tensor:
        p, r = self.split(point)
        return torch.cat([p, self.rotation.normalise(r)], -1)

    def tangent_map(self, point: Tensor) -> Tensor:
        rotation = self.rotation.tangent_map(self.split(point)[1])
        position = pad(self.position.identity, (0, rotation.shape[-1], 0, rotation.shape[-2]))
        return position + pad(rotation, (self.axes, 0, self.axes, 0))


class SE3(Rigid):
    """x, y, z, qx, qy, qz, qw."""

    def __init__(self) -> None:
        super().__init__(3, SO3())


class SE2(Rigid):
    """x, y, angle."""

    def __init__(self) -> None:
        super().__init__(2, Circle())

"""S(2)."""

import torch
from torch import Tensor

from evidential_pose.learning.manifolds.base import TINY, Manifold, length, unit


class Sphere(Manifold):
    """Unit vectors. Errors are along x and y as the shortest turn from +z carries them.

    No choice of axes is continuous all over a sphere; these swirl around -z.
    """

    size, dim, embedded_size = 3, 2, 3

    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        angle = length(step)
        along = (step[..., None] * self.tangent_map(point)).sum(-2)
        return point * angle.cos() + along * (angle.sin() / angle)

    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        across = (self.tangent_map(point) * target[..., None, :]).sum(-1)
        cosine = (target * point).sum(-1, keepdim=True)
        # Every direction leads to the antipode, so one is chosen.
        opposite = (length(across) < 2 * TINY) & (cosine < 0)
        across = torch.where(opposite, across + 2 * TINY, across)
        return across * (torch.atan2(length(across), cosine) / length(across))

    def embed(self, point: Tensor) -> Tensor:
        return point

    def project(self, embedded: Tensor) -> Tensor:
        return unit(embedded)

    def normalise(self, point: Tensor) -> Tensor:
        return unit(point)

    def tangent_map(self, point: Tensor) -> Tensor:
        eye = torch.eye(3, dtype=point.dtype, device=point.device)
        halfway = point + eye[2]
        mirror = torch.where(length(halfway) < 1e-7, eye[0], unit(halfway))
        return eye[:2] - 2 * mirror[..., :2, None] * mirror[..., None, :]

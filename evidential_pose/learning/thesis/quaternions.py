"""How the thesis prepares and perturbs x, y, z, w quaternions."""

import torch
from torch import Tensor

from evidential_pose.learning.manifolds import SO3
from evidential_pose.learning.manifolds.base import unit


def to_hemisphere(quaternions: Tensor) -> Tensor:
    """Give each quaternion the sign that makes the first non-zero of w, x, y, z positive."""
    votes = (quaternions.sign() * quaternions.new_tensor([4, 2, 1, 8])).sum(-1, keepdim=True)
    return torch.where(votes < 0, -quaternions, quaternions)


def perturb(quaternions: Tensor, stds: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Turn each of (n, 4) quaternions about a random axis by a normal angle of (n,) std."""
    count, kind = len(quaternions), quaternions.dtype
    axes = unit(2 * torch.rand(count, 3, generator=generator, dtype=kind) - 1)
    angles = stds * torch.randn(count, generator=generator, dtype=kind)
    return SO3().multiply(quaternions, SO3.exp(axes * angles[:, None]))

"""The distances of the thesis's chapter 3. Each returns (..., groups): one per uncertainty."""

import torch
from torch import Tensor

from evidential_pose.learning.manifolds import SO3, Euclidean, Manifold, Rigid
from evidential_pose.learning.manifolds.base import length
from evidential_pose.settings import ThesisSettings


def distances(
    manifold: Manifold, target: Tensor, point: Tensor, settings: ThesisSettings
) -> Tensor:
    """Return the distances between two normalised points."""
    if isinstance(manifold, Rigid):
        (p_target, r_target), (p, r) = manifold.split(target), manifold.split(point)
        translation = distances(manifold.position, p_target, p, settings)
        rotation = distances(manifold.rotation, r_target, r, settings)
        if settings.uncertainty == "single":
            return translation + settings.rotation_weight * rotation
        return torch.cat([translation, rotation], -1)
    if isinstance(manifold, Euclidean):
        return (
            length(target - point) if settings.uncertainty == "single" else (target - point).abs()
        )
    if settings.distance == "geodesic":
        return length(manifold.minus(target, point))
    if not isinstance(manifold, SO3):
        target, point = manifold.embed(target), manifold.embed(point)
    cosine = (target * point).sum(-1, keepdim=True)
    either_sign = isinstance(manifold, SO3) and settings.distance == "absolute_cosine"
    return (1 - (cosine.abs() if either_sign else cosine)).abs()


def groups_of_axes(manifold: Manifold, settings: ThesisSettings) -> tuple[list[int], list[bool]]:
    """Return the group of each error axis, and for each group whether it is a rotation."""
    if settings.uncertainty == "single":
        return [0] * manifold.dim, [not isinstance(manifold, Euclidean | Rigid)]
    straight = (
        manifold.axes
        if isinstance(manifold, Rigid)
        else manifold.dim * isinstance(manifold, Euclidean)
    )
    groups = [min(axis, straight) for axis in range(manifold.dim)]
    return groups, [group == straight for group in range(max(groups) + 1)]

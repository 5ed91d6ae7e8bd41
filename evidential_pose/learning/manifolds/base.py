"""The interface that lets one head and one loss serve every space."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

TINY = 1e-10


class Manifold(nn.Module, ABC):
    """A space of targets. All methods broadcast over leading axes.

    It is a module so that its constant tables follow a network to its device.
    """

    size: int
    """Numbers in a point."""
    dim: int
    """Numbers in an error."""
    embedded_size: int
    """Numbers in an embedded point."""

    @abstractmethod
    def plus(self, point: Tensor, step: Tensor) -> Tensor:
        """Return the (..., size) point that lies a (..., dim) step away."""

    @abstractmethod
    def minus(self, target: Tensor, point: Tensor) -> Tensor:
        """Return the (..., dim) shortest step from point to target."""

    @abstractmethod
    def embed(self, point: Tensor) -> Tensor:
        """Return (..., embedded_size) coordinates that are continuous all over the manifold."""

    @abstractmethod
    def project(self, embedded: Tensor) -> Tensor:
        """Return the point whose embedding is nearest."""

    @abstractmethod
    def tangent_map(self, point: Tensor) -> Tensor:
        """Return the (..., dim, embedded_size) step per unit change of the point's embedding."""

    def to_tangent(self, point: Tensor, covariance: Tensor) -> Tensor:
        """Return the covariance of the point's error, given that of its embedding."""
        tangent = self.tangent_map(point)
        return tangent @ covariance @ tangent.mT

    def normalise(self, point: Tensor) -> Tensor:
        """Return `size` free numbers as a point."""
        return point


def length(vector: Tensor) -> Tensor:
    """Return the (..., 1) length, kept off zero so that gradients and quotients stay finite.

    The guard is a clamp because the ONNX optimiser takes a tiny addend for zero and removes it.
    """
    norm: Tensor = torch.linalg.vector_norm(vector, dim=-1, keepdim=True)
    return norm.clamp(min=TINY)


def unit(vector: Tensor) -> Tensor:
    """Return the vector at length one; zero stays zero."""
    return vector / length(vector)

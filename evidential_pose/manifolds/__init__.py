"""Target spaces behind one interface, in torch."""

from evidential_pose.manifolds.base import Manifold
from evidential_pose.manifolds.euclidean import Euclidean
from evidential_pose.manifolds.rigid import SE3
from evidential_pose.manifolds.so3 import SO3

__all__ = ["SE3", "SO3", "Euclidean", "Manifold"]

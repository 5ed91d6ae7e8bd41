"""Target spaces behind one interface, in torch."""

from collections.abc import Callable

from evidential_pose.errors import SettingsError
from evidential_pose.learning.manifolds.base import Manifold
from evidential_pose.learning.manifolds.circle import Circle
from evidential_pose.learning.manifolds.euclidean import Euclidean
from evidential_pose.learning.manifolds.rigid import SE2, SE3, Rigid
from evidential_pose.learning.manifolds.so3 import SO3
from evidential_pose.learning.manifolds.sphere import Sphere

__all__ = ["SE2", "SE3", "SO3", "Circle", "Euclidean", "Manifold", "Rigid", "Sphere", "named"]

_CURVED: dict[str, Callable[[], Manifold]] = {
    "s1": Circle,
    "s2": Sphere,
    "se2": SE2,
    "so3": SO3,
    "se3": SE3,
}


def named(name: str, size: int) -> Manifold:
    """Return a manifold by its name; `size` is the n of `rn`."""
    if name.lower() == "rn":
        return Euclidean(size)
    if name.lower() not in _CURVED:
        raise SettingsError(f"there is no manifold {name!r}; choose rn, {', '.join(_CURVED)}")
    return _CURVED[name.lower()]()

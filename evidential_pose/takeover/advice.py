"""Say whether waiting will do, or else which way to move the camera."""

import math
from collections import deque

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry.poses import matrices
from evidential_pose.takeover.box import Box

KEPT, LEAST_SECONDS = 3, 0.3
"""Risks, which span half of the track's age; and the age from which they show a trend."""


class Trend:
    """The risks of one track, kept ever further apart."""

    def __init__(self) -> None:
        self._past: deque[tuple[float, float]] = deque(maxlen=KEPT)

    def will_reach(self, age: float, risk: float, limit: float, patience: float) -> bool:
        """Take a risk. Say whether, falling as a power of the age, it is under a limit in time."""
        age = max(age, LEAST_SECONDS / 4)
        if self._past and age < self._past[-1][0]:  # The track has begun anew.
            self._past.clear()
        if not self._past or age >= math.sqrt(2) * self._past[-1][0]:
            self._past.append((age, risk))
        if len(self._past) < 2 or age < LEAST_SECONDS:
            return True
        then, before = self._past[0]
        power = math.log(max(risk, 1e-12) / max(before, 1e-12)) / math.log(age / then)
        return bool(power < 0 and risk * (1 + patience / age) ** power < min(limit, risk / 2))


def best_move(pose: Floats, in_body: Floats, box: Box) -> Floats:
    """Return a unit vector in the poses' frame, against the error that most often leaves the box.

    An error along the viewing ray shows from the side, and a tilt in a more oblique view. An error
    across the ray, or a roll about it, shows from nearer.
    """
    axis = int((box.matrix @ in_body @ box.matrix.T).diagonal().argmax())
    wall, is_rotation = box.matrix[axis], axis >= 3
    error = matrices(pose) @ (in_body @ wall).reshape(2, 3)[int(is_rotation)]
    ray, error = pose[:3] / np.linalg.norm(pose[:3]), error / np.linalg.norm(error)
    along = float(error @ ray)
    if (abs(along) > 0.5) == is_rotation:
        return np.asarray(ray)
    aside = np.cross(error, ray) if is_rotation else math.copysign(1, along) * (error - along * ray)
    aside = aside + 1e-3 * np.cross(
        np.eye(3)[np.abs(ray).argmin()], ray
    )  # Any side, if none is best.
    return np.asarray(aside / np.linalg.norm(aside))

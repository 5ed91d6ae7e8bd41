"""How often a filter that takes each message as independent would hold the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.metrics import gate
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import fused_distances
from evidential_pose.geometry.symmetry import SymmetryGroup


class Fused:
    """Follows one stream, a chunk at a time."""

    def __init__(self, horizon: int, axes: Sequence[int], symmetry: SymmetryGroup) -> None:
        self._counts = sorted({1, max(horizon // 4, 1), horizon})
        self._axes, self._symmetry = axes, symmetry
        self._inside, self._means = np.zeros((2, len(self._counts)))
        self._frames = self._messages = 0
        self.start()

    def start(self) -> None:
        """Begin a new recording."""
        self._errors, self._covariances = np.zeros((0, 6)), np.zeros((0, 6, 6))

    def add(self, estimates: Estimates, truth: Floats) -> None:
        """Take the next estimates."""
        known = np.isfinite(truth[:, 0])
        rows = known & estimates.answered
        self._frames, self._messages = self._frames + known.sum(), self._messages + rows.sum()
        found = estimates.poses[rows]
        errors = np.r_[self._errors, poses.error(self._symmetry.nearest(truth[rows], found), found)]
        covariances = np.r_[self._covariances, estimates.covariance[rows]]
        by_count = fused_distances(errors, covariances, self._axes, self._counts)
        for k, distances in enumerate(by_count):
            new = distances[max(len(distances) - len(found), 0) :]
            self._inside[k] += (new <= gate(len(self._axes))).sum()
            self._means[k] += len(new)
        self._errors, self._covariances = (v[-self._counts[-1] :] for v in (errors, covariances))

    def figures(self) -> dict[str, Any]:
        """Return the share of frames with a message, and the coverage by the number fused."""
        rows = zip(self._counts, self._inside.tolist(), self._means.tolist(), strict=True)
        return {
            "sent": float(self._messages / max(self._frames, 1)),
            "coverage": {str(count): inside / means for count, inside, means in rows if means},
        }

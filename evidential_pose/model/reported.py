"""The estimator's own covariance, as an input of the network."""

from typing import Annotated

import numpy as np
from pydantic import Field

from evidential_pose.arrays import Floats
from evidential_pose.geometry.planar import supplied
from evidential_pose.model.declared import Declared

MOSTLY, VARIES = 0.9, 1.05
"""An axis counts if this share of the messages supplies it, and if they differ by this factor."""
ASSUMED = 0.95
"""A message without a covariance is taken for one at this quantile, which errs on the safe side."""
LEAST = 1e-30
Variances = Annotated[tuple[Annotated[float, Field(ge=0)], ...], Field(min_length=6, max_length=6)]


class ReportedCovariance(Declared):
    """Variances of training's messages. They are 0 on an axis that tells nothing."""

    assumed: Variances
    highest: Variances

    @classmethod
    def of(cls, covariances: Floats) -> "ReportedCovariance | None":
        """Describe (n, 36) covariances, unless they are absent or constant."""
        given, levels = supplied(covariances), np.zeros((3, 6))
        for axis in np.flatnonzero(given.mean(0) >= MOSTLY):
            levels[:, axis] = np.quantile(covariances[given[:, axis], 7 * axis], [0.01, ASSUMED, 1])
        levels *= levels[2] > VARIES * levels[0]
        return cls(assumed=levels[1].tolist(), highest=levels[2].tolist()) if levels.any() else None

    def read(self, covariances: Floats | None, axes: Floats) -> tuple[Floats, Floats]:
        """Return log stds along (n, 6, 6) error axes, and how many times over training's they are.

        The second is (n, 2), for translation and rotation, and at least 1.
        """
        given = np.zeros((len(axes), 6)) if covariances is None else covariances[:, ::7]
        counts = np.array(self.highest) > 0
        variances = np.where(counts & (given > 0), given.clip(max=1 / LEAST), self.assumed)
        excess = (variances / np.maximum(self.highest, LEAST)).reshape(-1, 2, 3).max(2).clip(1)
        rotated = (variances[:, None] @ axes**2)[:, 0]
        return np.log(rotated + 1e-12) / 2, np.sqrt(excess)

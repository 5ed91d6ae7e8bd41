"""Results on recordings that the predicting network had not seen."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.geometry.poses import axes, covariance_in_body, in_body

YOUNG = 6.0
"""Seconds for which a held-out pick looks: a little longer than a planner waits by default."""


class Holdout(NamedTuple):
    """Out-of-fold results along the object's axes, from which a risk threshold is set."""

    poses: Floats
    errors: Floats
    covariances: Floats
    groups: Ints
    stride: float = 1.0
    """Training frames for each row."""

    @property
    def parent_errors(self) -> Floats:
        """The errors along the parent's axes."""
        return np.asarray((axes(self.poses) @ self.errors[..., None])[..., 0])

    def joined(self, other: "Holdout") -> "Holdout":
        """Return these rows, and then the other's."""
        return Holdout._make(
            [*map(np.concatenate, zip(self[:4], other[:4], strict=True)), self.stride]
        )

    def with_bias(self, variances: Floats) -> "Holdout":
        """Return them with a drawn bias of these six variances, along the parent's axes."""
        draws = np.random.default_rng(0).normal(0, np.sqrt(variances), self.errors.shape)
        return self._replace(
            errors=self.errors + in_body(draws, self.poses),
            covariances=self.covariances + covariance_in_body(np.diag(variances), self.poses),
        )


NO_HOLDOUT = Holdout(np.zeros((0, 7)), np.zeros((0, 6)), np.zeros((0, 6, 6)), np.zeros(0, np.int64))


class Picks(NamedTuple):
    """Held-out tracks from many starts, as a planner sees them after a reset."""

    frames: Holdout
    numbers: Ints
    """The pick of each row. Its rows are in order, and further apart as it ages."""
    seconds: Floats
    """From its first pose until the next after this one is due; 0 for the first."""
    every: Ints
    """It was given one frame in so many."""

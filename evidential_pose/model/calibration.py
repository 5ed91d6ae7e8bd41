"""The calibration of a model file."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.model.declared import NEVER


class Calibration(NamedTuple):
    """Arrays that are fitted to held-out errors. Vectors are along the error axes."""

    weights: Floats
    """Of the evidential and the propagated term."""
    coefficients: Floats
    """The log of the scale: a constant, and its slopes on the size and on the tail."""
    size_range: Floats
    """The size is held within this."""
    floor: Floats
    """Variances of the offset that stays for a whole run, which no track shows."""
    familiar: Floats
    """(1,): the novelty beyond which `fallback` is added, once for each further unit."""
    fallback: Floats
    """Along the parent's axes. The noise is robust, so it describes only the good frames."""
    usual_residual: Floats
    """The median step from the input to the pose: the bias that is corrected."""

    def with_scale_of(self, other: "Calibration") -> "Calibration":
        """Return the other, but for what belongs to the network's training."""
        return other._replace(
            familiar=self.familiar, fallback=self.fallback, usual_residual=self.usual_residual
        )

    @classmethod
    def neutral(cls, dim: int) -> "Calibration":
        """Return the calibration that changes nothing."""
        return cls(
            weights=np.ones(2),
            coefficients=np.zeros(3),
            size_range=np.zeros(2),
            floor=np.zeros(dim),
            familiar=np.full(1, NEVER),
            fallback=np.zeros((dim, dim)),
            usual_residual=np.zeros(dim),
        )

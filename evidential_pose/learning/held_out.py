"""From a network's terms for frames that it has not seen to what a model stores. No torch."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from evidential_pose.arrays import Floats, Ints, Records
from evidential_pose.geometry import poses
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.learning.dataset import Dataset
from evidential_pose.model.file import Holdout
from evidential_pose.model.manifest import Caveat
from evidential_pose.model.normal import unseen_bias
from evidential_pose.runtime.calibration import Calibration, Terms

HOLDOUT_ROWS = 4096
FLOORS = (2.0, 0.5)
"""Multiples of the variance of whole runs' offsets, for a network that corrects a pose. Where they
are heavy-tailed, it takes more than their variance."""
SLOW = 15
"""An error that outlasts so many frames hangs on the view."""


class Held(NamedTuple):
    """Frames with a truth, and what the network said of them."""

    places: Records
    terms: Terms[Floats]
    truth: Floats
    groups: Ints

    def errors(self) -> Floats:
        """Return the (n, 6) errors along the error axes."""
        found = Calibration.neutral(6).apply(self.places, self.terms, np.zeros(3))["pose"]
        return np.asarray((poses.error(self.truth, found)[:, None] @ self.places["axes"])[:, 0])


def holdout_of(held: list[Held], calibration: Calibration, symmetry: SymmetryGroup) -> Holdout:
    """Return evenly spaced results."""
    every = np.concatenate([calibration.apply(h.places, h.terms, symmetry.free_axis) for h in held])
    kept = np.linspace(0, len(every) - 1, min(len(every), HOLDOUT_ROWS)).astype(np.int64)
    found = every[kept]
    truth = symmetry.nearest(np.concatenate([h.truth for h in held])[kept], found["pose"])
    return Holdout(
        poses=found["pose"].copy(),
        errors=poses.in_body(poses.error(truth, found["pose"]), found["pose"]),
        covariances=found["in_body"].copy(),
        groups=np.concatenate([h.groups for h in held])[kept],
        stride=len(every) / len(kept),
    )


def unseen_in(dataset: Dataset) -> Floats:
    """Return the six variances of a bias that the reference could not show.

    A track converges on a reference that was fitted to it, and then seems to have no error.
    """
    inputs = dataset.description
    if "pose" not in inputs.types or not {Caveat.STILL, Caveat.FITTED} & set(dataset.caveats):
        return np.zeros(6)
    errors = np.concatenate([run.errors(inputs.symmetry())[run.known] for run in dataset.runs])
    return unseen_bias(median_filter(errors, (SLOW, 1)))

"""Find the scale of an estimate that has none of its own, as that of monocular SLAM."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from evidential_pose.arrays import Floats
from evidential_pose.recordings.alignment.findings import SMALL_OFFSET, Finding
from evidential_pose.recordings.alignment.mount import find_mount
from evidential_pose.recordings.alignment.offsets import fit_offsets, misfit

BIAS = 0.1
"""Of the scale's logarithm. A smaller one is the estimator's bias, which the model corrects."""
GAIN = 2.0
"""How many times a scale must shrink the error that fixed offsets leave, and the motion itself."""


def scaled(poses: Floats, factor: float) -> Floats:
    """Return (n, 7) poses with their positions multiplied."""
    return np.asarray(poses * np.repeat([factor, 1], [3, 4]))


def find_scale(
    truth: Floats, estimate: Floats, is_asked: bool, are_steps: bool
) -> tuple[float, Finding | None]:
    """Return the estimate's lengths over the reference's, from (n, 7) poses or steps."""
    theirs, ours = (
        float(np.linalg.norm(p - (0 if are_steps else p.mean(0)), axis=1).mean())
        for p in (truth[:, :3], estimate[:, :3])
    )
    if not (theirs and ours) or (abs(start := math.log(ours / theirs)) < BIAS and not is_asked):
        return 1.0, None

    def left(log: float) -> float:
        reference = scaled(truth, math.exp(log))
        if are_steps:
            return find_mount(reference, estimate, is_asked=False)[0].misfit
        return fit_offsets(reference, estimate, world=True, body=True).misfit

    if not is_asked and GAIN * left(start) > ours:  # It is noise that differs, and not the motion.
        return 1.0, None
    best = minimize_scalar(left, bounds=(start - 0.7, start + 0.7), method="bounded")
    if not is_asked and (abs(best.x) < BIAS or left(0) < GAIN * best.fun):
        return 1.0, None
    factor = math.exp(best.x)
    text = (
        f"the estimate's scale is {factor:.4g} times the reference's, so its lengths, and every "
        f"figure and tolerance, are in units of {1 / factor:.4g} m"
    )
    return factor, Finding(("scale",), text, are_steps or misfit(truth, estimate) > SMALL_OFFSET)

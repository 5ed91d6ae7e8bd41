"""Find a fixed offset between two bodies from their steps alone, however their worlds drift."""

import numpy as np
from scipy.optimize import least_squares

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.recordings.alignment.findings import FRAME_GAIN, Finding, offset_text
from evidential_pose.recordings.alignment.offsets import WEIGHTS, Offsets, misfit

TURNED = 0.1
"""Radians. A sensor that is turned by less has a bias, which the model corrects."""


def find_mount(truth: Floats, estimate: Floats, is_asked: bool) -> tuple[Offsets, Finding | None]:
    """Fit reference = estimate x body to (n, 7) steps, if that explains their errors."""
    theirs, ours = (poses.error(steps, poses.IDENTITY) * WEIGHTS for steps in (truth, estimate))
    # Shifts and turns are turned alike. The faint identity settles what the motion leaves open.
    products = ours.reshape(-1, 3).T @ theirs.reshape(-1, 3)
    start = poses.from_matrices(
        np.zeros(3), products / (np.abs(products).max() + 1e-30) + 1e-3 * np.eye(3)
    )

    def carried(values: Floats) -> Floats:
        body = poses.moved(start, values)
        return poses.compose(poses.compose(poses.inverse(body), estimate), body)

    def residuals(values: Floats) -> Floats:
        return np.append(poses.error(truth, carried(values)) * WEIGHTS, 0.005 * values)

    scale = misfit(truth, carried(np.zeros(6)))
    values = least_squares(residuals, np.zeros(6), loss="cauchy", f_scale=scale, max_nfev=30).x
    fit = Offsets(poses.IDENTITY, poses.moved(start, values), misfit(truth, carried(values)))
    if not is_asked and misfit(truth, estimate) < FRAME_GAIN * fit.misfit:
        return fit, None
    text = f"the reference differs from the estimate by {offset_text('body', fit.body)}"
    return fit, Finding(("body",), text, bool(poses.angle(fit.body) > TURNED))

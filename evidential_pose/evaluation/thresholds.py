"""What other tolerances and risk levels would have accepted."""

import math
from typing import Any, NamedTuple

from evidential_pose.arrays import Bools, Floats
from evidential_pose.model.file import Model
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel
from evidential_pose.takeover.threshold import PastMisses

SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
LEVELS = (0.01, 0.05, 0.1, 0.2)


class Sample(NamedTuple):
    """Evenly spaced frames that have a reference. Matrices and errors are in the body."""

    eligible: Bools
    """For each of them: it was answered, and is not held back for a cause other than risk."""
    poses: Floats
    covariances: Floats
    errors: Floats
    """These three are for the eligible frames only."""


def tabulate(model: Model, sample: Sample, tolerance: Tolerance) -> list[dict[str, Any]]:
    """Return a row for each multiple of the tolerance and each level, before hysteresis."""
    free_axis = model.manifest.inputs.symmetry().free_axis
    risk_of, rows = RiskModel(model.manifest.predictive, free_axis), []
    for scale in SCALES:
        widths = [float(f"{scale * width:.6g}") for width in tolerance.half_widths]
        box = Box(tolerance.updated({"half_widths": widths}), free_axis)
        past, missed = PastMisses(model.holdout, None, risk_of, box), box.misses(sample.errors)
        risks = risk_of.in_box(box, sample.covariances, sample.poses)
        for level in sorted({*LEVELS, tolerance.max_risk}):
            limits = past.threshold(level)
            accepted = (risks.risk <= limits.risk) & (risks.sizes <= limits.size)
            row: dict[str, Any] = {"scale": scale, "max_risk": level}
            row["half_widths"] = [width if width < math.inf else None for width in widths]
            row["accepted"] = float(accepted.sum() / len(sample.eligible))
            row["missed_when_accepted"] = float(missed[accepted].sum() / max(accepted.sum(), 1))
            rows.append(row)
    return rows

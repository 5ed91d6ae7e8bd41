"""The figures of an evaluation. docs/results.md defines them."""

import numpy as np
from scipy.special import chdtri

from evidential_pose.arrays import Floats
from evidential_pose.evaluation.scored import Scored, ellipsoids

GATE = float(chdtri(6, 0.05))


def _size(distances: Floats, log_radii: Floats) -> float:
    return float(np.sqrt(np.quantile(distances, 0.95)) * np.exp(log_radii.mean()))


def figures(scored: Scored, frames: int, constant: Floats) -> dict[str, float]:
    """Return the figures for `frames` inputs, of which `scored` could be judged."""
    inside, accepted = scored.distances <= GATE, ~scored.takeover
    quarters = np.array_split(np.argsort(scored.log_radii, kind="stable"), min(4, len(inside)))
    baseline = ellipsoids(scored.input_errors, constant)
    return {
        "frames": frames,
        "scored": len(inside),
        "coverage": float(inside.mean()),
        "worst_quarter_coverage": min(float(inside[rows].mean()) for rows in quarters),
        "sharpness": _size(*baseline) / max(_size(scored.distances, scored.log_radii), 1e-12),
        "accepted": float(accepted.sum() / frames),
        "missed_when_accepted": float(scored.missed[accepted].mean()) if accepted.any() else 0.0,
        "missed_input": float(scored.input_missed.mean()),
        "missed_output": float(scored.missed.mean()),
    }

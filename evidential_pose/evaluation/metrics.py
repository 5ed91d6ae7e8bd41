"""The figures of an evaluation. docs/recordings.md defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.evaluation.scored import Scored
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.takeover.box import AXIS_NAMES

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Reals = NDArray[np.floating]


def gate(dof: int, level: float = 0.95) -> float:
    """Return the squared distance that holds this share of a Gaussian on so many axes."""
    return float(chdtri(dof, 1 - level))


def size_of(distances: Reals, log_radii: Reals) -> float:
    """Return the ellipsoids' geometric mean radius, once scaled to hold exactly 95%."""
    return float(np.sqrt(np.quantile(distances, 0.95)) * np.exp(log_radii.mean(dtype=np.float64)))


def _coverages(distances: Reals, dof: int) -> list[float]:
    return [float((distances <= gate(dof, level)).mean()) for level in LEVELS]


def _calibration(distances: Reals, log_radii: Reals, dof: int) -> dict[str, Any]:
    quarters = np.array_split(np.argsort(log_radii, kind="stable"), min(4, len(distances)))
    by_size = [_coverages(distances[rows], dof) for rows in quarters]
    return {
        "coverage": float((distances <= gate(dof)).mean()),
        "worst_quarter_coverage": min(curve[LEVELS.index(0.95)] for curve in by_size),
        "nees_mean": float(distances.mean(dtype=np.float64)),
        "nees_median": float(np.median(distances)),
        "size": size_of(distances, log_radii),
        "coverage_curve": _coverages(distances, dof),
        "coverage_curves_by_size": by_size,
    }


def _own(scored: Scored, dof: int) -> dict[str, float] | None:
    """Compare with the estimator's own covariance, under the factor that fits these very frames."""
    rows = scored.select(np.isfinite(scored.own_distances))
    if 2 * len(rows.seconds) < len(scored.seconds):
        return None
    theirs = size_of(rows.own_distances, rows.own_log_radii)
    return {
        "coverage": float((rows.own_distances <= gate(dof)).mean()),
        "factor": float(np.quantile(rows.own_distances, 0.95) / gate(dof)),
        "sharpness": theirs / max(size_of(rows.distances, rows.log_radii), 1e-12),
    }


def trade_off(risk: Reals, missed: Bools, frames: int) -> tuple[Floats, Floats]:
    """Return, for every cut on risk, the share of frames accepted and their miss rate."""
    order, counts = np.argsort(risk, kind="stable"), np.arange(1, len(risk) + 1)
    cuts = np.r_[np.diff(risk[order]) > 0, True]
    return counts[cuts] / frames, (np.cumsum(missed[order]) / counts)[cuts]


def runs(marks: Bools) -> tuple[Ints, Ints]:
    """Return where each run of marked rows starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return edges[::2], edges[1::2]


def interruptions(takeover: Bools, calls: Bools, seconds: float) -> dict[str, Any]:
    """Count the takeovers after the start: those that call a person, and mere pauses."""
    starts, ends = runs(takeover)
    called, hours = np.r_[0, np.cumsum(calls)], max(seconds, 1e-9) / 3600
    is_call, takeovers = called[ends] > called[starts], int((starts > 0).sum())
    return {
        "takeovers": takeovers,
        "takeovers_per_hour": takeovers / hours,
        "calls_per_hour": int(is_call.sum()) / hours,
        "pauses_per_hour": int(((starts > 0) & ~is_call).sum()) / hours,
    }


def _episodes(scored: Scored) -> dict[str, Any]:
    """An episode is a run of misses. It is missed if the flag is down for most of it."""
    starts, ends = runs(scored.missed)
    down = ~scored.takeover
    lasting = np.diff(scored.seconds, append=scored.seconds[-1:])
    frames, seconds = (np.r_[0, np.cumsum(values)] for values in (down, down * lasting))
    caught = 2 * (frames[ends] - frames[starts]) <= ends - starts
    exposures = seconds[ends] - seconds[starts]
    delays = exposures[caught]
    return {
        **interruptions(scored.takeover, scored.calls, float(scored.seconds[-1])),
        "episodes": len(starts),
        "missed_episodes": int((~caught).sum()),
        "longest_accepted_miss": float(exposures.max(initial=0)),
        "detection_delay_mean": float(delays.mean()) if len(delays) else None,
        "detection_delay_max": float(delays.max()) if len(delays) else None,
    }


def _bias_and_noise(errors: Reals) -> dict[str, list[float]]:
    bias = np.median(errors, 0)
    return {"bias": bias.tolist(), "noise": (1.4826 * np.median(np.abs(errors - bias), 0)).tolist()}


def _flip_axis(body_errors: Reals) -> str | None:
    """Name the object's axis about which half turns cluster, if they do."""
    rotations = body_errors[:, 3:][np.linalg.norm(body_errors[:, 3:], axis=1) > np.radians(160)]
    if len(rotations) < max(3, 0.01 * len(body_errors)):
        return None
    values, vectors = np.linalg.eigh((rotations.T @ rotations).astype(np.float64))
    if values[-1] < 0.7 * values.sum():
        return None
    nearest = int(np.abs(vectors[:, -1]).argmax())
    axis = vectors[:, -1] * np.sign(vectors[nearest, -1])
    return AXIS_NAMES[nearest] if axis[nearest] > 0.98 else str(axis.round(2).tolist())


def figures(
    everything: Scored, constant: Floats, max_risk: float, axes: Sequence[int]
) -> dict[str, Any]:
    """Return the figures, and under `constant` those of the input with a constant covariance."""
    scored, frames = everything.select(everything.answered), len(everything.seconds)
    accepted = ~scored.takeover
    ours = _calibration(scored.distances, scored.log_radii, len(axes))
    baseline = _calibration(*ellipsoids(scored.input_errors, constant, axes), len(axes))
    shares, rates = trade_off(scored.risk, scored.missed, frames)
    missed_input = float(scored.input_missed.mean())
    baseline["autonomy"] = len(accepted) / frames * (missed_input <= max_risk)
    return {
        "frames": frames,
        "scored": len(accepted),
        "axes": [AXIS_NAMES[axis] for axis in axes],
        **ours,
        "sharpness": baseline["size"] / max(ours["size"], 1e-12),
        "autonomy": float(shares[rates <= max_risk].max(initial=0)),
        "accepted": float(accepted.sum() / frames),
        "missed_when_accepted": float(scored.missed[accepted].mean()) if accepted.any() else 0.0,
        "missed_input": missed_input,
        "missed_output": float(scored.missed.mean()),
        **_episodes(everything),
        "input_error": _bias_and_noise(scored.input_errors),
        "output_error": _bias_and_noise(scored.errors),
        "flip_axis": _flip_axis(scored.body_errors),
        "constant": baseline,
        "own": _own(scored, len(axes)),
    }

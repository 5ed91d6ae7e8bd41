"""What stands between an estimate and its reference besides noise, and what to do about it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.recordings.alignment.offsets import WEIGHTS, Offsets, fit_offsets, misfit
from evidential_pose.settings import LineupSettings

FRAME_GAIN, DRIFT_GAIN = 3.0, 1.3
"""How many times a fixed offset must shrink the median error to count: as a rule, and in drift."""
SMALL_OFFSET = 0.1
"""Metres. A smaller offset may be the estimator's own bias, which the model corrects."""
UNEXPLAINED = 0.7
"""Where this share of the estimate's motion is left as error, the reference is of another thing."""


class Finding(NamedTuple):
    """Something other than noise between the estimate and the reference."""

    kinds: tuple[str, ...]
    text: str
    serious: bool
    """Whether it would be learned as noise."""


def offset_text(kind: str, pose: Floats) -> str:
    """Describe an offset."""
    metres, degrees = np.linalg.norm(pose[:3]), np.degrees(poses.angle(pose))
    return f"a fixed {kind} offset of {metres:.3f} m and {degrees:.1f} degrees"


def find_offsets(
    truth: Floats, estimate: Floats, align: Sequence[str], drifts: bool
) -> tuple[Offsets, Finding | None]:
    """Return the simplest fixed offsets that explain the error, or else those asked for."""
    asked = tuple(kind for kind in ("world", "body") if kind in align)
    fits: dict[tuple[str, ...], Offsets] = {
        kinds: fit_offsets(truth, estimate, world="world" in kinds, body="body" in kinds)
        for kinds in ((), ("world",), ("body",), ("world", "body"))
    }
    least = min(fit.misfit for fit in fits.values())
    singles = sorted([("world",), ("body",)], key=lambda kinds: fits[kinds].misfit)
    kinds: tuple[str, ...] = next(
        (k for k in singles if fits[k].misfit < 2 * least), ("world", "body")
    )
    # Drift blurs a change of frame, which then gains less.
    gain = DRIFT_GAIN if drifts else FRAME_GAIN
    if asked and fits[asked].misfit < FRAME_GAIN * least:
        kinds = asked
    elif fits[()].misfit < gain * fits[kinds].misfit:
        return fits[()], None
    fit = fits[kinds]
    parts = [
        offset_text(kind, pose)
        for kind, pose in (("world", fit.world), ("body", fit.body))
        if kind in kinds
    ]
    if kinds == ("body",) and poses.angle(fit.body) > np.radians(175):
        parts[0] += " (if the object looks the same after that turn, declare its symmetry)"
    # A steady error along the parent's or the body's axes is what the model's bias removes.
    errors = poses.error(truth, estimate)
    steady = min(
        float(np.median(np.linalg.norm((e - np.median(e, 0)) * WEIGHTS, axis=1)))
        for e in (errors, poses.in_body(errors, estimate))
    )
    serious = misfit(truth, estimate) > SMALL_OFFSET or steady > FRAME_GAIN * fit.misfit
    text = f"the reference differs from the estimate by {' and '.join(parts)}"
    return fit, Finding(kinds, text, serious)


def is_unrelated(truth: Floats, estimate: Floats, fitted: bool) -> bool:
    """Say whether the truth, with any offset `fitted`, fails to follow the estimate at all."""
    travel = misfit(estimate, np.tile(poses.robust_mean(estimate), (len(estimate), 1)))
    return misfit(truth, estimate) > UNEXPLAINED * travel + SMALL_OFFSET * (not fitted)


def advice(findings: list[Finding], settings: LineupSettings) -> str:
    """Return the findings and the option that fits them, as one line."""
    kinds = dict.fromkeys(
        [*settings.align, *(kind for finding in findings for kind in finding.kinds)]
    )
    texts = "; ".join(finding.text for finding in findings)
    if any("drift" in finding.kinds for finding in findings):
        return f"{texts}. Train with --relative, which learns the error of the motion alone"
    line = f"{texts}. Pass --align {','.join(kinds)} to fit this"
    if not any(finding.serious for finding in findings):
        return f"{line} only if the reference is at fault: the robot meets the estimator's errors"
    return line

"""What stands between an estimate and its reference besides noise, and what to do about it."""

from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.recordings.alignment.drift import slow_error
from evidential_pose.recordings.alignment.offsets import (
    Offsets,
    fit_offsets,
    misfit,
    scatter,
    spread,
)
from evidential_pose.settings import LineupSettings

FRAME_GAIN, DRIFT_GAIN = 3.0, 1.3
"""How many times a fixed offset must shrink the median error to count: as a rule, and in drift."""
SCALE_GAIN = 2.0
"""The same for a scale, against the error that the offsets leave and against the motion itself."""
SMALL_OFFSET, SMALL_ROTATION, SCALE_BIAS = 0.1, 0.1, 0.1
"""Metres, radians and a scale's logarithm. Less may be the estimator's bias, which is learned."""
UNITS, UNIT_SLACK = {1000.0: "millimetres", 100.0: "centimetres", 1 / 0.0254: "inches"}, 0.2
UNEXPLAINED = 0.7
"""Where this share of the estimate's motion is left as error, the reference is of another thing."""


class Finding(NamedTuple):
    """Something other than noise between the estimate and the reference."""

    kinds: tuple[str, ...]
    text: str
    serious: bool
    """Whether it would be learned as noise."""


def wrong_unit(truth: Floats, estimate: Floats) -> str:
    """Say which of two (n, 7) trajectories is not in metres, if one is not."""
    a, b = truth[:, :3], estimate[:, :3]
    pairs = ("reference", a, b), ("estimate", b, a)
    for (name, large, small), (factor, unit) in product(pairs, UNITS.items()):
        # Distances from the middle are the same in any frame.
        far, near = (np.linalg.norm(p - np.median(p, 0), axis=1)[:, None] for p in (large, small))
        for ours, theirs in ((large, small), (far, near)):
            off, size = np.median(np.linalg.norm([ours / factor - theirs, theirs], axis=2), 1)
            if off < UNIT_SLACK * size:
                return f"the {name}'s positions are {factor:.4g} times the other's, as if in {unit}"
    return ""


def find_scale(
    truth: Floats, estimate: Floats, is_asked: bool, are_steps: bool
) -> tuple[Offsets, Finding | None]:
    """Find the scale of (n, 7) poses or steps that have none of their own, as monocular SLAM's.

    A scale shows as an error that grows along a lever: the range if the two share their origin,
    and else only the motion. It counts if the estimator's slow error could not be as large.
    """
    theirs, ours = spread(truth, are_steps), spread(estimate, are_steps)
    if min(theirs, ours) < 1e-9 or (abs(np.log(ours / theirs)) < SCALE_BIAS and not is_asked):
        return Offsets(), None
    fit = fit_offsets(truth, estimate, ("world", "body", "scale"), are_steps)
    rigid = fit_offsets(truth, estimate, ("world", "body"), are_steps)
    alone, before = Offsets(scale=fit.scale), misfit(truth, estimate)
    shares_origin = misfit(alone.remove(truth), estimate) < before
    lever = np.linalg.norm(estimate[:, :3], axis=1).mean() if shares_origin else ours
    is_found = (
        abs(np.log(fit.scale)) > SCALE_BIAS
        and abs(1 - 1 / fit.scale) * lever > (0 if are_steps else slow_error(estimate))
        and SCALE_GAIN * fit.misfit < min(ours, rigid.misfit)
    )
    if not (is_found or is_asked):
        return Offsets(), None
    text = (
        f"the estimate's scale is {fit.scale:.4g} times the reference's, so its lengths, and every "
        f"figure and tolerance, are in units of {1 / fit.scale:.4g} m"
    )
    return alone, Finding(("scale",), text, are_steps or before > SMALL_OFFSET)


def find_offsets(
    truth: Floats, estimate: Floats, align: Sequence[str], are_steps: bool, drifts: bool
) -> tuple[Offsets, Finding | None]:
    """Return the simplest fixed offsets that explain the error, or else those asked for."""
    options: list[tuple[str, ...]] = [("world",), ("body",), ("world", "body")]
    options = [("body",)] if are_steps else options
    fits = {kinds: fit_offsets(truth, estimate, kinds, are_steps) for kinds in options}
    before = misfit(truth, estimate)
    least = min(before, *(fit.misfit for fit in fits.values()))
    kinds = tuple(kind for kind in options[-1] if kind in align)
    if not kinds or fits[kinds].misfit > FRAME_GAIN * least:
        good = [kinds for kinds in options if fits[kinds].misfit < 2 * least] or options[-1:]
        kinds = min(good, key=lambda kinds: (len(kinds), fits[kinds].misfit))
        # Drift blurs a change of frame, which then gains less.
        if before < (DRIFT_GAIN if drifts else FRAME_GAIN) * fits[kinds].misfit:
            return Offsets(), None
    fit = fits[kinds]
    text = "the reference differs from the estimate by " + " and ".join(
        f"a fixed {kind} offset of {np.linalg.norm(getattr(fit, kind)[:3]):.3f} m and "
        f"{np.degrees(poses.angle(getattr(fit, kind))):.1f} degrees"
        for kind in kinds
    )
    if are_steps:
        return fit, Finding(kinds, text, bool(poses.angle(fit.body) > SMALL_ROTATION))
    if kinds == ("body",) and poses.angle(fit.body) > np.radians(175):
        text += " (if the object looks the same after that turn, declare its symmetry)"
    # A steady error along the parent's or the body's axes is what the model's bias removes.
    errors = poses.error(truth, estimate)
    steady = min(float(np.median(scatter(e))) for e in (errors, poses.in_body(errors, estimate)))
    return fit, Finding(kinds, text, before > SMALL_OFFSET or steady > FRAME_GAIN * fit.misfit)


def is_unrelated(truth: Floats, estimate: Floats, fitted: bool) -> bool:
    """Say whether the truth, with any offset `fitted`, fails to follow the estimate at all."""
    travel = misfit(estimate, poses.robust_mean(estimate))
    return misfit(truth, estimate) > UNEXPLAINED * travel + SMALL_OFFSET * (not fitted)


def advice(findings: list[Finding], settings: LineupSettings) -> str:
    """Return the findings and the option that fits them, as one line."""
    kinds = dict.fromkeys(chain(settings.align, *(finding.kinds for finding in findings)))
    texts = "; ".join(finding.text for finding in findings)
    if any("drift" in finding.kinds for finding in findings):
        return f"{texts}. Train with --relative, which learns the error of the motion alone"
    line = f"{texts}. Pass --align {','.join(kinds)} to fit this"
    if not any(finding.serious for finding in findings):
        return f"{line} only if the reference is at fault: the robot meets the estimator's errors"
    return line

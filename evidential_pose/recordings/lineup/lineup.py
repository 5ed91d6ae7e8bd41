"""Find the true pose of each frame, and check that it measures the same thing as the estimate."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate, usable_poses
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.manifest import CAVEATS, Caveat
from evidential_pose.recordings.lineup.clock import refine_offset, rough_offset
from evidential_pose.recordings.lineup.drift import drift_size, without_drift
from evidential_pose.recordings.lineup.offsets import WEIGHTS, Offsets, fit_offsets, misfit
from evidential_pose.recordings.recording import STILL, Recording
from evidential_pose.runtime.reasons import NO_REASON
from evidential_pose.settings import LineupSettings

CHECKED_ROWS = 1000
MIN_ROWS = 50
CLOCK_GAIN, FRAME_GAIN = 1.3, 3.0
"""How many times a fit must shrink the median error to count as a finding."""
SMALL_OFFSET = 0.1
"""Metres. A smaller offset may be the estimator's own bias, which the model corrects."""


class Finding(NamedTuple):
    """Something other than noise between the estimate and the reference."""

    kinds: tuple[str, ...]
    text: str
    serious: bool
    """Whether it would be learned as noise."""


class Lined(NamedTuple):
    """A recording's truth, NaN where it is not known."""

    truth: Floats
    findings: list[Finding]
    """What was found and not fitted."""
    notes: list[str]
    caveats: list[Caveat]

    def told(self, settings: LineupSettings) -> list[str]:
        """Return all that the user should hear."""
        found = [advice(self.findings, settings)] if self.findings else []
        return [*self.notes, *(CAVEATS[caveat] for caveat in self.caveats), *found]


def line_up(
    recording: Recording, settings: LineupSettings, symmetry: SymmetryGroup | None = None
) -> Lined:
    """Interpolate the reference, fit what the settings ask for, and report what else is there."""
    job = _Job(recording, settings, symmetry or SymmetryGroup())
    truth = job.truth_at(settings.clock_offset)
    still = (recording.sources.reference or "").startswith(STILL)
    if not still and job.estimate is not None and "none" not in settings.align:
        truth = job.check(truth, job.estimate)
    if np.isnan(truth).all():
        raise job.no_overlap()
    if still:
        truth = job.still_object(truth)
    seconds = (job.stamps - job.stamps[0]) / NS_PER_SECOND
    wanted = (settings.span[0] <= seconds.clip(0)) & (seconds < settings.span[1])
    if not wanted.any():
        raise RecordingError(
            f"{recording.path} lasts {seconds.max():.1f} s; give a --span within it"
        )
    if unknown := int(np.isnan(truth[wanted, 0]).sum()):
        bad = int((~usable_poses(job.values)).sum())
        job.notes.append(
            f"{unknown} of {wanted.sum()} frames are left out: they lie outside the reference, in "
            f"a gap above {settings.max_reference_gap:g} s"
            + f", or by its {bad} unusable rows"
            * (bad > 0)
        )
    truth[~wanted] = np.nan
    return Lined(truth, job.findings, job.notes, job.caveats)


class _Job:
    def __init__(
        self, recording: Recording, settings: LineupSettings, symmetry: SymmetryGroup
    ) -> None:
        self.symmetry = symmetry
        if recording.reference is None:
            raise RecordingError(
                f"{recording.path} has no reference pose; name one with --reference"
            )
        self.recording, self.settings, self.reference = recording, settings, recording.reference
        self.stamps, self.estimate = recording.frames.stamps_ns, recording.frames.poses
        self.values = self.reference.values.copy()
        self.values[list(self.reference.faults)] = np.nan
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.caveats: list[Caveat] = []
        self.usable = np.ones(len(self.stamps), np.bool_)
        if self.estimate is not None:
            faulty = np.array([bool(fault) for fault in recording.frames.faults or [NO_REASON]])
            self.usable = usable_poses(self.estimate) & ~faulty

    def truth_at(self, offset: float, rows: Ints | slice = slice(None)) -> Floats:
        stamps, times = self.stamps[rows] - round(offset * NS_PER_SECOND), self.reference.times_ns
        if self.reference.is_constant:
            return np.tile(self.values, (len(stamps), 1))
        return interpolate(times, self.values, stamps, self.settings.max_reference_gap)

    def _alike(self, values: Floats, to: Floats) -> Floats:
        """Return the poses without the spins and flips that the symmetry allows."""
        return self.symmetry.nearest(values, to)

    def _drift(self, truth: Floats, estimate: Floats) -> float:
        """An object that is seen from a camera cannot drift. Its slow error is noise to learn."""
        return 0.0 if self.recording.camera_type else drift_size(truth, estimate)

    def _wanted(self, kind: str) -> bool:
        return kind in self.settings.align

    def _found(self, finding: Finding) -> bool:
        """Note a finding, and say whether to remove it."""
        if self._wanted("auto") or all(map(self._wanted, finding.kinds)):
            self.notes.append(f"fitted and removed: {finding.text}")
            return True
        self.findings.append(finding)
        return False

    def _rough_offset(self) -> float | None:
        if self.estimate is None or self.reference.is_constant or not self.usable.any():
            return None
        frames = self.stamps[self.usable], self.estimate[self.usable]
        return rough_offset(frames, (self.reference.times_ns, self.values))

    def no_overlap(self) -> RecordingError:
        spans = [
            f"{times.min() / NS_PER_SECOND:.3f} to {times.max() / NS_PER_SECOND:.3f} s"
            for times in (self.stamps, self.reference.times_ns)
        ]
        clock = [
            f"{finding.text}; pass --align clock"
            for finding in self.findings
            if "clock" in finding.kinds
        ]
        remedy = next(iter(clock), "pass --clock-offset, or raise max_reference_gap")
        return RecordingError(
            f"{self.recording.path}: no frame has a reference within "
            f"{self.settings.max_reference_gap:g} s. The frames span {spans[0]} and the reference "
            f"{spans[1]}; {remedy}"
        )

    def check(self, truth: Floats, estimate: Floats) -> Floats:
        """Return the truth with the wanted fits applied. Later checks assume all earlier fits."""
        best = self._best_offset(estimate)
        ideal = truth
        if best is not None:
            ideal = self.truth_at(best)
            text = f"the reference's stamps need {best:+.3f} s to match the estimate's"
            truth = ideal if self._found(Finding(("clock",), text, False)) else truth
        known = self.usable & np.isfinite(ideal[:, 0])
        if known.sum() < MIN_ROWS:
            return truth
        offsets, finding = self._offsets(ideal[known], self._alike(estimate[known], ideal[known]))
        if finding:
            ideal = _mapped(offsets, ideal)
            truth = _mapped(offsets, truth) if self._found(finding) else truth
        size = self._drift(ideal[known], estimate[known])
        text = f"the estimate drifts, by {size:.3g} m in a quarter of the run, as odometry does"
        if (size or self._wanted("drift")) and self._found(Finding(("drift",), text, True)):
            self.caveats.append(Caveat.DRIFT)
            known = self.usable & np.isfinite(truth[:, 0])
            period = max(float(np.median(np.diff(self.stamps))) / NS_PER_SECOND, 1e-3)
            truth = truth.copy()
            truth[known] = without_drift(
                self._alike(truth[known], estimate[known]), estimate[known], period
            )
        return truth

    def _best_offset(self, estimate: Floats) -> float | None:
        """Return the clock offset, if another than the given one fits clearly better."""
        rows = np.flatnonzero(self.usable)
        if len(rows) < MIN_ROWS or self.reference.is_constant:
            return None
        rows = rows[np.argsort(self.stamps[rows])[: 20 * CHECKED_ROWS]]
        rows = rows[:: -(-len(rows) // CHECKED_ROWS)]
        given, sample = self.settings.clock_offset, estimate[rows]

        def fitted(offset: float) -> Offsets:
            truth = self.truth_at(offset, rows)
            known = np.isfinite(truth[:, 0])
            if known.sum() < 0.3 * len(rows):
                return Offsets(poses.IDENTITY, poses.IDENTITY, np.inf)
            return fit_offsets(truth[known], sample[known], world=True, body=True)

        current, rough = fitted(given), self._rough_offset()
        starts = [(given, current), *([] if rough is None else [(rough, fitted(rough))])]
        guess, offsets = min(starts, key=lambda start: start[1].misfit)
        if offsets.misfit == np.inf:
            return None
        best = refine_offset(
            lambda offset: _mapped(offsets, self.truth_at(offset, rows)), sample, guess
        )
        if best == given:
            return None
        # Both offsets get the better of the two fits, so that only the clock makes the difference.
        fits = (current, fitted(best), Offsets(poses.IDENTITY, poses.IDENTITY, 0))
        before, after = (
            min(_misfit(_mapped(fit, self.truth_at(offset, rows)), sample) for fit in fits)
            for offset in (given, best)
        )
        return best if before > (1.0 if self._wanted("clock") else CLOCK_GAIN) * after else None

    def _offsets(self, truth: Floats, estimate: Floats) -> tuple[Offsets, Finding | None]:
        """Return the simplest fixed offsets that explain the error, or else those asked for."""
        asked = tuple(filter(self._wanted, ("world", "body")))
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
        gain = CLOCK_GAIN if self._drift(truth, estimate) else FRAME_GAIN
        if asked and fits[asked].misfit < FRAME_GAIN * least:
            kinds = asked
        elif fits[()].misfit < gain * fits[kinds].misfit:
            return fits[()], None
        fit = fits[kinds]
        parts = [
            f"a fixed {kind} offset of {np.linalg.norm(pose[:3]):.3f} m and "
            f"{np.degrees(poses.angle(pose)):.1f} degrees"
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

    def still_object(self, camera: Floats) -> Floats:
        """Return the object's mean pose in the fixed frame, as the moving camera sees it."""
        known = np.isfinite(camera[:, 0])
        if self.estimate is None or not (seen := known & self.usable).any():
            raise RecordingError(
                f"{self.recording.path}: a {STILL} reference needs poses of the object"
            )
        placed = poses.compose(camera[seen], self.estimate[seen])
        mean = poses.robust_mean(self._alike(placed, poses.robust_mean(placed)))
        truth = camera.copy()
        truth[known] = poses.compose(poses.inverse(camera[known]), mean)
        self.caveats.append(Caveat.STILL)
        return truth


def _misfit(truth: Floats, estimate: Floats) -> float:
    known = np.isfinite(truth[:, 0])
    return misfit(truth[known], estimate[known]) if known.mean() >= 0.3 else np.inf


def _mapped(offsets: Offsets, truth: Floats) -> Floats:
    known, result = np.isfinite(truth[:, 0]), truth.copy()
    if known.any():
        result[known] = offsets.remove(truth[known])
    return result


def advice(findings: list[Finding], settings: LineupSettings) -> str:
    """Return the findings and the option that fits them, as one line."""
    kinds = dict.fromkeys(
        [*settings.align, *(kind for finding in findings for kind in finding.kinds)]
    )
    return f"{'; '.join(f.text for f in findings)}. Pass --align {','.join(kinds)} to fit this"

"""Find the true pose of each frame, and check that it measures the same thing as the estimate."""

from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate, usable_poses
from evidential_pose.geometry.planar import flattened, is_planar
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.manifest import CAVEATS, Caveat
from evidential_pose.model.odometry import HORIZON, frames_in
from evidential_pose.reasons import NO_REASON
from evidential_pose.recordings.alignment.clock import find_offset, rough_offset
from evidential_pose.recordings.alignment.drift import drift_size, without_drift
from evidential_pose.recordings.alignment.faults import (
    held_rows,
    moves_on,
    stamp_faults,
    wrong_unit,
)
from evidential_pose.recordings.alignment.findings import (
    Finding,
    advice,
    find_offsets,
    is_unrelated,
)
from evidential_pose.recordings.alignment.mount import find_mount
from evidential_pose.recordings.alignment.parts import part_starts
from evidential_pose.recordings.alignment.scale import find_scale, scaled
from evidential_pose.recordings.recording import STILL, Recording
from evidential_pose.settings import LineupSettings

CHECKED_ROWS = 1000
MIN_ROWS = 50
LEVEL = 0.1
"""Of a quaternion. A reference that leans less is on the ground, not on a turned mount."""


class Aligned(NamedTuple):
    """A recording's truth, NaN where it is not known."""

    truth: Floats
    findings: list[Finding]
    """What was found and not fitted."""
    notes: list[str]
    caveats: list[Caveat]
    unconfirmed: Bools
    """The frames within the span whose truth the depth left open."""

    def told(self, settings: LineupSettings) -> list[str]:
        """Return all that the user should hear."""
        found = [advice(self.findings, settings)] if self.findings else []
        return [*self.notes, *(CAVEATS[caveat] for caveat in self.caveats), *found]


def align_reference(
    recording: Recording,
    settings: LineupSettings,
    symmetry: SymmetryGroup | None = None,
    relative: bool = False,
) -> Aligned:
    """Interpolate the reference, fit what the settings ask for, and report what else is there.

    With `relative`, only the motion counts, so the two may be in any worlds and drift apart.
    """
    job = _Job(recording, settings, symmetry or SymmetryGroup(), relative)
    if recording.unconfirmed is not None:  # Its offset from the poses is their bias, and stays.
        truth = job.values
    else:
        job.drop_held()
        truth = job.truth_at(settings.clock_offset)
        if not job.is_still and job.estimate is not None and "none" not in settings.align:
            truth = (job.check_motion if relative else job.check)(truth, job.estimate)
    if np.isnan(truth).all():
        raise job.no_overlap()
    if job.is_still:
        truth = job.still_object(truth)
    if job.height is not None:
        truth = flattened(truth, job.height)
    seconds = (job.stamps - job.stamps[0]) / NS_PER_SECOND
    wanted = (settings.span[0] <= seconds.clip(0)) & (seconds < settings.span[1])
    if not wanted.any():
        raise RecordingError(
            f"{recording.path} lasts {seconds.max():.1f} s; give a --span within it"
        )
    if (unknown := int(np.isnan(truth[wanted, 0]).sum())) and recording.unconfirmed is None:
        bad = int((~usable_poses(job.values)).sum())
        job.notes.append(
            f"{unknown} of {wanted.sum()} frames are left out: they lie outside the reference, in "
            f"a gap above {settings.max_reference_gap:g} s"
            + f", or by its {bad} unusable rows"
            * (bad > 0)
        )
    truth[~wanted] = np.nan
    unconfirmed = wanted & (False if recording.unconfirmed is None else recording.unconfirmed)
    return Aligned(truth, job.findings, job.notes, job.caveats, unconfirmed)


class _Job:
    def __init__(
        self,
        recording: Recording,
        settings: LineupSettings,
        symmetry: SymmetryGroup,
        relative: bool,
    ) -> None:
        self.symmetry, self.relative = symmetry, relative
        if recording.reference is None:
            raise RecordingError(
                f"{recording.path} has no reference pose; name one with --reference"
            )
        self.recording, self.settings, self.reference = recording, settings, recording.reference
        self.stamps, self.estimate = recording.frames.stamps_ns, recording.frames.poses
        self.values = self.reference.values.copy()
        self.values[list(self.reference.faults)] = np.nan
        self.frame_ids = recording.frame_id.lstrip("/"), recording.reference_frame_id.lstrip("/")
        fixed = {name.lstrip("/") for name in recording.frames.fixed_frame_ids or ()}
        self.is_still = (recording.sources.reference or "").startswith(STILL)
        is_fixed = all(self.frame_ids) and self.frame_ids[1] in fixed - {self.frame_ids[0]}
        self.cameras = recording.frames.cameras if is_fixed and not self.is_still else None
        """These carry a reference that is given in the fixed frame into the poses' own."""
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.caveats: list[Caveat] = []
        self.usable = np.ones(len(self.stamps), np.bool_)
        if self.estimate is not None:
            faulty = np.array([bool(fault) for fault in recording.frames.faults or [NO_REASON]])
            self.usable = usable_poses(self.estimate) & ~faulty
        self.height: float | None = None
        """That of a planar estimate, whose z, roll and pitch are not compared."""
        if self.estimate is not None and is_planar(self.estimate[self.usable]):
            self.height = float(self.estimate[self.usable][0, 2])
            if not self.is_still and np.nanmedian(np.abs(self.values[:, 3:5]).max(1)) < LEVEL:
                known = usable_poses(self.values)
                self.values[known] = flattened(self.values[known], self.height)

    def truth_at(self, offset: float, rows: Ints | slice = slice(None)) -> Floats:
        stamps, times = self.stamps[rows] - round(offset * NS_PER_SECOND), self.reference.times_ns
        if self.reference.is_constant:
            truth = np.tile(self.values, (len(stamps), 1))
        else:
            truth = interpolate(times, self.values, stamps, self.settings.max_reference_gap)
        if self.cameras is None:
            return truth
        return poses.compose(poses.inverse(self.cameras[rows]), truth)

    def drop_held(self) -> None:
        """Take out the rows in which the reference only repeats its last pose."""
        (held, last), times = held_rows(self.values), self.reference.times_ns
        if last < len(held) and not self.is_still and self.estimate is not None:
            truth = self.truth_at(self.settings.clock_offset)
            known = self.usable & np.isfinite(truth[:, 0])
            is_last = self.stamps >= times[last] + self.settings.clock_offset * NS_PER_SECOND
            estimate = self._alike(self.estimate[known], truth[known])
            if self.relative and (before := int((~is_last[known]).sum())) > 0:
                world = poses.compose(truth[known][before - 1], poses.inverse(estimate[before - 1]))
                estimate, recent = (
                    poses.compose(world, estimate),
                    slice(max(before - MIN_ROWS, 0), None),
                )
                held[last:] = moves_on(
                    truth[known][recent], estimate[recent], is_last[known][recent]
                )
            else:
                held[last:] = moves_on(truth[known], estimate, is_last[known])
        if held.any():
            self.values[held] = np.nan
            self.notes.append(
                f"the reference repeats its last pose in {held.sum()} rows, as motion capture "
                "does when it loses the body; they are dropped"
            )

    def _alike(self, values: Floats, to: Floats) -> Floats:
        """Return the poses without the spins and flips that the symmetry allows."""
        return self.symmetry.nearest(values, to)

    def _drift(self, truth: Floats, estimate: Floats) -> float:
        """An object that is tracked by the camera's motion cannot drift."""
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
        stuck = stamp_faults(self.stamps, self.stamps)
        remedy = next(iter(stuck + clock), "pass --clock-offset, or raise max_reference_gap")
        return RecordingError(
            f"{self.recording.path}: no frame has a reference within "
            f"{self.settings.max_reference_gap:g} s. The frames span {spans[0]} and the reference "
            f"{spans[1]}; {remedy}"
        )

    def check(self, truth: Floats, estimate: Floats) -> Floats:
        """Return the truth with the wanted fits applied. Later checks assume all earlier fits."""
        self._check_units(truth, estimate)
        truth, ideal = self._check_clock(truth, estimate)
        known = self.usable & np.isfinite(ideal[:, 0])
        if known.sum() < MIN_ROWS:
            return truth
        self._check_units(ideal, estimate)
        alike = self._alike(estimate[known], ideal[known])
        truth, factor = self._check_scale(truth, ideal[known], alike)
        ideal = scaled(ideal, factor)
        drifts = bool(self._drift(ideal[known], estimate[known]))
        offsets, finding = find_offsets(ideal[known], alike, self.settings.align, drifts)
        if finding:
            ideal = offsets.remove(ideal)
            if self._found(finding):
                truth, self.caveats = offsets.remove(truth), [Caveat.FITTED]
        self._check_frames(ideal[known], alike, fitted=finding is not None)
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

    def check_motion(self, truth: Floats, estimate: Floats) -> Floats:
        """Do the same for odometry, by its steps."""
        truth, ideal = self._check_clock(truth, estimate)
        period = max(float(np.median(np.diff(self.stamps))) / NS_PER_SECOND, 1e-3)
        known, lag = self.usable & np.isfinite(ideal[:, 0]), frames_in(HORIZON, period)
        if known.sum() < MIN_ROWS + lag:
            return truth
        stride = 1 + int(known.sum()) // CHECKED_ROWS
        theirs, ours = (poses.steps(path[known], lag)[::stride] for path in (ideal, estimate))
        if not self._wanted("scale") and (fault := wrong_unit(theirs, ours)):
            raise RecordingError(f"{self.recording.path}: {fault}")
        truth, factor = self._check_scale(truth, theirs, ours)
        offsets, finding = find_mount(scaled(theirs, factor), ours, self._wanted("body"))
        return offsets.remove(truth) if finding and self._found(finding) else truth

    def _check_clock(self, truth: Floats, estimate: Floats) -> tuple[Floats, Floats]:
        """Return the truth less the offset if that is wanted, and less the offset anyway."""
        if (best := self._best_offset(estimate)) is None:
            return truth, truth
        ideal = self.truth_at(best)
        text = f"the reference's stamps need {best:+.3f} s to match the estimate's"
        return ideal if self._found(Finding(("clock",), text, False)) else truth, ideal

    def _check_scale(self, truth: Floats, theirs: Floats, ours: Floats) -> tuple[Floats, float]:
        """Return the truth, at the estimate's scale if that is wanted, and the scale anyway."""
        factor, finding = find_scale(theirs, ours, self._wanted("scale"), self.relative)
        if finding and self._found(finding):
            self.caveats.append(Caveat.FITTED)
            return scaled(truth, factor), factor
        return truth, factor

    def _check_units(self, truth: Floats, estimate: Floats) -> None:
        known = self.usable & np.isfinite(truth[:, 0]) & (not self._wanted("scale"))
        if known.sum() >= MIN_ROWS and (fault := wrong_unit(truth[known], estimate[known])):
            raise RecordingError(f"{self.recording.path}: {fault}")

    def _check_frames(self, truth: Floats, estimate: Floats, fitted: bool) -> None:
        """Two names may mean one frame, or two fixed ones, but not one that moves in the other."""
        ours, theirs = self.frame_ids
        if not (ours and theirs) or ours == theirs or self.cameras is not None:
            return
        names = f"the poses are in {ours!r} and the reference is in {theirs!r}"
        if is_unrelated(truth, estimate, fitted):
            raise RecordingError(
                f"{self.recording.path}: {names}, and no fixed offset joins them; pass "
                f"--camera /tf:{theirs}:{ours}, or give a reference in {ours!r}"
            )
        if fitted:
            self.notes.append(names)

    def _best_offset(self, estimate: Floats) -> float | None:
        """Return the clock offset, if another than the given one fits clearly better."""
        rows = np.flatnonzero(self.usable)
        if len(rows) < MIN_ROWS or self.reference.is_constant:
            return None
        rows = rows[np.argsort(self.stamps[rows])[: 20 * CHECKED_ROWS]]
        rows = rows[:: -(-len(rows) // CHECKED_ROWS)]
        given, is_asked = self.settings.clock_offset, self._wanted("clock")
        compared = poses.steps if self.relative else np.asarray

        def truth_at(offset: float) -> Floats:
            return compared(self.truth_at(offset, rows))

        best = find_offset(
            truth_at, compared(estimate[rows]), given, self._rough_offset(), is_asked
        )
        if best is None and is_asked:
            raise RecordingError(
                f"{self.recording.path}: the motion does not show the reference's clock offset; "
                "give it with --clock-offset"
            )
        return None if best == given else best

    def still_object(self, camera: Floats) -> Floats:
        """Return each part's mean pose in the fixed frame, as the moving camera sees it."""
        known = np.isfinite(camera[:, 0])
        if self.estimate is None or not (seen := known & self.usable).any():
            raise RecordingError(
                f"{self.recording.path}: a {STILL} reference needs poses of the object"
            )
        placed = poses.compose(camera[seen], self.estimate[seen])
        placed, rows = self._alike(placed, poses.robust_mean(placed)), np.flatnonzero(seen)
        intervals = np.diff(self.stamps[rows], prepend=self.stamps[rows[0]])
        starts = part_starts(placed, np.flatnonzero(intervals > 5 * np.median(intervals)))
        means = np.array([poses.robust_mean(part) for part in np.split(placed, starts)])
        truth, part = camera.copy(), np.searchsorted(rows[starts], np.arange(len(camera)), "right")
        truth[known] = poses.compose(poses.inverse(camera[known]), means[part[known]])
        self.caveats.append(Caveat.STILL)
        return truth

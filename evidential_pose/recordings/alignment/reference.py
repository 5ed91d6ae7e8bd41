"""Find the true pose of each frame, and check that it measures the same thing as the estimate."""

from typing import NamedTuple, NoReturn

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
from evidential_pose.recordings.alignment import findings
from evidential_pose.recordings.alignment.clock import find_offset, rough_offset
from evidential_pose.recordings.alignment.drift import drift_size, without_drift
from evidential_pose.recordings.alignment.findings import Finding, advice
from evidential_pose.recordings.alignment.holds import held_rows, moves_on
from evidential_pose.recordings.alignment.parts import part_starts
from evidential_pose.recordings.faults import stamp_faults
from evidential_pose.recordings.recording import STILL, Recording
from evidential_pose.recordings.series import period_of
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
    job = _Alignment(recording, settings, symmetry or SymmetryGroup(), relative)
    truth = job.values  # The depth's offset from the poses is their bias, and stays.
    if recording.unconfirmed is None:
        job.drop_held()
        truth = job.truth_at(settings.clock_offset)
        if job.is_comparable and "none" not in settings.align:
            truth = job.checked(truth)
    if np.isnan(truth).all():
        job.fail_to_overlap()
    if job.is_still:
        truth = job.still_object(truth)
    if job.height is not None:
        truth = flattened(truth, job.height)
    seconds = (job.stamps - job.stamps[0]) / NS_PER_SECOND
    wanted = (settings.span[0] <= seconds.clip(0)) & (seconds < settings.span[1])
    if not wanted.any():
        job.fail(f"it lasts {seconds.max():.1f} s; give a --span within it")
    if (unknown := int(np.isnan(truth[wanted, 0]).sum())) and recording.unconfirmed is None:
        note = f"{unknown} of {wanted.sum()} frames are left out: they lie outside the reference"
        note += f", in a gap above {settings.max_reference_gap:g} s"
        bad = int((~usable_poses(job.values)).sum())
        job.notes.append(f"{note}, or by its {bad} unusable rows" if bad else note)
    truth[~wanted] = np.nan
    unconfirmed = wanted & (False if recording.unconfirmed is None else recording.unconfirmed)
    return Aligned(truth, job.findings, job.notes, job.caveats, unconfirmed)


class _Alignment:
    def __init__(
        self, recording: Recording, settings: LineupSettings, group: SymmetryGroup, relative: bool
    ) -> None:
        self.recording, self.settings, self.relative = recording, settings, relative
        self.alike, frames = group.nearest, recording.frames
        if recording.reference is None:
            self.fail("it has no reference pose; name one with --reference")
        self.stamps, self.reference = frames.stamps_ns, recording.reference
        self.values = self.reference.values.copy()
        self.values[list(self.reference.faults)] = np.nan
        self.is_still = (recording.sources.reference or "").startswith(STILL)
        self.is_comparable = frames.poses is not None and not self.is_still
        self.estimate = np.zeros((len(frames), 7)) if frames.poses is None else frames.poses
        faulty = np.array([bool(fault) for fault in frames.faults or [NO_REASON]])
        self.usable = usable_poses(self.estimate) & ~faulty
        is_carried = recording.is_reference_fixed and not self.is_still
        self.cameras = frames.cameras if is_carried else None
        """These carry a reference that is given in the fixed frame into the poses' own."""
        self.findings, self.notes, self.caveats = list[Finding](), list[str](), list[Caveat]()
        self.height: float | None = None
        """That of a planar estimate, whose z, roll and pitch are not compared."""
        if self.usable.any() and is_planar(self.estimate[self.usable]):
            self.height = float(self.estimate[self.usable][0, 2])
            if not self.is_still and np.nanmedian(np.abs(self.values[:, 3:5]).max(1)) < LEVEL:
                known = usable_poses(self.values)
                self.values[known] = flattened(self.values[known], self.height)

    def fail(self, text: str) -> NoReturn:
        raise RecordingError(f"{self.recording.path}: {text}")

    def fail_to_overlap(self) -> NoReturn:
        ours, theirs = (
            f"{times.min() / NS_PER_SECOND:.3f} to {times.max() / NS_PER_SECOND:.3f} s"
            for times in (self.stamps, self.reference.times_ns)
        )
        remedies = stamp_faults(self.stamps, self.stamps)
        remedies += [f"{f.text}; pass --align clock" for f in self.findings if "clock" in f.kinds]
        remedies += ["pass --clock-offset, or raise max_reference_gap"]
        self.fail(
            f"no frame has a reference within {self.settings.max_reference_gap:g} s. The frames "
            f"span {ours} and the reference {theirs}; {remedies[0]}"
        )

    def truth_at(self, offset: float, rows: Ints | slice = slice(None)) -> Floats:
        stamps, times = self.stamps[rows] - round(offset * NS_PER_SECOND), self.reference.times_ns
        if self.reference.is_constant:
            truth = np.tile(self.values, (len(stamps), 1))
        else:
            truth = interpolate(times, self.values, stamps, self.settings.max_reference_gap)
        if self.cameras is None:
            return truth
        return poses.compose(poses.inverse(self.cameras[rows]), truth)

    def _pairs(self, truth: Floats) -> tuple[Bools, Floats, Floats]:
        """Return where both are known, and both there, without what the symmetry allows."""
        known = self.usable & np.isfinite(truth[:, 0])
        return known, truth[known], self.alike(self.estimate[known], truth[known])

    def drop_held(self) -> None:
        """Take out the rows in which the reference only repeats its last pose."""
        (held, last), offset = held_rows(self.values), self.settings.clock_offset
        if last < len(held) and self.is_comparable:
            known, theirs, ours = self._pairs(self.truth_at(offset))
            is_last = self.stamps[known] >= self.reference.times_ns[last] + offset * NS_PER_SECOND
            rows = slice(None)
            if self.relative and (before := int((~is_last).sum())):  # Take out the drift so far.
                world = poses.compose(theirs[before - 1], poses.inverse(ours[before - 1]))
                ours, rows = poses.compose(world, ours), slice(max(before - MIN_ROWS, 0), None)
            held[last:] = moves_on(theirs[rows], ours[rows], is_last[rows])
        if held.any():
            self.values[held] = np.nan
            self.notes.append(
                f"the reference repeats its last pose in {held.sum()} rows, as motion capture "
                "does when it loses the body; they are dropped"
            )

    def _is_removed(self, finding: Finding | None, caveat: Caveat | None = None) -> bool:
        """Note a finding, and say whether the settings ask to remove it."""
        align = set(self.settings.align)
        if finding and ("auto" in align or align.issuperset(finding.kinds)):
            self.notes.append(f"fitted and removed: {finding.text}")
            self.caveats += [caveat] if caveat and caveat not in self.caveats else []
            return True
        self.findings += [finding] if finding else []
        return False

    def checked(self, truth: Floats) -> Floats:
        """Return the truth less the wanted fits. Each check assumes all fits before it."""
        align, ideal = self.settings.align, truth
        self._compared(truth)  # A wrong unit would mislead the search for the clock.
        if (offset := self._clock_offset()) is not None:
            ideal = self.truth_at(offset)
            text = f"the reference's stamps need {offset:+.3f} s to match the estimate's"
            truth = ideal if self._is_removed(Finding(("clock",), text, False)) else truth
        if not (both := self._compared(ideal)):
            return truth
        fit, finding = findings.find_scale(*both, "scale" in align, self.relative)
        truth = fit.remove(truth) if self._is_removed(finding, Caveat.FITTED) else truth
        theirs, ours = fit.remove(both[0]), both[1]
        # An object that is tracked by the camera's motion cannot drift.
        may_drift = not (self.relative or self.recording.camera_type)
        drifts = may_drift and drift_size(theirs, ours) > 0
        fit, finding = findings.find_offsets(theirs, ours, align, self.relative, drifts)
        if self._is_removed(finding, None if self.relative else Caveat.FITTED):
            truth = fit.remove(truth)
        if self.relative:
            return truth
        self._check_frames(theirs := fit.remove(theirs), ours, fitted=finding is not None)
        size = may_drift * drift_size(theirs, ours)
        text = f"the estimate drifts, by {size:.3g} m in a quarter of the run, as odometry does"
        finding = Finding(("drift",), text, True) if size or "drift" in align else None
        if self._is_removed(finding, Caveat.DRIFT):
            known, period = self._pairs(truth)[0], period_of(self.stamps) or 1.0
            ours = self.estimate[known]
            truth[known] = without_drift(self.alike(truth[known], ours), ours, period)
        return truth

    def _compared(self, truth: Floats) -> tuple[Floats, Floats] | None:
        """Return both as poses, or for odometry as steps, if there are enough and in one unit."""
        _, theirs, ours = self._pairs(truth)
        lag = frames_in(HORIZON, period_of(self.stamps) or 1.0) if self.relative else 0
        if len(ours) < MIN_ROWS + lag:
            return None
        if lag:
            theirs, ours = poses.steps(theirs, lag), poses.steps(ours, lag)
        if "scale" not in self.settings.align and (fault := findings.wrong_unit(theirs, ours)):
            self.fail(f"{fault}; convert them to metres")
        return theirs, ours

    def _check_frames(self, truth: Floats, estimate: Floats, fitted: bool) -> None:
        """Two names may mean one frame, or two fixed ones, but not one that moves in the other."""
        ours = self.recording.frame_id.lstrip("/")
        theirs = self.recording.reference_frame_id.lstrip("/")
        if not (ours and theirs) or ours == theirs or self.cameras is not None:
            return
        names = f"the poses are in {ours!r} and the reference is in {theirs!r}"
        if findings.is_unrelated(truth, estimate, fitted):
            remedy = f"pass --camera /tf:{theirs}:{ours}, or give a reference in {ours!r}"
            self.fail(f"{names}, and no fixed offset joins them; {remedy}")
        self.notes += [names] * fitted

    def _clock_offset(self) -> float | None:
        """Return the clock's offset, if another than the given one fits clearly better."""
        rows = np.flatnonzero(self.usable)
        if len(rows) < MIN_ROWS or self.reference.is_constant:
            return None
        frames = self.stamps[rows], self.estimate[rows]
        rough = rough_offset(frames, (self.reference.times_ns, self.values))
        rows = rows[np.argsort(self.stamps[rows])[: 20 * CHECKED_ROWS]]
        rows = rows[:: -(-len(rows) // CHECKED_ROWS)]
        given, is_asked = self.settings.clock_offset, "clock" in self.settings.align
        compared = poses.steps if self.relative else np.asarray

        def truth_at(offset: float) -> Floats:
            return compared(self.truth_at(offset, rows))

        best = find_offset(truth_at, compared(self.estimate[rows]), given, rough, is_asked)
        if best is None and is_asked:
            self.fail("the motion does not show the reference's clock; give its --clock-offset")
        return None if best == given else best

    def still_object(self, camera: Floats) -> Floats:
        """Return each part's mean pose in the fixed frame, as the moving camera sees it."""
        rows = np.flatnonzero(np.isfinite(camera[:, 0]) & self.usable)
        if not len(rows):
            self.fail(f"a {STILL} reference needs poses of the object")
        placed = poses.compose(camera[rows], self.estimate[rows])
        placed = self.alike(placed, poses.robust_mean(placed))
        intervals = np.diff(self.stamps[rows], prepend=self.stamps[rows[0]])
        starts = part_starts(placed, np.flatnonzero(intervals > 5 * np.median(intervals)))
        means = np.array([poses.robust_mean(part) for part in np.split(placed, starts)])
        self.caveats.append(Caveat.STILL)
        parts = np.searchsorted(rows[starts], np.arange(len(camera)), "right")
        return poses.compose(poses.inverse(camera), means[parts])

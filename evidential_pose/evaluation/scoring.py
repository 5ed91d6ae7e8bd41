"""Score recordings one after another, a chunk at a time, and pool the results."""

from collections.abc import Iterable, Sequence

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates, Stream
from evidential_pose.evaluation.checkup import Checkup
from evidential_pose.evaluation.evaluation import Evaluation
from evidential_pose.evaluation.fused import Fused
from evidential_pose.evaluation.metrics import figures
from evidential_pose.evaluation.motion import Journey, horizons
from evidential_pose.evaluation.picks import PickScoring
from evidential_pose.evaluation.scored import Scored, end_to_end, joined, score_frames
from evidential_pose.evaluation.thresholds import Sample, tabulate
from evidential_pose.evaluation.verdict import verdict_on
from evidential_pose.frames import Frames
from evidential_pose.geometry.planar import EVERY_AXIS, PLANE, is_planar, only_on
from evidential_pose.geometry.poses import compose, covariance_in_body, error, moved
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import Caveat
from evidential_pose.reasons import Kind
from evidential_pose.recordings import Recording
from evidential_pose.recordings.alignment.reference import align_reference
from evidential_pose.settings import LineupSettings, TakeoverSettings
from evidential_pose.takeover.box import Box

STEADIED = 4
"""Frames on each side, of the running median of the truth in the fixed frame."""
SAMPLED = 2000
"""About this many frames of the first recording go into the table of thresholds."""


class Scoring(Checkup):
    """Also compares the estimates with the reference."""

    def __init__(
        self,
        model: Model | None,
        settings: TakeoverSettings,
        lineup: LineupSettings,
        relative: bool,
        picks: PickScoring | None = None,
    ) -> None:
        super().__init__(model, settings.tolerance)
        self._lineup, self._relative, self._picks = lineup, relative, picks
        self._symmetry = model.manifest.inputs.symmetry() if model else SymmetryGroup()
        self._horizon, self._trained_on, self._stride = settings.fusion_horizon, False, 0
        self._trusts_camera = False
        self._axes: tuple[int, ...] = ()
        self._fused: dict[Stream, Fused] = {}
        self._parts, self._journeys, self._samples = list[Scored](), list[Journey](), list[Sample]()

    def add(
        self, recording: Recording, chunks: Iterable[Estimates], axes: Sequence[int] = EVERY_AXIS
    ) -> None:
        """Score a recording's estimates, which come in order, on the axes that they supply."""
        aligned = align_reference(recording, self._lineup, self._symmetry, self._relative)
        frames, truth, notes = recording.frames, aligned.truth, aligned.told(self._lineup)
        self._caveats += aligned.caveats
        if self._model and self._model.was_trained_on(recording.fingerprint(), self._lineup):
            notes.append("it was trained on, so these figures flatter the model")
            self._trained_on = True
        if self._picks:
            self._picks.add(frames, truth)
        self._take_axes(recording, axes)
        self._trusts_camera |= not recording.is_reference_fixed
        streams = self._start_streams(frames, truth)
        counted: Iterable[tuple[slice, Estimates]] = self._counted(recording, chunks)
        if self._relative:
            whole = Estimates.joined((chunk for _, chunk in counted), len(frames))
            self._journeys.append(Journey(frames, whole, truth))
            whole, frames, truth = self._journeys[-1].as_poses()
            counted = [(slice(None), whole)]
        self._stride = self._stride or 1 + int(np.isfinite(truth[:, 0]).sum()) // SAMPLED
        parts, box = [], Box(self._tolerance, self._symmetry.free_axis)
        for rows, estimates in counted:
            beside = frames.select(rows), truth[rows]
            parts.append(score_frames(estimates, *beside, box, self._symmetry, self._axes))
            for stream, own_truth in streams.items():
                self._fused[stream].add(estimates.in_stream(stream), own_truth[rows])
            self._sample(estimates, np.flatnonzero(np.isfinite(truth[rows, 0])), parts[-1])
        self._parts.append(joined(parts))
        notes += filter(None, [self._camera_faults.get(str(recording.path))])
        if not self._parts[-1].answered.any():
            why = f"the last: {last}" if (last := estimates.reasons[-1]) else "it may be too short"
            notes.append(f"no frame has both an estimate and a reference ({why})")
        self._warnings += [f"{recording.path}: {note}" for note in notes]

    def _take_axes(self, recording: Recording, supplied: Sequence[int]) -> None:
        given, inputs = recording.frames.poses, self._model and self._model.manifest.inputs
        is_flat = (inputs and inputs.is_planar) or (given is not None and is_planar(given))
        axes = tuple(axis for axis in supplied if axis in PLANE or not is_flat)
        if axes != (self._axes or axes):
            raise RecordingError(f"{recording.path} has other axes; evaluate it apart")
        self._axes = axes

    def _start_streams(self, frames: Frames, truth: Floats) -> dict[Stream, Floats]:
        """Return the truth for each stream whose coverage is followed."""
        streams: dict[Stream, Floats] = {} if self._relative else {"pose": truth}
        if self._model and streams:
            streams["fusion"] = truth
            if frames.cameras is not None:
                streams["fixed"] = _steadied(compose(frames.cameras, truth))
        for stream in streams:
            fused = Fused(1 if stream == "fixed" else self._horizon, self._axes, self._symmetry)
            self._fused.setdefault(stream, fused).start()
        return streams

    def _sample(self, estimates: Estimates, known: Ints, scored: Scored) -> None:
        rows, scored = known[:: self._stride], scored.select(slice(None, None, self._stride))
        novel = np.array([estimates.reasons[row].kind is Kind.NOVEL for row in rows], np.bool_)
        eligible = scored.answered & ~novel
        chosen = estimates.poses[rows[eligible]]
        measured = only_on(self._axes, estimates.covariance[rows[eligible]])
        covariances = covariance_in_body(measured, chosen)
        errors = scored.body_errors[eligible].astype(np.float64)
        self._samples.append(Sample(eligible, chosen, covariances, errors))

    def result(self) -> Evaluation:
        """Return the pooled evaluation."""
        scored, self._parts = end_to_end(self._parts), []
        if not scored.answered.any():
            raise RecordingError(self._warnings[-1])
        constant, max_risk = self._constant(scored), self._tolerance.max_risk
        found = figures(scored, constant, max_risk, self._axes)
        found["picks"] = self._picks and self._picks.figures()
        found["own"] = self._model and found["own"]
        found["fused"] = {stream: fused.figures() for stream, fused in self._fused.items()}
        found["fixed_coverage"] = found["fused"].pop("fixed", {}).get("coverage", {}).get("1")
        found["trusts_camera"] = self._trusts_camera
        found["horizons"] = horizons(self._journeys, self._axes) if self._journeys else []
        found["thresholds"], model = [], self._model
        if model and not {Caveat.DRIFT, Caveat.UNTRAINED} & set(model.manifest.summary.caveats):
            found["thresholds"] = tabulate(model, joined(self._samples), self._tolerance)
        if accepted := self._counts["accepted"]:  # The depth is the reference.
            share, missed = self._counts["unconfirmed"] / accepted, found["missed_when_accepted"]
            found["unconfirmed"] = share
            found["missed_when_accepted_at_worst"] = share + (1 - share) * missed
        found |= self._depth_figures()
        verdict = verdict_on(found, max_risk, self._trained_on, self._caveats)
        return Evaluation(
            self._names, self._tolerance, verdict, found, self._warnings, scored, constant
        )

    def _constant(self, scored: Scored) -> Floats:
        """Return the constant covariance to beat: from training, or else from these very errors."""
        if self._model and self._model.graph:
            return np.reshape(self._model.manifest.summary.constant_covariance, (6, 6))
        errors = scored.input_errors[scored.answered].astype(np.float64)
        moment = errors.T @ errors / len(errors)
        return np.asarray(moment + np.diag(1e-9 * moment.diagonal() + 1e-12))


def _steadied(placed: Floats) -> Floats:
    """Return the (n, 7) truth in the fixed frame, without the shaking of the camera's poses."""
    known = placed[(rows := np.flatnonzero(np.isfinite(placed[:, 0])))]
    near = np.arange(len(rows)) + np.arange(-STEADIED, STEADIED + 1)[:, None]
    placed[rows] = moved(known, np.median(error(known[near.clip(0, len(rows) - 1)], known), 0))
    return placed

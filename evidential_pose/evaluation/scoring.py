"""Score recordings one after another, a chunk at a time, and pool the results."""

from collections.abc import Iterable, Sequence

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates, Stream
from evidential_pose.evaluation.checkup import camera_fault
from evidential_pose.evaluation.choices import Sample, tabulate
from evidential_pose.evaluation.evaluation import Evaluation
from evidential_pose.evaluation.fused import Fused
from evidential_pose.evaluation.metrics import figures
from evidential_pose.evaluation.motion import Journey, horizons
from evidential_pose.evaluation.picks import PickScoring
from evidential_pose.evaluation.scored import Scored, concatenate, end_to_end, score_frames
from evidential_pose.evaluation.verdict import judge
from evidential_pose.frames import Frames
from evidential_pose.geometry.planar import EVERY_AXIS, PLANE, is_planar, only_on
from evidential_pose.geometry.poses import compose, covariance_in_body, error, moved
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import CAVEATS, Caveat
from evidential_pose.reasons import Kind
from evidential_pose.recordings import Recording
from evidential_pose.recordings.alignment.reference import align_reference
from evidential_pose.settings import LineupSettings, TakeoverSettings
from evidential_pose.takeover.box import Box

STEADIED = 4
"""Frames on each side, of the running median of the truth in the fixed frame."""
SAMPLED = 2000
"""About this many frames of the first recording go into the table of thresholds."""


class Scoring:
    """Collects the scores of a model, or with None of a recorded topic."""

    def __init__(
        self,
        model: Model | None,
        settings: TakeoverSettings,
        lineup: LineupSettings,
        relative: bool,
        picks: PickScoring | None = None,
    ) -> None:
        self._picks = picks
        self._fixed: Fused | None = None
        self._model, self._tolerance, self._lineup = model, settings.tolerance, lineup
        self._horizon, self._relative = settings.fusion_horizon, relative
        self._axes: tuple[int, ...] = ()
        self._journeys: list[Journey] = []
        self._fused: dict[Stream, Fused] = {}
        self._names: list[str] = []
        self._parts: list[Scored] = []
        self._caveats = list(model.manifest.summary.caveats if model else ())
        self._warnings = [f"of the model: {CAVEATS[caveat]}" for caveat in self._caveats]
        self._trained_on = False
        self._symmetry = model.manifest.inputs.symmetry() if model else SymmetryGroup()
        self._samples: list[Sample] = []
        self._stride = 0

    def add(
        self, recording: Recording, chunks: Iterable[Estimates], axes: Sequence[int] = EVERY_AXIS
    ) -> None:
        """Score a recording's estimates, which come in order, on the axes that they supply."""
        self._begin(recording, axes)
        aligned = align_reference(recording, self._lineup, self._symmetry, self._relative)
        truth, notes = aligned.truth, [*recording.notes, *aligned.told(self._lineup)]
        self._caveats += aligned.caveats
        if self._model and self._model.was_trained_on(recording.fingerprint(), self._lineup):
            notes.append("it was trained on, so these figures flatter the model")
            self._trained_on = True
        frames, box = recording.frames, Box(self._tolerance, self._symmetry.free_axis)
        if self._picks:
            self._picks.add(frames, truth)
        placed = self._placed(frames, truth)
        if self._relative:
            self._journeys.append(Journey(frames, Estimates.joined(chunks, len(frames)), truth))
            whole, frames, truth = self._journeys[-1].as_poses()
            chunks = [whole]
        frames = Frames(frames.stamps_ns, frames.poses, covariances=frames.covariances)
        self._stride = self._stride or 1 + int(np.isfinite(truth[:, 0]).sum()) // SAMPLED
        parts, start, reason, fault = [], 0, "", ""
        for estimates in chunks:
            rows = slice(start, start := start + len(estimates.risk))
            beside = frames.select(rows), truth[rows]
            parts.append(score_frames(estimates, *beside, box, self._symmetry, self._axes))
            for stream, fused in self._fused.items():
                fused.add(estimates.in_stream(stream), truth[rows])
            if self._fixed and placed is not None:
                self._fixed.add(estimates.in_stream("fixed"), placed[rows])
            self._sample(estimates, np.flatnonzero(np.isfinite(truth[rows, 0])), parts[-1])
            reason, fault = estimates.reasons[-1], camera_fault(estimates) or fault
        scored = concatenate(parts)
        notes += [fault] * bool(fault)
        if not scored.answered.any():
            why = f"the last: {reason}" if reason else "it may be too short"
            notes.append(f"no frame has both an estimate and a reference ({why})")
        self._names.append(str(recording.path))
        self._parts.append(scored)
        self._warnings += [f"{recording.path}: {note}" for note in notes]

    def _placed(self, frames: Frames, truth: Floats) -> Floats | None:
        """Return the truth in the fixed frame, without the shaking of the camera's poses."""
        if not (self._model and self._model.manifest.inputs.takes_camera) or frames.cameras is None:
            return None
        self._fixed = self._fixed or Fused(1, self._axes, self._symmetry)
        placed = compose(frames.cameras, truth)
        known = placed[(rows := np.flatnonzero(np.isfinite(placed[:, 0])))]
        near = (np.arange(len(rows)) + np.arange(-STEADIED, STEADIED + 1)[:, None]).clip(
            0, len(rows) - 1
        )
        placed[rows] = moved(known, np.median(error(known[near], known), 0))
        return placed

    def _begin(self, recording: Recording, supplied: Sequence[int]) -> None:
        given, inputs = recording.frames.poses, self._model and self._model.manifest.inputs
        is_flat = (inputs and inputs.is_planar) or (given is not None and is_planar(given))
        axes = tuple(axis for axis in supplied if axis in PLANE or not is_flat)
        if not self._axes:
            streams: list[Stream] = ["pose", "fusion"] if self._model else ["pose"]
            self._axes, streams = axes, streams * (not self._relative)
            self._fused = {name: Fused(self._horizon, axes, self._symmetry) for name in streams}
        if axes != self._axes:
            raise RecordingError(
                f"{recording.path} has other axes than the first; evaluate them apart"
            )
        for fused in self._fused.values():
            fused.start()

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
        found["fixed_coverage"] = self._fixed and self._fixed.figures()["coverage"].get("1")
        found["own"] = self._model and found["own"]
        found["fused"] = {stream: fused.figures() for stream, fused in self._fused.items()}
        found["horizons"] = horizons(self._journeys, self._axes) if self._journeys else []
        sample = Sample._make(map(np.concatenate, zip(*self._samples, strict=True)))
        found["thresholds"] = []
        own = self._model.manifest.summary.caveats if self._model else ()
        if self._model and not {Caveat.DRIFT, Caveat.UNTRAINED} & set(own):
            found["thresholds"] = tabulate(self._model, sample, self._tolerance)
        verdict = judge(found, max_risk, self._trained_on, self._caveats)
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

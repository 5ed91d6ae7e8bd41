"""Score recordings one after another, a chunk at a time, and pool the results."""

from collections.abc import Iterable

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.evaluation.checkup import camera_fault
from evidential_pose.evaluation.choices import Sample, tabulate
from evidential_pose.evaluation.evaluation import Evaluation
from evidential_pose.evaluation.metrics import figures
from evidential_pose.evaluation.scored import Scored, concatenate, end_to_end, score_frames
from evidential_pose.evaluation.verdict import judge
from evidential_pose.geometry.poses import covariance_in_body
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import CAVEATS, Caveat
from evidential_pose.recordings import Recording
from evidential_pose.recordings.lineup.lineup import line_up
from evidential_pose.runtime.estimates import Estimates
from evidential_pose.runtime.reasons import Kind
from evidential_pose.settings import LineupSettings, Tolerance
from evidential_pose.takeover.box import Box

SAMPLED = 2000
"""About this many frames of the first recording go into the table of thresholds."""


class Scoring:
    """Collects the scores of a model, or with None of a recorded topic."""

    def __init__(self, model: Model | None, tolerance: Tolerance, lineup: LineupSettings) -> None:
        self._model, self._tolerance, self._lineup = model, tolerance, lineup
        self._names: list[str] = []
        self._parts: list[Scored] = []
        self._caveats = list(model.manifest.summary.caveats if model else ())
        self._warnings = [f"of the model: {CAVEATS[caveat]}" for caveat in self._caveats]
        self._trained_on = False
        self._symmetry = model.manifest.inputs.symmetry() if model else SymmetryGroup()
        self._samples: list[Sample] = []
        self._stride = 0

    def add(self, recording: Recording, chunks: Iterable[Estimates]) -> None:
        """Score a recording's estimates, which come in order."""
        lined = line_up(recording, self._lineup, self._symmetry)
        truth, notes = lined.truth, [*recording.notes, *lined.told(self._lineup)]
        self._caveats += lined.caveats
        if self._model and self._model.was_trained_on(recording.fingerprint(), self._lineup):
            notes.append("it was trained on, so these figures flatter the model")
            self._trained_on = True
        given, box = recording.frames.poses, Box(self._tolerance, self._symmetry.free_axis)
        self._stride = self._stride or 1 + int(np.isfinite(truth[:, 0]).sum()) // SAMPLED
        parts, start, reason, fault = [], 0, "", ""
        for estimates in chunks:
            rows = slice(start, start := start + len(estimates.risk))
            parts.append(
                score_frames(
                    estimates,
                    None if given is None else given[rows],
                    truth[rows],
                    box,
                    self._symmetry,
                )
            )
            self._sample(estimates, np.flatnonzero(np.isfinite(truth[rows, 0])), parts[-1])
            reason, fault = estimates.reasons[-1], camera_fault(estimates) or fault
        scored = concatenate(parts)
        notes += [fault] * bool(fault)
        if not scored.answered.any():
            notes.append(f"no frame has both an estimate and a reference (the last: {reason})")
        self._names.append(str(recording.path))
        self._parts.append(scored)
        self._warnings += [f"{recording.path}: {note}" for note in notes]

    def _sample(self, estimates: Estimates, known: Ints, scored: Scored) -> None:
        rows, scored = known[:: self._stride], scored.select(slice(None, None, self._stride))
        novel = np.array([estimates.reasons[row].kind is Kind.NOVEL for row in rows], np.bool_)
        eligible = scored.answered & ~novel
        chosen = estimates.poses[rows[eligible]]
        covariances = covariance_in_body(estimates.covariance[rows[eligible]], chosen)
        errors = scored.body_errors[eligible].astype(np.float64)
        self._samples.append(Sample(eligible, chosen, covariances, errors))

    def result(self) -> Evaluation:
        """Return the pooled evaluation."""
        scored, self._parts = end_to_end(self._parts), []
        if not scored.answered.any():
            raise RecordingError(self._warnings[-1])
        constant, max_risk = self._constant(scored), self._tolerance.max_risk
        found = figures(scored, constant, max_risk)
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

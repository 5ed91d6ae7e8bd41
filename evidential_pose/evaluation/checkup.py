"""What can be said of a model with no reference: what the flag did, and the camera and depth."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.evaluation import Evaluation
from evidential_pose.evaluation.metrics import interruptions
from evidential_pose.evaluation.verdict import Verdict, for_depth, workload
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.reasons import Kind
from evidential_pose.recordings import Recording
from evidential_pose.settings import Tolerance

SHARES = ("supported", "hidden", "seen_through")


class Checkup:
    """Collects the estimates of a model, or with None of a recorded topic."""

    def __init__(self, model: Model | None, tolerance: Tolerance) -> None:
        self._model, self._tolerance = model, tolerance
        self._caveats = list(model.manifest.summary.caveats if model else ())
        self._warnings = [f"of the model: {CAVEATS[caveat]}" for caveat in self._caveats]
        tracking = model and model.manifest.tracking
        self._sees_views = bool(tracking and tracking.follows_camera)
        self._names, self._actions, self._kinds = list[str](), list[str](), Counter[str]()
        self._counts, self._shares, self._seconds = Counter[str](), np.zeros(3), 0.0
        self._camera_faults: dict[str, str] = {}
        """The last of each recording."""
        self._depth_fault = ""

    def add(self, recording: Recording, chunks: Iterable[Estimates]) -> None:
        """Take a recording's estimates, which come in order."""
        if recording.reference:
            raise RecordingError(f"only {recording.path} has a reference; evaluate it apart")
        for _, estimates in self._counted(recording, chunks):
            self._actions += estimates.actions
            self._kinds.update(reason.word for reason in estimates.reasons if reason)

    def _counted(
        self, recording: Recording, chunks: Iterable[Estimates]
    ) -> Iterator[tuple[slice, Estimates]]:
        """Yield the chunks with their rows."""
        self._names.append(name := str(recording.path))
        self._warnings += [f"{name}: {note}" for note in recording.notes]
        self._sees_views &= recording.frames.cameras is not None
        self._seconds += np.diff(recording.frames.stamps_ns).clip(0).sum() / NS_PER_SECOND
        start = 0
        for chunk in chunks:
            rows = slice(start, start := start + len(chunk.risk))
            for reason in filter(None, chunk.reasons):
                if reason.kind in (Kind.MISCALIBRATED, Kind.WANDERING):
                    self._camera_faults[name] = reason.detail
                self._depth_fault = reason if reason.kind is Kind.DEPTH else self._depth_fault
            marks = {"poses": chunk.answered, "checked": np.isfinite(chunk.depth_shares[:, 0])}
            marks |= {"confirmed": chunk.is_confirmed, "contradicted": chunk.is_contradicted}
            if recording.unconfirmed is not None:
                marks["accepted"] = ~chunk.takeover
                marks["unconfirmed"] = marks["accepted"] & recording.unconfirmed[rows]
            self._counts.update({key: int(marked.sum()) for key, marked in marks.items()})
            self._shares += np.nansum(chunk.depth_shares, 0)
            yield rows, chunk

    def result(self) -> Evaluation:
        """Return the pooled findings."""
        actions = np.array(self._actions)
        figures: dict[str, Any] = {
            "frames": len(actions),
            "accepted": float((actions == "go").mean()),
            "reasons": dict(self._kinds.most_common()),
            **interruptions(actions != "go", actions == "call_person", self._seconds),
        }
        kinds = ", ".join(f"{count} {kind}" for kind, count in figures["reasons"].items())
        points = [f"The flag accepts {figures['accepted']:.1%} of frames; the rest: {kinds}."]
        points.append(workload(figures))
        if faults := [f"In {name}, {fault}." for name, fault in self._camera_faults.items()]:
            verdict = Verdict("bad", "Do not rely on it: check the camera.", [*faults, *points])
        else:
            points += ["The views show no fault of the camera."] * self._sees_views
            verdict = Verdict("caution", "Not verified: there is no reference to score by.", points)
        verdict.points.extend(for_depth(figures := figures | self._depth_figures()))
        return Evaluation(self._names, self._tolerance, verdict, figures, self._warnings)

    def _depth_figures(self) -> dict[str, Any]:
        if not (counts := self._counts)["checked"]:
            return {}
        found = {k: counts[k] / counts["poses"] for k in ("checked", "confirmed", "contradicted")}
        shares = zip(SHARES, (self._shares / counts["checked"]).tolist(), strict=True)
        return {"depth": {**found, **dict(shares), "fault": self._depth_fault}}

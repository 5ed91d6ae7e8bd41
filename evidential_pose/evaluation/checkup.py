"""What can be said of a model on recordings that have no reference."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.evaluation import Findings
from evidential_pose.evaluation.metrics import interruptions
from evidential_pose.evaluation.verdict import Verdict, workload
from evidential_pose.model.file import Model
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.reasons import Kind
from evidential_pose.recordings import Recording
from evidential_pose.settings import Tolerance

CAMERA_FAULTS = (Kind.MISCALIBRATED, Kind.WANDERING)


class Checkup:
    """Collects what the flag did, and what the views say of the camera."""

    def __init__(self, model: Model, tolerance: Tolerance) -> None:
        tracking = model.manifest.tracking
        self._tolerance, self._sees_views = tolerance, bool(tracking and tracking.follows_camera)
        self._names: list[str] = []
        self._warnings = [f"of the model: {CAVEATS[c]}" for c in model.manifest.summary.caveats]
        self._kinds: Counter[str] = Counter()
        self._actions: list[str] = []
        self._seconds, self._fault = 0.0, ""

    def add(self, recording: Recording, chunks: Iterable[Estimates]) -> None:
        """Take a recording's estimates, which come in order."""
        self._names.append(str(recording.path))
        self._warnings += [f"{recording.path}: {note}" for note in recording.notes]
        self._sees_views &= recording.frames.cameras is not None
        self._seconds += np.diff(recording.frames.stamps_ns).clip(0).sum() / NS_PER_SECOND
        for estimates in chunks:
            self._actions += estimates.actions
            self._kinds.update(reason.word for reason in estimates.reasons if reason)
            if fault := camera_fault(estimates):
                self._fault = f"In {recording.path}, {fault}."

    def result(self) -> Findings:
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
        if self._fault:
            verdict = Verdict("bad", "Do not rely on it: check the camera.", [self._fault, *points])
        else:
            points += ["The views show no fault of the camera."] * self._sees_views
            verdict = Verdict("caution", "Not verified: there is no reference to score by.", points)
        return Findings(self._names, self._tolerance, verdict, figures, self._warnings)


def camera_fault(estimates: Estimates) -> str:
    """Return what the last of these estimates that names a fault of the camera says."""
    faults = (r.detail for r in reversed(estimates.reasons) if r.kind in CAMERA_FAULTS)
    return next(faults, "")

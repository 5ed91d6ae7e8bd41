"""The core that the node, the command line and Python callers share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Records
from evidential_pose.errors import ModelError
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.file import Model
from evidential_pose.model.format1 import Format1
from evidential_pose.runtime.crosscheck.crosscheck import CrossCheck
from evidential_pose.runtime.engines import open_engine
from evidential_pose.runtime.estimates import Estimate, Estimates, Stream
from evidential_pose.runtime.frames import Frame, Frames
from evidential_pose.runtime.freshness import Freshness
from evidential_pose.runtime.prediction import PREDICTION
from evidential_pose.runtime.reasons import Kind, Reason
from evidential_pose.runtime.screen import LATE, Screen
from evidential_pose.runtime.tasks import Correct, Regress, Task
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.assessor import Verdict
from evidential_pose.takeover.flag import Flag
from evidential_pose.takeover.judge import Answer, Judge

CHUNK_NUMBERS, CHUNK_FRAMES = 2**19, 512
"""A chunk of this size stays in the processor's cache."""
UNUSABLE = Reason(Kind.INVALID, "the network gave no usable covariance")
ABSENT = frozenset({Kind.LOST, Kind.UNPAIRED, Kind.CAMERA, Kind.SILENT})
"""Causes that say nothing against the track, and so raise the flag only while they last."""


class _Outcome(NamedTuple):
    """One frame after the flag has seen it."""

    risk: float
    reason: Reason
    row: int | None = None
    """Its place among the predictions, if it has one."""


def task_of(model: Model) -> Task:
    """Return the stages that go around the model's graph."""
    manifest = model.manifest
    if manifest.format_version == 1:
        return Format1(manifest.inputs)
    if manifest.tracking:
        return Correct(manifest.inputs, manifest.tracking)
    return Regress(manifest.inputs)


class Predictor:
    """Follows one estimator. `update` frame by frame and `run` in bulk give the same results."""

    def __init__(
        self, model: Model, settings: TakeoverSettings | None = None, device: str = "auto"
    ) -> None:
        self.model, self._inputs = model, model.manifest.inputs
        self.engine, self._task = open_engine(model, device), task_of(model)
        self._check, self._judge = (
            CrossCheck(model.manifest),
            Judge(model, settings or TakeoverSettings()),
        )
        self.freshness = Freshness(self._inputs.period, self.settings)
        self.reset()
        self._warm_up()
        self._start()

    @property
    def settings(self) -> TakeoverSettings:
        """Those in force."""
        return self._judge.settings

    @property
    def flag(self) -> Flag:
        """The flag as it stands."""
        return self._judge.flag

    @property
    def risk(self) -> float:
        """That of the latest estimate, or 1 if there is none."""
        return self._judge.risk

    def _start(self) -> None:
        """Begin a new run."""
        self._judge.start()
        self.reset()

    def _warm_up(self) -> None:
        """The first frame loads the kernels, allocates, and on a GPU captures the graph."""
        image, pose = self._inputs.image, [0.0, 0, 1, 0, 0, 0, 1]
        features, camera = [0.0] * len(self._inputs.feature_names), IDENTITY.tolist()
        frame = Frame(0, pose, features, image=image.blank() if image else None, camera=camera)
        known = self._task.view(Frames.of([frame])).inputs
        if unknown := [name for name in self.model.manifest.graph_inputs if name not in known]:
            raise ModelError(f"the model takes {unknown[0]}, which this release lacks; upgrade")
        self.update(frame, stream="fixed" if self._inputs.camera_type else "pose")

    def reset(self) -> None:
        """Forget the track, as when the part was picked or swapped. A latched takeover stays."""
        self._screen = Screen(self._inputs)
        self._stamp_ns: int | None = None
        for stage in (self._task, self._check, self._judge):
            stage.reset()

    def configure(self, settings: TakeoverSettings) -> float:
        """Change the thresholds, and judge the latest estimates anew. Return the newest's risk."""
        self._judge.configure(settings)
        self.freshness.settings = settings
        return self.risk

    def ask(self, tolerance: Tolerance) -> Answer:
        """Judge the latest estimates under another tolerance. Nothing changes."""
        return self._judge.ask(tolerance)

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        reason = Reason.of(cause) or Reason(Kind.OTHER, "interrupted")
        (self._judge.pause if reason.kind in ABSENT else self._judge.interrupt)(reason)

    def update(
        self, frame: Frame, now_ns: int | None = None, stream: Stream = "pose", waited: float = 0.0
    ) -> Estimate:
        """Take one frame, which has `waited` so many seconds. Given `now_ns`, its age counts."""
        stale = self.freshness.of_input(frame.stamp_ns, now_ns, waited)
        predictions, [(risk, reason, row)] = self._step([frame], stale)
        if row is None:
            return Estimate(frame.stamp_ns, risk, reason)
        one = predictions[row]
        return Estimate(
            frame.stamp_ns,
            risk,
            reason,
            frame_id=self._inputs.frame_id or frame.frame_id,
            pose=one["pose"],
            covariance=one["covariance"],
            aleatoric=one["aleatoric"],
            epistemic=one["epistemic"],
            camera=np.array(frame.camera, np.float64) if self._inputs.camera_type else None,
            fixed_frame_id=frame.fixed_frame_id,
        ).in_stream(stream)

    def run(self, frames: Frames, stream: Stream = "pose") -> Estimates:
        """Take a recording's frames, as a new run."""
        return Estimates.joined(self.stream(frames, stream), len(frames))

    def stream(self, frames: Frames, stream: Stream = "pose") -> Iterator[Estimates]:
        """Do as `run` does, but yield the results in chunks, so that memory stays bounded."""
        self._start()
        image, remaining = self._inputs.image, iter(frames)
        numbers = 1 + len(self._inputs.feature_names) + (math.prod(image.shape) if image else 0)
        size = int(np.clip(CHUNK_NUMBERS // numbers, 8, CHUNK_FRAMES))
        while chunk := list(itertools.islice(remaining, size)):
            yield self._in_columns(chunk, *self._step(chunk)).in_stream(stream)

    def _step(
        self, frames: Sequence[Frame], stale: Reason | None = None
    ) -> tuple[Records, list[_Outcome]]:
        """Take frames through every stage. One live frame is a batch of one."""
        screened = list(map(self._screen, frames))
        predictions = self._predict([frame for frame in screened if isinstance(frame, Frame)])
        usable = predictions["usable"].tolist()
        if not all(usable):
            predictions = predictions[usable]
        verdicts = enumerate(self._judge.assessor.assess(predictions))
        outcomes, are_sound = [], iter(usable)
        for frame in screened:
            if isinstance(frame, Frame) and next(are_sound):
                row, verdict = next(verdicts)
                self._decide(frame, verdict, predictions[row : row + 1], stale)
                outcomes.append(_Outcome(verdict.risk, self.flag.reason, row))
            else:
                fault = frame if isinstance(frame, Reason) else UNUSABLE
                if fault is not LATE:  # A straggler says nothing against the newer estimate.
                    self.interrupt(fault)
                outcomes.append(_Outcome(1.0, fault))
        return predictions, outcomes

    def _predict(self, frames: Sequence[Frame]) -> Records:
        if not frames:
            return np.zeros(0, PREDICTION)
        columns = Frames.of(frames)
        view = self._task.view(columns)
        predictions = self._task.predict(view, self.engine(view.inputs), self.model.calibration)
        self._check.amend(columns, predictions)
        return predictions

    def _decide(
        self, frame: Frame, verdict: Verdict, prediction: Records, stale: Reason | None
    ) -> None:
        gap = 0.0 if self._stamp_ns is None else (frame.stamp_ns - self._stamp_ns) / NS_PER_SECOND
        if gap > self.freshness.timeout:
            detail = f"{gap:.3g} s between inputs is over input_timeout"
            self.interrupt(self.freshness.of_silence(gap, detail))
        elif gap < 0:
            self.interrupt(Reason(Kind.RESTARTED, f"time went back by {-gap:.3g} s"))
        self._stamp_ns = frame.stamp_ns
        self._judge.take(prediction, verdict, not frame.repeated)
        if stale:
            self.interrupt(stale)

    def _in_columns(
        self, frames: Sequence[Frame], predictions: Records, outcomes: Sequence[_Outcome]
    ) -> Estimates:
        result = Estimates.refused([frame.stamp_ns for frame in frames])
        result.risk[:], result.reasons[:], rows = zip(*outcomes, strict=True)
        result.frame_ids[:] = [self._inputs.frame_id or frame.frame_id for frame in frames]
        result.fixed_frame_ids[:] = [frame.fixed_frame_id for frame in frames]
        answered = [index for index, row in enumerate(rows) if row is not None]
        result.poses[answered] = predictions["pose"]
        for name in ("covariance", "aleatoric", "epistemic"):
            getattr(result, name)[answered] = predictions[name]
        if self._inputs.camera_type and answered:
            result.cameras[answered] = [frames[index].camera for index in answered]
        return result

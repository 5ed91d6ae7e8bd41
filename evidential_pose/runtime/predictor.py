"""The core that the node, the command line and Python callers share."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Records
from evidential_pose.errors import ModelError
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.file import Model
from evidential_pose.model.format1 import Format1
from evidential_pose.runtime.engines import open_engine
from evidential_pose.runtime.estimates import Estimate, Estimates, Stream
from evidential_pose.runtime.frames import Frame, Frames
from evidential_pose.runtime.prediction import PREDICTION, are_usable
from evidential_pose.runtime.reasons import NO_REASON, Kind, Reason
from evidential_pose.runtime.screen import Screen
from evidential_pose.runtime.tasks import Correct, Regress, Task
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.assessor import Assessor, Verdict
from evidential_pose.takeover.flag import Flag

CHUNK_NUMBERS, CHUNK_FRAMES = 2**19, 512
"""A chunk of this size stays in the processor's cache."""
UNUSABLE = Reason(Kind.INVALID, "the network gave no usable covariance")
ABSENT = frozenset({Kind.LOST, Kind.UNPAIRED, Kind.CAMERA})
"""Refusals that say nothing against the track, and so cost only their own frame."""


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
        self.settings = settings or TakeoverSettings()
        self.engine, self._task = open_engine(model, device), task_of(model)
        self._assessor = Assessor(model, self.settings)
        self._start()
        self._warm_up()
        self._start()

    def _start(self) -> None:
        """Begin a new run."""
        self.flag, self._screen = Flag(self.settings), Screen(self._inputs)
        # One more than recovery needs, because a jump is judged by the estimate before it too.
        self._recent: deque[Records] = deque(maxlen=self.settings.recovery_frames + 1)
        self._stamp_ns: int | None = None
        self._absence, self.risk = NO_REASON, 1.0
        self._task.reset()
        self._assessor.reset()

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
        flag = self.flag
        self._start()
        self.flag = flag
        flag.start_anew()

    def configure(self, settings: TakeoverSettings) -> float:
        """Change the thresholds, and judge the latest estimates anew. Return the newest's risk."""
        self._assessor = Assessor(self.model, settings)
        self.settings = self.flag.settings = settings
        self._recent = deque(self._recent, settings.recovery_frames + 1)
        verdicts = self._assessor.assess(np.concatenate(self._recent)) if self._recent else []
        self.flag.reconsider(verdicts, self._absence)
        self.risk = verdicts[-1].risk if verdicts and not self._absence else 1.0
        return self.risk

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        self._recent.clear()
        self.risk, self._absence = 1.0, NO_REASON
        self.flag.raise_for(Reason.of(cause) or Reason(Kind.OTHER, "interrupted"))

    def update(self, frame: Frame, now_ns: int | None = None, stream: Stream = "pose") -> Estimate:
        """Take one frame. `max_age` is checked if the present time is given."""
        predictions, [(risk, reason, row)] = self._step([frame], now_ns)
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
        self, frames: Sequence[Frame], now_ns: int | None = None
    ) -> tuple[Records, list[_Outcome]]:
        """Take frames through every stage. One live frame is a batch of one."""
        screened = list(map(self._screen, frames))
        predictions = self._predict([frame for frame in screened if isinstance(frame, Frame)])
        usable = are_usable(predictions).tolist()
        if not all(usable):
            predictions = predictions[usable]
        verdicts = enumerate(self._assessor.assess(predictions))
        outcomes, are_sound = [], iter(usable)
        for frame in screened:
            if isinstance(frame, Frame) and next(are_sound):
                row, verdict = next(verdicts)
                self._decide(frame, verdict, predictions[row : row + 1], now_ns)
                outcomes.append(_Outcome(verdict.risk, self.flag.reason, row))
            else:
                outcomes.append(self._refuse(frame if isinstance(frame, Reason) else UNUSABLE))
        return predictions, outcomes

    def _predict(self, frames: Sequence[Frame]) -> Records:
        if not frames:
            return np.zeros(0, PREDICTION)
        view = self._task.view(Frames.of(frames))
        return self._task.predict(view, self.engine(view.inputs), self.model.calibration)

    def _refuse(self, fault: Reason) -> _Outcome:
        if fault.kind in ABSENT:
            self.risk, self._absence = 1.0, fault
            self.flag.pause_for(fault)
        elif fault.kind is not Kind.LATE:  # A straggler says nothing against the newer estimate.
            self.interrupt(fault)
        return _Outcome(1.0, fault)

    def _decide(
        self, frame: Frame, verdict: Verdict, prediction: Records, now_ns: int | None
    ) -> None:
        if self._stamp_ns is not None:
            gap = (frame.stamp_ns - self._stamp_ns) / NS_PER_SECOND
            if gap > self.settings.input_timeout:
                detail = f"{gap:.3g} s between inputs is above input_timeout"
                self.interrupt(Reason(Kind.STALE, detail))
            elif gap < 0:
                self.interrupt(Reason(Kind.RESTARTED, f"time went back by {-gap:.3g} s"))
        self._stamp_ns, self._absence, self.risk = frame.stamp_ns, NO_REASON, verdict.risk
        self._recent.append(prediction)
        self.flag.judge(verdict)
        age = -math.inf if now_ns is None else (now_ns - frame.stamp_ns) / NS_PER_SECOND
        if age > self.settings.max_age:
            detail = f"the input was stamped {age:.3g} s ago, which is above max_age"
            self.interrupt(Reason(Kind.STALE, detail))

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

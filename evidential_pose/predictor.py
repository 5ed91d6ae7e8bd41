"""The core that the node, the command line and Python callers share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Arrays, Floats, Records
from evidential_pose.core.engines import Engine, open_engine
from evidential_pose.core.stages import Seen, Stages, call_once
from evidential_pose.core.tasks import chunk_size
from evidential_pose.core.validate import LATE
from evidential_pose.errors import ModelError, SettingsError
from evidential_pose.estimates import Estimate, Estimates, Stream
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.file import Model, untrained_model
from evidential_pose.reasons import NO_REASON, Action, Kind, Reason
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.criteria import Verdict
from evidential_pose.takeover.flag import Flag
from evidential_pose.takeover.freshness import Freshness
from evidential_pose.takeover.outcomes import Outcomes
from evidential_pose.takeover.supervisor import Answer, Supervisor

UNUSABLE = Reason(Kind.INVALID, "the network gave no usable covariance")
HIDDEN = frozenset({Kind.LOST, Kind.UNPAIRED})
ABSENT = HIDDEN | {Kind.CAMERA, Kind.SILENT}
"""Causes that say nothing against the track, and so raise the flag only while they last."""
LONGEST_COAST, STILL = 60.0, 0.5
"""Seconds; and the share of the tolerance that the object may travel in a coast, at its speed."""


class _Outcome(NamedTuple):
    """One frame after the flag has seen it."""

    risk: float
    reason: Reason
    action: Action
    row: int | None = None
    """Its place among the predictions, if it has one."""
    fusible: bool = False


class Predictor:
    """Follows one estimator. `update` frame by frame and `run` in bulk give the same results."""

    def __init__(
        self, model: Model, settings: TakeoverSettings | None = None, device: str = "auto"
    ) -> None:
        self._begin(
            model, open_engine(model, device), Supervisor(model, settings or TakeoverSettings())
        )
        self._warm_up()
        self._start()

    def _begin(self, model: Model, engine: Engine, supervisor: Supervisor) -> None:
        self.model, self.engine, self._supervisor = model, engine, supervisor
        self._use(model)
        self._start()

    def _use(self, model: Model) -> None:
        self._stages, self._inputs = Stages(model), model.manifest.inputs
        self._stages.task.settings = self.settings

    def sibling(self) -> "Predictor":
        """Return a predictor for another object. It shares the engine and the thresholds."""
        other = Predictor.__new__(Predictor)
        other._begin(self.model, self.engine, self._supervisor.sibling())
        return other

    @property
    def settings(self) -> TakeoverSettings:
        """Those in force."""
        return self._supervisor.settings

    @property
    def flag(self) -> Flag:
        """The flag as it stands."""
        return self._supervisor.flag

    @property
    def risk(self) -> float:
        """That of the latest estimate, or 1 if there is none."""
        return self._supervisor.risk

    def _start(self) -> None:
        """Begin a new run."""
        self._supervisor.start()
        self._stages.check.start()
        self.freshness = Freshness(self._inputs, self.settings)
        self.reset()

    def _warm_up(self) -> None:
        """The first frame loads the kernels, allocates, and on a GPU captures the graph."""
        image, pose = self._inputs.image, [0.0, 0, 1, 0, 0, 0, 1]
        features, camera = [0.0] * len(self._inputs.feature_names), IDENTITY.tolist()
        frame = Frame(0, pose, features, image=image.pattern() if image else None, camera=camera)
        known = self._stages.task.view(Frames.of([frame])).inputs
        if unknown := [name for name in self.model.manifest.graph_inputs if name not in known]:
            raise ModelError(f"the model takes {unknown[0]}, which this release lacks; upgrade")
        # Odometry's first pose gives no step, so it needs a later one to reach the network.
        later = frame._replace(stamp_ns=round(self._inputs.period * NS_PER_SECOND))
        self.update(later, stream="fixed" if self._inputs.takes_camera else "pose")

    def reset(self) -> None:
        """Forget the track, as when the part was picked or swapped. A latched takeover stays."""
        self._stamp_ns: int | None = None
        self._coasts_until_ns = -math.inf
        self._stages.reset()
        self._supervisor.reset()

    def configure(self, settings: TakeoverSettings) -> float:
        """Change the thresholds, and judge the latest estimates anew. Return the newest's risk."""
        self._supervisor.configure(settings)
        self._stages.task.settings = settings
        self.freshness.configure(settings)
        return self.risk

    @property
    def action(self) -> Action:
        """What to do about the flag as it stands."""
        return self._supervisor.action()

    @property
    def outcomes(self) -> Outcomes:
        """What the reported grasps add up to. Keep it and set it again to outlast a restart."""
        return self._supervisor.outcomes

    @outcomes.setter
    def outcomes(self, outcomes: Outcomes) -> None:
        self._supervisor.learn(outcomes)

    def report(self, success: bool) -> None:
        """Say whether the last accepted grasp worked."""
        self.outcomes = self.outcomes.after(success, self.settings.tolerance.max_risk)

    def acknowledge(self) -> bool:
        """Clear what waits for a person: a latch, a camera's fault, failed grasps.

        Return whether the flag is down.
        """
        self._stages.check.trust_the_camera()
        self.outcomes = Outcomes()
        return self.flag.acknowledge()

    def coast(self, seconds: float) -> Reason:
        """Keep the flag down for so long though the object is hidden, or say why not."""
        if not 0 <= seconds <= LONGEST_COAST:
            raise SettingsError(f"cannot coast for {seconds} s; give 0 to {LONGEST_COAST:g}")
        if seconds and self.flag.reason:
            return self.flag.reason
        if seconds and self._inputs.is_relative:
            return Reason(Kind.OTHER, "odometry has no track to coast on")
        room = STILL * np.reshape(self.settings.tolerance.half_widths, (2, 3)).min(1)
        if seconds and (self._stages.check.speeds() * seconds > room).any():
            return Reason(Kind.OTHER, "the object does not stand still")
        self._coasts_until_ns = (self._stamp_ns or 0) + round(seconds * NS_PER_SECOND)
        return NO_REASON

    def stride(self) -> Floats | None:
        """Return the metres and radians that a robot may go before its localiser is due."""
        return None if self._inputs.is_relative else self._stages.check.stride()

    def ask(self, tolerance: Tolerance) -> Answer:
        """Judge the latest estimates under another tolerance. Nothing changes."""
        return self._supervisor.ask(tolerance)

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        reason = Reason.of(cause) or Reason(Kind.OTHER, "interrupted")
        (self._supervisor.pause if reason.kind in ABSENT else self._supervisor.interrupt)(reason)

    def update(
        self, frame: Frame, now_ns: int | None = None, stream: Stream = "pose", waited: float = 0.0
    ) -> Estimate:
        """Take one frame, which has `waited` so many seconds. Given `now_ns`, its age counts."""
        seen = self._see([frame])
        outputs = self.engine(seen.view.inputs) if seen.view else {}
        estimate = self._estimate(frame, seen, outputs, now_ns, waited)
        return estimate if stream == "pose" else estimate.in_stream(stream)

    def _estimate(
        self, frame: Frame, seen: Seen, outputs: Arrays, now_ns: int | None, waited: float
    ) -> Estimate:
        stale = self.freshness.of_input(frame.stamp_ns, now_ns, waited)
        predictions, [outcome] = self._finish([frame], seen, outputs, stale)
        basics = frame.stamp_ns, outcome.risk, outcome.reason
        frame_id, child = self._inputs.frame_id or frame.frame_id, self._twist_frame_id(frame)
        if outcome.row is None:
            return Estimate(*basics, frame_id, action=outcome.action, twist_frame_id=child)
        one = predictions[outcome.row]
        return Estimate(
            *basics,
            frame_id=frame_id,
            pose=one["pose"],
            covariance=one["covariance"],
            aleatoric=one["aleatoric"],
            epistemic=one["epistemic"],
            camera=np.array(frame.camera, np.float64) if self._inputs.camera_type else None,
            fixed_frame_id=frame.fixed_frame_id,
            action=outcome.action,
            fusion_pose=one["measured"] if outcome.fusible else None,
            fusion_terms=one["fusion_terms"] if outcome.fusible else None,
            twist_frame_id=child,
            twist=None if child is None else one["twist"],
            twist_covariance=None if child is None else one["twist_covariance"],
        )

    def _twist_frame_id(self, frame: Frame) -> str | None:
        inputs = self._inputs
        return (inputs.child_frame_id or frame.child_frame_id) if inputs.is_relative else None

    def run(self, frames: Frames, stream: Stream = "pose") -> Estimates:
        """Take a recording's frames, as a new run."""
        return Estimates.joined(self.stream(frames, stream), len(frames))

    def stream(self, frames: Frames, stream: Stream = "pose") -> Iterator[Estimates]:
        """Do as `run` does, but yield the results in chunks, so that memory stays bounded."""
        self._start()
        remaining, size = iter(frames), chunk_size(self._inputs)
        while chunk := list(itertools.islice(remaining, size)):
            seen = self._see(chunk)
            outputs = call_once(self.engine, [seen], self.model.manifest.graph_inputs)[0]
            yield self._in_columns(chunk, *self._finish(chunk, seen, outputs)).in_stream(stream)

    def _see(self, frames: Sequence[Frame]) -> Seen:
        """Take frames as far as the network. One live frame is a batch of one."""
        if self._inputs.is_untrained and self._stamp_ns is None:
            has_camera = any(frame.camera is not None for frame in frames)
            if has_camera != bool(self._inputs.camera_type) and not all(f.fault for f in frames):
                self._use(untrained_model(has_camera))
        return self._stages.see(frames)

    def _finish(
        self, frames: Sequence[Frame], seen: Seen, outputs: Arrays, stale: Reason = NO_REASON
    ) -> tuple[Records, list[_Outcome]]:
        """Take them from the network's outputs to the flag."""
        predictions = self._stages.predict(seen, outputs)
        usable = predictions["usable"].tolist()
        if not all(usable):
            predictions = predictions[usable]
        verdicts = enumerate(
            self._supervisor.criteria.assess(predictions, self._supervisor.outcomes.strictness)
        )
        outcomes, are_sound, fusible = [], iter(usable), predictions["fusible"].tolist()
        for given, frame in zip(frames, seen.validated, strict=True):
            if isinstance(frame, Frame) and next(are_sound):
                row, verdict = next(verdicts)
                self._decide(frame, verdict, predictions[row : row + 1], stale)
                action, flag = self._supervisor.action(frame.stamp_ns), self._supervisor.flag
                fuses = fusible[row] and not (frame.repeated or stale or flag.held)
                outcomes.append(_Outcome(verdict.risk, flag.reason, action, row, fuses))
            else:
                outcomes.append(
                    self._refuse(given, frame if isinstance(frame, Reason) else UNUSABLE)
                )
        return predictions, outcomes

    def _refuse(self, frame: Frame, fault: Reason) -> _Outcome:
        if fault is LATE:  # A straggler says nothing against the newer estimate.
            return _Outcome(1.0, fault, "look_again")
        is_covered = (self._stamp_ns or 0) <= frame.stamp_ns <= self._coasts_until_ns
        if is_covered and fault.kind in HIDDEN and not self.flag.reason:
            return _Outcome(self.risk, NO_REASON, "go")
        self.interrupt(fault)
        return _Outcome(1.0, fault, self._supervisor.action(frame.stamp_ns or None))

    def _decide(self, frame: Frame, verdict: Verdict, prediction: Records, stale: Reason) -> None:
        gap = 0.0 if self._stamp_ns is None else (frame.stamp_ns - self._stamp_ns) / NS_PER_SECOND
        is_late = gap > self.freshness.timeout and frame.stamp_ns > self._coasts_until_ns
        if is_late and not prediction["in_step"][0]:  # A parked robot's localiser says nothing.
            detail = f"{gap:.3g} s between inputs is over input_timeout"
            self.interrupt(self.freshness.of_silence(gap, detail))
        elif gap < 0:
            self.interrupt(Reason(Kind.RESTARTED, f"time went back by {-gap:.3g} s"))
        self._stamp_ns = frame.stamp_ns
        self.freshness.note_gap(gap)
        self._supervisor.take(prediction, verdict, not frame.repeated)
        if stale:
            self.interrupt(stale)

    def _in_columns(
        self, frames: Sequence[Frame], predictions: Records, outcomes: Sequence[_Outcome]
    ) -> Estimates:
        result = Estimates.refused([frame.stamp_ns for frame in frames])
        result.risk[:], result.reasons[:], result.actions[:], rows, fusible = zip(
            *outcomes, strict=True
        )
        result.frame_ids[:] = [self._inputs.frame_id or frame.frame_id for frame in frames]
        result.fixed_frame_ids[:] = [frame.fixed_frame_id for frame in frames]
        answered = [index for index, row in enumerate(rows) if row is not None]
        result.poses[answered] = predictions["pose"]
        for name in ("covariance", "aleatoric", "epistemic"):
            getattr(result, name)[answered] = predictions[name]
        fused = np.array(fusible, np.bool_)
        result.fusion_poses[fused] = predictions["measured"][fused[answered]]
        result.fusion_terms[fused] = predictions["fusion_terms"][fused[answered]]
        if self._inputs.is_relative:
            result.twist_frame_ids[:] = map(self._twist_frame_id, frames)
            result.twists[answered] = predictions["twist"]
            result.twist_covariance[answered] = predictions["twist_covariance"]
            result.twist_seconds[answered] = predictions["seconds"]
        if self._inputs.camera_type and answered:
            result.cameras[answered] = [frames[index].camera for index in answered]
        return result


def update_together(
    pairs: Sequence[tuple[Predictor, Frame]], now_ns: int | None = None, waited: float = 0.0
) -> list[Estimate]:
    """Give each of some sibling predictors a frame, with one call of their network."""
    if len(pairs) < 2:
        return [predictor.update(frame, now_ns, waited=waited) for predictor, frame in pairs]
    seen, first = [predictor._see([frame]) for predictor, frame in pairs], pairs[0][0]
    outputs = call_once(first.engine, seen, first.model.manifest.graph_inputs)
    return [
        one._estimate(frame, *parts, now_ns, waited)
        for (one, frame), parts in zip(pairs, zip(seen, outputs, strict=True), strict=True)
    ]

"""From predictions to the flag: under the settings in force, or under any that are asked about."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.core.prediction import CLOCK, MOUNT, WANDER, Prediction, blank_predictions
from evidential_pose.core.validate import LATE
from evidential_pose.estimates import Decision
from evidential_pose.frames import Frame
from evidential_pose.model.file import Model
from evidential_pose.reasons import NO_REASON, STARTING, Action, Kind, Reason, action_for
from evidential_pose.records import Records, joined
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.advice import Trend, best_move
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.causes import refusal
from evidential_pose.takeover.coast import Coast
from evidential_pose.takeover.criteria import Criteria, Verdict
from evidential_pose.takeover.flag import Flag
from evidential_pose.takeover.freshness import Freshness
from evidential_pose.takeover.outcomes import Outcomes
from evidential_pose.takeover.patience import Patience

REPLAYED = 30
"""Estimates that are judged anew, besides those that recovery needs. After so many marginal ones
in a row, the answer to another tolerance is to take over."""
CACHED = 32
"""Settings whose thresholds are kept, since finding one takes as long as a hundred frames."""
HIDDEN = frozenset({Kind.LOST, Kind.UNPAIRED})
ABSENT = HIDDEN | {Kind.CAMERA, Kind.SILENT, Kind.REPEATING}
"""Refusals that say nothing against the track, and so raise the flag only while they last."""
NO_PART = (Kind.STARTING, Kind.LOST, Kind.SILENT)
"""Before a track's first pose, these only mean that there is nothing to see."""


class Answer(NamedTuple):
    """The word on the latest estimate, under the tolerance that was asked about."""

    action: Action
    risk: float
    reason: Reason


_Recent = tuple[Records[Prediction], bool]
"""One prediction, and whether its input was news."""


class Supervisor:
    """Keeps one object's flag, and the latest predictions behind it."""

    move: tuple[float, ...] | None
    """Where waiting will not do: a unit vector in the poses' frame, to move the camera along."""
    _absence: Reason
    """Why there is no estimate just now, if that is so."""

    def __init__(self, model: Model, settings: TakeoverSettings) -> None:
        self._inputs = model.manifest.inputs
        self._criteria_for = lru_cache(CACHED)(partial(Criteria, model))
        free_axis = self._inputs.symmetry().free_axis
        self._box_for = lru_cache(CACHED)(lambda tolerance: Box(tolerance, free_axis))
        self.settings, self._criteria = settings, self._criteria_for(settings)

    def start(self) -> None:
        """Begin a new run."""
        self.flag, self.outcomes = Flag(self.settings), Outcomes()
        self.freshness = Freshness(self._inputs, self.settings)
        self._recent: deque[_Recent] = deque(maxlen=self.settings.recovery_frames + REPLAYED)

    def reset(self) -> None:
        """Begin a new track."""
        self._forget(STARTING)
        self.flag.start_anew()
        self._patience, self._coast = Patience(), Coast()
        self._stamp_ns: int | None = None
        self._trend, self._has_seen, self._will_wait = Trend(), False, True
        self._latest: Records[Prediction] = blank_predictions(1)

    @property
    def stride(self) -> Floats:
        """The metres and radians that a robot may go before its localiser is due."""
        return np.asarray(self._latest["stride"][0])

    def decide(
        self,
        frames: Sequence[Frame],
        checked: Sequence[Frame | Reason],
        predictions: Records[Prediction],
        stale: Reason,
    ) -> tuple[list[Decision], Records[Prediction]]:
        """Return a decision and a prediction for each frame. Those that passed come with one."""
        verdicts = enumerate(self._criteria.assess(predictions, self.outcomes.strictness))
        decisions, answered, trained = [], {}, self._inputs
        for index, (frame, passed) in enumerate(zip(frames, checked, strict=True)):
            if isinstance(passed, Frame):
                (row, verdict), self._has_seen = next(verdicts), True
                prediction = predictions[row : row + 1]
                if verdict:
                    answered[index] = row
                    action, risk, reason = self._take(passed, prediction, verdict, stale)
                else:
                    passed = refusal(prediction)
            if isinstance(passed, Reason):
                action, risk, reason = self._refuse(frame, passed)
            child = trained.child_frame_id or frame.child_frame_id if trained.is_relative else None
            names = trained.frame_id or frame.frame_id, frame.fixed_frame_id, child
            decisions.append((int(frame.stamp_ns), risk, reason, action, *names))
        if len(answered) < len(frames):
            found, predictions = predictions, blank_predictions(len(frames))
            predictions[np.array(list(answered), int)] = found[list(answered.values())]
        return decisions, predictions

    def _take(
        self, frame: Frame, prediction: Records[Prediction], verdict: Verdict, stale: Reason
    ) -> tuple[Action, float, Reason]:
        stamp_ns, is_news = frame.stamp_ns, not frame.repeated
        self._check_gap(stamp_ns, prediction)
        self._coast.note(stamp_ns / NS_PER_SECOND, prediction["speeds"][0])
        self._stamp_ns, self._latest = stamp_ns, prediction
        if not is_news and self._recent and not self._recent[-1][1]:
            self._recent.pop()
        self._recent.append((prediction, is_news))
        self.flag.judge(verdict, is_news, self.freshness.period)
        self._advise(prediction, verdict)
        if is_news or verdict.cause or not self._absence:
            self.risk, self._absence = verdict.risk, NO_REASON
        if stale:
            self.interrupt(stale)
        if stale or self.flag.held or not is_news:
            prediction["fusion_pose"] = np.nan
        return self.action(stamp_ns), verdict.risk, self.flag.reason

    def _advise(self, prediction: Records[Prediction], verdict: Verdict) -> None:
        """Note whether the risk still falls. If it does not, the reason says which way to move."""
        age, limit = prediction["age"].item(), self.settings.tolerance.max_risk
        self._will_wait = self._trend.will_reach(
            age, verdict.risk, limit, self.freshness.patience / 2
        )
        self.move = self.move_for(self.settings.tolerance, self.flag.reason)
        if self.move:
            way = ", ".join(f"{part:.1f}" for part in self.move)
            self.flag.reason = Reason(
                Kind.NOISY, f"{self.flag.reason.detail}, moving along ({way})"
            )

    def move_for(self, tolerance: Tolerance, reason: Reason) -> tuple[float, ...] | None:
        """Return `move`, for a reason that holds under a tolerance."""
        if reason.kind is not Kind.NOISY or self._will_wait or not self._recent:
            return None
        one, box = self._latest, self._box_for(tolerance)
        if np.isnan(one["camera"][0, 0]):
            return None
        return tuple(best_move(one["pose"][0], one["in_body"][0], box).tolist())

    def _check_gap(self, stamp_ns: int, prediction: Records[Prediction]) -> None:
        gap = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / NS_PER_SECOND
        # A parked robot's localiser says nothing.
        if gap > self.freshness.timeout and not (
            prediction["in_step"][0] or self._covers(stamp_ns)
        ):
            detail = f"{gap:.3g} s between inputs is over input_timeout"
            self.interrupt(self.freshness.of_silence(gap, detail))
        elif gap < 0:
            self.interrupt(Reason(Kind.RESTARTED, f"time went back by {-gap:.3g} s"))
        self.freshness.note_gap(gap)

    def _refuse(self, frame: Frame, cause: Reason) -> Answer:
        if cause is LATE:  # A straggler says nothing against the newer estimate.
            return Answer("look_again", 1.0, cause)
        if cause.kind in HIDDEN and not self.flag.reason and self._covers(frame.stamp_ns):
            self._coast.note(frame.stamp_ns / NS_PER_SECOND)
            return Answer("go", self.risk, NO_REASON)
        self.interrupt(cause)
        return Answer(self.action(frame.stamp_ns or None), 1.0, cause)

    def _covers(self, stamp_ns: int) -> bool:
        return self._coast.covers(stamp_ns / NS_PER_SECOND, self.settings.tolerance)

    def _forget(self, cause: Reason) -> None:
        self._recent.clear()
        self.risk, self._cause, self._absence = 1.0, cause, NO_REASON
        self.move = None

    def interrupt(self, cause: Reason) -> None:
        """Raise the flag: while an absence lasts, or else until there are good estimates anew."""
        if cause.kind in ABSENT:
            self.risk, self._absence = 1.0, cause
            self.flag.pause_for(cause)
        else:
            self._forget(cause)
            self.flag.raise_for(cause)
            self.action()

    def action(self, stamp_ns: int | None = None) -> Action:
        """Return what to do about the flag. Patience runs out by the frames' stamps."""
        reason = self.flag.reason and (self.flag.waiting or self.flag.reason)
        if self._is_idle(reason) and self._patience.action != "call_person":
            return "idle"
        return self._patience.note(reason, self.freshness.patience, stamp_ns)

    def _is_idle(self, reason: Reason) -> bool:
        return not self._has_seen and reason.kind in NO_PART

    def coast(self, seconds: float, silence: float = 0.0) -> Reason:
        """Keep the flag down for so long after this silence of the input, or say why not."""
        cause = self.flag.reason
        if self._inputs.is_relative:
            cause = cause or Reason(Kind.OTHER, "odometry has no track to coast on")
        return self._coast.grant(seconds, silence, self.settings.tolerance, cause)

    def may_hide(self, silence: float) -> bool:
        """Say whether a coast still covers so many seconds without input."""
        return self._covers((self._stamp_ns or 0) + round(silence * NS_PER_SECOND))

    def learn(self, outcomes: Outcomes) -> None:
        """Put what the grasps' outcomes add up to in force."""
        is_stricter = outcomes.strictness > self.outcomes.strictness
        self.outcomes, self.flag.alarm = outcomes, outcomes.alarm
        if is_stricter or outcomes.alarm:
            self.configure(self.settings)

    def acknowledge(self) -> bool:
        """Clear all that waits for a person, unless another cause keeps the flag up."""
        recent = [(prediction.copy(), is_news) for prediction, is_news in self._recent]
        for prediction, _ in recent:
            prediction["weights"][:, WANDER] = 0
            prediction["fault"] *= not MOUNT <= prediction["fault"][0] <= CLOCK
        flag, risk = self._replay(self.settings, recent, strictness=0.0)
        if not self.flag.is_good:
            if not flag.is_good:
                return False
            self.flag.adopt(flag)
            self.risk = risk
        self._recent, self.outcomes = deque(recent, self._recent.maxlen), Outcomes()
        self.flag.acknowledge()
        return True

    def configure(self, settings: TakeoverSettings) -> None:
        """Put other settings in force, for the latest estimates too."""
        self.settings, self._criteria = settings, self._criteria_for(settings)
        self.freshness.configure(settings)
        self._recent = deque(self._recent, settings.recovery_frames + REPLAYED)
        flag, self.risk = self._replay(settings, self._recent, self.outcomes.strictness)
        self.flag.adopt(flag)

    def ask(self, tolerance: Tolerance) -> Answer:
        """Return what the flag would say under a tolerance. Nothing changes."""
        settings = self.settings.model_copy(update={"tolerance": tolerance})
        flag, risk = self._replay(settings, self._recent, self.outcomes.strictness)
        reason = self.flag.waiting or flag.reason
        action = "idle" if self._is_idle(reason) else action_for(reason)
        return Answer(action, risk, reason)

    def _replay(
        self, settings: TakeoverSettings, recent: Sequence[_Recent], strictness: float
    ) -> tuple[Flag, float]:
        flag, risk = Flag(settings), 1.0
        flag.raise_for(self._cause)
        if recent:
            predictions = joined([prediction for prediction, _ in recent])
            verdicts = self._criteria_for(settings).assess(predictions, strictness)
            for verdict, (_, is_news) in zip(verdicts, recent, strict=True):
                assert verdict
                flag.judge(verdict, is_news, self.freshness.period)
                flag.latched, flag.held, risk = NO_REASON, NO_REASON, verdict.risk
        if self._absence:
            flag.pause_for(self._absence)
        return flag, 1.0 if self._absence else risk

"""From predictions to the flag: under the settings in force, or under any that are asked about."""

from collections import deque
from copy import copy
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Records
from evidential_pose.model.file import Model
from evidential_pose.reasons import NO_REASON, Action, Kind, Reason, action_for
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.criteria import Criteria, Verdict
from evidential_pose.takeover.flag import STARTING, Flag
from evidential_pose.takeover.outcomes import Outcomes
from evidential_pose.takeover.patience import Patience

MEMORY = 30
"""Estimates that are judged anew, besides those that recovery needs. After so many marginal ones
in a row, the answer is to take over."""
ASSESSORS = 32
"""Settings whose thresholds are kept, since finding one takes as long as a hundred frames."""
NEW_MAP = Reason(
    Kind.NEW_MAP, "the pose jumped to the identity, so its frame has moved; reset or acknowledge"
)


class Answer(NamedTuple):
    """The word on the latest estimate, under the tolerance that was asked about."""

    action: Action
    risk: float
    reason: Reason


class _Seen(NamedTuple):
    prediction: Records
    is_news: bool


class Supervisor:
    """Keeps the flag, and the latest predictions."""

    def __init__(self, model: Model, settings: TakeoverSettings) -> None:
        self._criteria_for = lru_cache(ASSESSORS)(partial(Criteria, model))
        self._begin(settings)

    def sibling(self) -> "Supervisor":
        """Return a judge for another object, which shares the thresholds that were found."""
        other = copy(self)
        other._begin(self.settings)
        return other

    def _begin(self, settings: TakeoverSettings) -> None:
        self.settings, self.criteria = settings, self._criteria_for(settings)
        self._recent: deque[_Seen] = deque(maxlen=settings.recovery_frames + MEMORY)
        self.patience = Patience()
        self.start()

    def start(self) -> None:
        """Begin a new run."""
        self.flag, self.outcomes = Flag(self.settings), Outcomes()
        self.reset()

    def reset(self) -> None:
        """Begin a new track."""
        self._forget(STARTING)
        self.flag.start_anew()
        self.patience.reset()

    def _forget(self, cause: Reason) -> None:
        self._recent.clear()
        self.risk, self._cause, self._absence = 1.0, cause, NO_REASON

    def interrupt(self, cause: Reason) -> None:
        """Raise the flag for a cause that speaks against the estimates so far."""
        self._forget(cause)
        self.flag.raise_for(cause)
        self.action()

    def pause(self, cause: Reason) -> None:
        """Raise the flag until the next good estimate."""
        self.risk, self._absence = 1.0, cause
        self.flag.pause_for(cause)

    def take(self, prediction: Records, verdict: Verdict, is_news: bool) -> None:
        """Take one prediction, and the assessor's verdict on it."""
        if self._recent and not (is_news or self._recent[-1].is_news):
            self._recent.pop()
        self._recent.append(_Seen(prediction, is_news))
        if prediction["restarted"][0]:
            self.flag.raise_for(NEW_MAP)
            self.flag.held, verdict = NEW_MAP, verdict._replace(cause=NEW_MAP, marginal=False)
        self.flag.judge(verdict, is_news)
        if is_news or verdict.cause or not self._absence:
            self.risk, self._absence = verdict.risk, NO_REASON

    def action(self, stamp_ns: int | None = None) -> Action:
        """Return what to do about the flag. Patience runs out by the frames' stamps."""
        reason = self.flag.reason and (self.flag.waiting or self.flag.reason)
        return self.patience.note(reason, self.settings.patience, stamp_ns)

    def learn(self, outcomes: Outcomes) -> None:
        """Put what the grasps' outcomes add up to in force, for the latest estimates too."""
        self.outcomes, self.flag.alarm = outcomes, outcomes.alarm
        self.configure(self.settings)

    def configure(self, settings: TakeoverSettings) -> None:
        """Put other settings in force, for the latest estimates too."""
        self.settings, self.criteria = settings, self._criteria_for(settings)
        self._recent = deque(self._recent, settings.recovery_frames + MEMORY)
        flag, self.risk = self._replay(settings)
        self.flag.adopt(flag)

    def ask(self, tolerance: Tolerance) -> Answer:
        """Return what the flag would say under a tolerance. Nothing changes."""
        flag, risk = self._replay(self.settings.model_copy(update={"tolerance": tolerance}))
        reason = self.flag.waiting or flag.reason
        return Answer(action_for(reason), risk, reason)

    def _replay(self, settings: TakeoverSettings) -> tuple[Flag, float]:
        flag, risk = Flag(settings), 1.0
        flag.raise_for(self._cause)
        if self._recent:
            predictions, news = zip(*self._recent, strict=True)
            joined = np.frombuffer(bytearray().join(map(bytes, predictions)), predictions[0].dtype)
            for verdict, is_news in zip(
                self._criteria_for(settings).assess(joined, self.outcomes.strictness),
                news,
                strict=True,
            ):
                flag.judge(verdict, is_news)
                flag.latched, risk = NO_REASON, verdict.risk
        if self._absence:
            flag.pause_for(self._absence)
        return flag, 1.0 if self._absence else risk

"""The takeover flag: up at once on any cause, and down only after a run of good estimates."""

import math

from evidential_pose.reasons import NO_REASON, STARTING, Kind, Reason
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.criteria import Verdict

CONFIRMING = 0.04
"""Seconds for each of `recovery_frames`. Where nothing is amiss, the flag waits only for as many
of those as come in that time."""
BY_RISK = (Kind.STARTING, Kind.NOISY)


class Flag:
    """Holds the reason for a takeover; the flag is up exactly while there is one."""

    def __init__(self, settings: TakeoverSettings) -> None:
        self._settings = settings
        self.reason = self._cause = STARTING
        self._good, self._paused, self._has_judged = 0, False, False
        self._needed, self._is_recovering, self._has_gone = 1, False, False
        self._is_down = False
        """But for a pause, or for what waits for a person."""
        self.latched = NO_REASON
        """What waits to be acknowledged, because of `latch`."""
        self.held = NO_REASON
        """A new map or a faulty camera, which wait for that whatever the settings."""
        self.alarm = NO_REASON
        """What waits for that alone, whatever the settings."""

    def pause_for(self, cause: Reason) -> None:
        """Put the flag up for a time without an estimate. The good ones before it still count.

        With `latch`, a cause that ends autonomy is kept until it is acknowledged.
        """
        if not self.reason:
            self._latch(cause)
        self.reason, self._paused = cause, True

    def raise_for(self, cause: Reason) -> None:
        """Put the flag up, and count good estimates anew."""
        self.pause_for(cause)
        self._good, self._cause, self._is_down = 0, cause, False
        self._is_recovering |= cause.kind not in BY_RISK

    def judge(self, verdict: Verdict, is_news: bool = True, period: float = 0.0) -> None:
        """Take the verdict on an estimate, of which one comes in each period of seconds.

        One that only repeats another adds no good to it.
        """
        self._has_judged, self._needed = True, self._settings.recovery_frames
        if not self._is_recovering:
            in_time = math.ceil(CONFIRMING / max(period, CONFIRMING) * self._needed - 1e-6)
            self._needed = 1 if verdict.is_confirmed else in_time
        if verdict.cause.kind in (Kind.NEW_MAP, Kind.MISCALIBRATED):
            self.held = verdict.cause
        if verdict.cause and not (verdict.marginal and self._is_down):
            self.raise_for(verdict.cause)
        elif is_news or not self._paused:
            self._good, self._paused = self._good + is_news, False
            self._settle(NO_REASON if self._has_gone else verdict.against_first)

    def start_anew(self) -> None:
        """Put the flag up for a new track. That was asked for, so it does not latch."""
        self.reason = self._cause = STARTING
        self._good, self._is_recovering, self._has_gone, self._is_down = 0, False, False, False
        if self.held.kind is Kind.NEW_MAP:
            self.held = NO_REASON

    def adopt(self, other: "Flag") -> None:
        """Go on as a flag with other settings stands, but keep what waits to be acknowledged."""
        was, began_to_latch = self.reason, not self._settings.latch
        self._settings, self._cause = other._settings, other._cause
        self._good, self._paused, self._is_down = other._good, other._paused, other._is_down
        self._is_recovering, self._has_gone = other._is_recovering, other._has_gone
        if not self._settings.latch:
            self.latched = NO_REASON
        elif not was and other.reason:
            self._latch(other.reason)
        elif began_to_latch and was and was is not STARTING and self._has_judged:
            self._latch(was)
        self.reason = other.reason or self.waiting

    @property
    def waiting(self) -> Reason:
        """What only a person can clear."""
        return self.alarm or self.held or self.latched

    @property
    def is_good(self) -> bool:
        """Whether nothing else keeps the flag up."""
        return self._is_down and not self._paused

    def acknowledge(self) -> bool:
        """Clear what waits, unless a cause lasts. Return whether the flag is down."""
        if self.is_good:
            self.latched = self.held = self.alarm = self.reason = NO_REASON
        return not self.reason

    def _latch(self, cause: Reason) -> None:
        if self._settings.latch:
            self.latched = Reason(Kind.LATCHED, f"acknowledge {cause}")

    def _settle(self, against_first: Reason) -> None:
        if against_first:
            self.reason = against_first
        elif self._is_down or self._good >= self._needed:
            self._is_down, self._has_gone, self._is_recovering = True, True, False
            self.reason = self.waiting
        elif self._cause is STARTING:
            self.reason = STARTING
        else:
            self.reason = Reason(Kind.RECOVERING, f"after {self._cause}")

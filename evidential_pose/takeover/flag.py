"""The takeover flag: up at once on any cause, and down only after a run of good estimates."""

from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.criteria import Verdict

STARTING = Reason(Kind.STARTING, "no good estimate yet")


class Flag:
    """Holds the reason for a takeover; the flag is up exactly while there is one."""

    def __init__(self, settings: TakeoverSettings) -> None:
        self._settings = settings
        self.reason = self._cause = STARTING
        self._good, self._paused, self._has_judged = 0, False, False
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
        self._good, self._cause = 0, cause

    def judge(self, verdict: Verdict, is_news: bool = True) -> None:
        """Take the verdict on an estimate. One that only repeats another adds no good to it."""
        self._has_judged, enough = True, self._settings.recovery_frames
        if verdict.cause.kind in (Kind.NEW_MAP, Kind.MISCALIBRATED):
            self.held = verdict.cause
        if verdict.cause and not (verdict.marginal and self._good >= enough):
            self.raise_for(verdict.cause)
        elif is_news or not self._paused:
            self._good, self._paused = self._good + is_news, False
            self._settle()

    def start_anew(self) -> None:
        """Put the flag up for a new track. That was asked for, so it does not latch."""
        self.reason = self._cause = STARTING
        self._good = 0
        if self.held.kind is Kind.NEW_MAP:
            self.held = NO_REASON

    def adopt(self, other: "Flag") -> None:
        """Go on as a flag with other settings stands, but keep what waits to be acknowledged."""
        was, began_to_latch = self.reason, not self._settings.latch
        self._settings, self._cause = other._settings, other._cause
        self._good, self._paused = other._good, other._paused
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
        return self._good >= self._settings.recovery_frames and not self._paused

    def acknowledge(self) -> bool:
        """Clear what waits, unless a cause lasts. Return whether the flag is down."""
        if self.is_good:
            self.latched = self.held = self.alarm = NO_REASON
            self._settle()
        return not self.reason

    def _latch(self, cause: Reason) -> None:
        if self._settings.latch:
            self.latched = Reason(Kind.LATCHED, f"acknowledge {cause}")

    def _settle(self) -> None:
        if self._good >= self._settings.recovery_frames:
            self.reason = self.waiting
        elif self._cause is STARTING:
            self.reason = STARTING
        else:
            self.reason = Reason(Kind.RECOVERING, f"after {self._cause}")

"""The takeover flag: up at once on any cause, and down only after a run of good estimates."""

from collections.abc import Iterable

from evidential_pose.runtime.reasons import NO_REASON, Kind, Reason
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.assessor import Verdict

STARTING = Reason(Kind.STARTING, "no good estimate yet")


class Flag:
    """Holds the reason for a takeover; the flag is up exactly while there is one."""

    def __init__(self, settings: TakeoverSettings) -> None:
        self.settings = settings
        self.reason = self._cause = STARTING
        self._good, self._paused = 0, False
        self._latched = NO_REASON

    def pause_for(self, cause: Reason) -> None:
        """Put the flag up for a frame that has no estimate. The good ones before it still count.

        With `latch`, a cause that ends autonomy is kept until it is acknowledged.
        """
        if not self.reason and self.settings.latch:
            self._latched = Reason(Kind.LATCHED, f"acknowledge {cause}")
        self.reason, self._paused = cause, True

    def raise_for(self, cause: Reason) -> None:
        """Put the flag up, and count good estimates anew."""
        self.pause_for(cause)
        self._good, self._cause = 0, cause

    def judge(self, verdict: Verdict) -> None:
        """Take the verdict on a new estimate."""
        if self._is_good(verdict):
            self._good, self._paused = self._good + 1, False
            if self.reason:
                self._settle()
        else:
            self.raise_for(verdict.cause)

    def _is_good(self, verdict: Verdict) -> bool:
        return not verdict.cause or (
            verdict.marginal and self._good >= self.settings.recovery_frames
        )

    def start_anew(self) -> None:
        """Put the flag up for a new track. That was asked for, so it does not latch."""
        self.reason = self._cause = STARTING
        self._good = 0

    def reconsider(self, verdicts: Iterable[Verdict], absence: Reason) -> None:
        """Take new verdicts on the latest estimates, oldest first, and then a frame's absence."""
        self._good = 0
        for verdict in verdicts:
            if absence and self._is_good(verdict):
                self._good += 1
            else:
                self.judge(verdict)
        if absence:
            self.pause_for(absence)

    def acknowledge(self) -> bool:
        """Clear a latched takeover, unless its cause lasts. Return whether the flag is down."""
        if self.reason and self._good >= self.settings.recovery_frames and not self._paused:
            self._latched = NO_REASON
            self._settle()
        return not self.reason

    def _settle(self) -> None:
        if not self.settings.latch:
            self._latched = NO_REASON
        if self._good >= self.settings.recovery_frames:
            self.reason = self._latched
        elif self._cause is STARTING:
            self.reason = STARTING
        else:
            self.reason = Reason(Kind.RECOVERING, f"after {self._cause}")

"""The takeover flag: up at once on any cause, and down only after a run of good estimates."""

from evidential_pose.settings import TakeoverSettings

STARTING = "starting: no good estimate yet"


class Flag:
    """Holds the reason for a takeover; the flag is up exactly while there is one."""

    def __init__(self, settings: TakeoverSettings) -> None:
        self.settings = settings
        self.reason = self._cause = STARTING
        self._good = 0
        self._latched = ""

    def raise_for(self, cause: str) -> None:
        """Put the flag up. With `latch`, a cause that ends autonomy is kept until acknowledged."""
        if not self.reason and self.settings.latch:
            self._latched = cause
        self.reason = self._cause = cause
        self._good = 0

    def count_good(self) -> None:
        """Count a good estimate."""
        self._good += 1
        if self.reason:
            self._settle()

    def reconsider(self, causes: list[str]) -> None:
        """Take new causes for the estimates since the last interruption, oldest first."""
        self._good = 0
        for cause in causes:
            self.raise_for(cause) if cause else self.count_good()

    def acknowledge(self) -> bool:
        """Clear a latched takeover, unless its cause lasts. Return whether the flag is down."""
        if self.reason and self._good >= self.settings.recovery_frames:
            self._latched = ""
            self._settle()
        return not self.reason

    def _settle(self) -> None:
        if not self.settings.latch:
            self._latched = ""
        if self._good < self.settings.recovery_frames:
            self.reason = (
                STARTING if self._cause == STARTING else f"recovering: after {self._cause}"
            )
        else:
            self.reason = self._latched and f"latched: acknowledge {self._latched}"

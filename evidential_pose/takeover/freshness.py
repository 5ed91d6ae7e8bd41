"""When an input is too old, and when silence has lasted too long."""

import math
from collections import deque
from statistics import median_low

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.model.inputs import InputDescription
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.settings import TakeoverSettings

PERIODS, LEAST_TIMEOUT = 3.0, 0.5
"""The timeout is so many of the model's periods, but no fewer seconds than a busy host may take."""
LATENCY = 0.5
"""Seconds that an estimator may take over a frame, on top of the timeout."""
GAPS = 15
"""Intervals that show a stream's rate."""
OTHER_CLOCK = 60.0
"""Seconds. A stamp this far from the present is on another clock, as a replayed bag's is."""


def auto_timeout(period: float) -> float:
    """Return the seconds of silence that mean takeover, unless they are set."""
    return max(PERIODS * period, LEAST_TIMEOUT)


class Freshness:
    """The time limits of one stream."""

    def __init__(self, inputs: InputDescription, settings: TakeoverSettings) -> None:
        self._period, self._settings, self._learns = inputs.period, settings, inputs.is_untrained
        self.period = inputs.period
        """Seconds between inputs, as the stream shows them."""
        self._gaps: deque[float] = deque(maxlen=GAPS)
        self._on_our_clock_ns, self._delay = math.inf, 0.0
        self.configure()

    def configure(
        self, settings: TakeoverSettings | None = None, delay: float | None = None
    ) -> None:
        """Take new settings, or the seconds for which a slow link on /tf may hold an input back."""
        self._settings = settings or self._settings
        self._delay = self._delay if delay is None else delay
        given = self._settings.input_timeout
        self.timeout = auto_timeout(self._period) + self._delay if given == "auto" else given
        """Seconds of silence that mean takeover."""
        self.patience = self._settings.patience * max(self.period / LEAST_TIMEOUT, 1.0)
        """Seconds for which to look again. A slow estimator gets as many looks as one at 2 Hz."""

    def note_gap(self, seconds: float) -> None:
        """Take the time between two inputs. Without training, the timeout follows it too."""
        if seconds > 0:
            self._gaps.append(seconds)
            if len(self._gaps) > 1 and abs(seconds / self.period - 1) > 0.1:
                self.period = median_low(self._gaps)
                self._period = self.period if self._learns else self._period
                self.configure()

    def of_silence(self, seconds: float, detail: str) -> Reason:
        """Return what silence means: nothing, a pause, or a need for a person."""
        if seconds <= self.timeout:
            return NO_REASON
        is_pause = seconds <= self.timeout + self.patience
        return Reason(Kind.SILENT if is_pause else Kind.STALE, detail)

    def of_input(self, stamp_ns: int, now_ns: int | None, waited: float) -> Reason:
        """Say why an input is stale, if it is."""
        if waited > self.timeout:
            return Reason(Kind.STALE, f"the input waited {waited:.3g} s, over input_timeout")
        if now_ns is None:
            return NO_REASON
        age, limit = (now_ns - stamp_ns) / NS_PER_SECOND, self._settings.max_age
        if limit == "auto":
            # A stream that falls ever further behind has not changed its clock.
            goes_on = abs(stamp_ns - self._on_our_clock_ns) < OTHER_CLOCK * NS_PER_SECOND
            if abs(age) > OTHER_CLOCK and not goes_on:
                return NO_REASON
            self._on_our_clock_ns, limit = stamp_ns, self.timeout + LATENCY
        if age <= limit:
            return NO_REASON
        return Reason(Kind.STALE, f"the input was stamped {age:.3g} s ago, over max_age")

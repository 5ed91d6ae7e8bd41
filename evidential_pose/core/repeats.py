"""Notice an estimator that is stuck: on one output or a few in turn, or on one stamp."""

import math
from collections import deque
from collections.abc import Sequence

from evidential_pose.arrays import NS_PER_SECOND

KEPT = 8
"""Different outputs that a stuck estimator may go round."""
SAME, SAME_SHARE = 7e-5, 0.1
"""Outputs are one if they are this near, and nearer than this share of the stream's usual step.
The first is over the noise of float32 arithmetic, and under that of a tag seen by a camera."""
STEP_RATE = 1 / 16
"""Of the running mean of the steps' logarithms."""
BRAKING, BRAKING_TIME = 1.0, 0.25
"""A robot that stands now has made at most these m/s for each second looked back, over so many."""
TICK = 0.01
"""Periods by which a stamp must advance to count as new."""


class Repeats:
    """Counts how many outputs in a row have said nothing new."""

    def __init__(self, period: float) -> None:
        self._known: deque[tuple[float, ...]] = deque(maxlen=KEPT)
        self._stamps_ns: deque[int] = deque(maxlen=KEPT)
        self._log_step, self._same = 0.0, SAME
        self._tick_ns, self._stamp_ns = TICK * period * NS_PER_SECOND, -math.inf
        self.values = self.stamps = 0
        """Outputs since the last new one, and since the last new stamp."""

    def add(self, stamp_ns: int, values: Sequence[float]) -> None:
        """Take the next output."""
        self.stamps += 1
        if abs(stamp_ns - self._stamp_ns) > self._tick_ns:
            self.stamps, self._stamp_ns = 0, stamp_ns
        point, known = tuple(values), self._known
        step = min(map(math.dist, known, (point,) * KEPT)) if known else math.inf
        if step <= self._same:
            self.values += 1
            return
        if known:
            rate = STEP_RATE if len(known) > 1 else 1.0
            self._log_step += rate * (math.log(step) - self._log_step)
            self._same = min(SAME, SAME_SHARE * math.exp(self._log_step))
        known.append(point)
        self._stamps_ns.append(stamp_ns)
        self.values = 0

    @property
    def could_stop(self) -> bool:
        """Whether the last new poses were slow enough for a robot to have parked since."""
        seconds = metres = 0.0
        for stamp_ns, pose in zip(reversed(self._stamps_ns), reversed(self._known), strict=True):
            if seconds < BRAKING_TIME:
                seconds = (self._stamps_ns[-1] - stamp_ns) / NS_PER_SECOND
                metres = math.dist(pose[:3], self._known[-1][:3])
        return metres <= BRAKING * max(seconds, BRAKING_TIME) * seconds

"""Tell how long a message has waited, though its publisher's clock may differ from ours."""

import time
from collections import deque
from typing import Any

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.runtime.freshness import OTHER_CLOCK

SLOT_NS, SLOTS = 250_000_000, 20
"""A delay that lasts through so many slots of input is taken for a difference between clocks.
A backlog is worked off within a few."""


class Backlog:
    """Follows one subscription.

    The time of reception will not do alone: when a process is stopped, so is its receiving thread.
    """

    def __init__(self) -> None:
        self._least: deque[int] = deque(maxlen=SLOTS)
        self._slot = -1

    def sent_ns(self, info: dict[str, Any]) -> int:
        """Return when a message was sent, on the monotonic clock."""
        now, steady = time.time_ns(), time.monotonic_ns()
        transit, least = now - (info["source_timestamp"] or now), self._least
        if not least and abs(transit) < OTHER_CLOCK * NS_PER_SECOND:
            least.append(0)  # Until it is known better, the clocks agree.
        if steady // SLOT_NS == self._slot:
            least[-1] = min(least[-1], transit)
        else:
            self._slot = steady // SLOT_NS
            least.append(transit)
        return int(steady - max(transit - min(least), now - (info["received_timestamp"] or now)))

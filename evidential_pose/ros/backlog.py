"""Tell how long a message has waited, though its publisher's clock may differ from ours."""

import time
from collections import deque
from typing import Any

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.takeover.freshness import OTHER_CLOCK

SLOT_NS, SLOTS = 250_000_000, 20
"""A delay that lasts through so many slots of input is taken for a difference between clocks.
A backlog is worked off within a few."""
STALL_NS = 200_000_000
"""Two heartbeats."""


class Backlog:
    """Follows one subscription.

    The time of reception will not do alone: when a process is stopped, so is its receiving thread.
    """

    def __init__(self) -> None:
        self._least: deque[int] = deque(maxlen=SLOTS)
        self._slot = -1
        self._awake_ns = time.monotonic_ns()
        self._stall = range(0)

    def note_awake(self) -> None:
        """Call this on every heartbeat. A gap shows that the node was stopped, or busy."""
        now = time.monotonic_ns()
        if now - self._awake_ns > STALL_NS:
            self._stall = range(self._awake_ns, now + STALL_NS // 4)
        self._awake_ns = now

    def sent_ns(self, info: dict[str, Any]) -> int:
        """Return when a message was sent, on the monotonic clock."""
        now, steady = time.time_ns(), time.monotonic_ns()
        if not info.get("source_timestamp"):  # Then it may have waited through the whole stall.
            self.note_awake()
            return self._stall.start if steady in self._stall else steady
        transit, least = now - info["source_timestamp"], self._least
        if not least and abs(transit) < OTHER_CLOCK * NS_PER_SECOND:
            least.append(0)  # Until it is known better, the clocks agree.
        if steady // SLOT_NS == self._slot:
            least[-1] = min(least[-1], transit)
        else:
            self._slot = steady // SLOT_NS
            least.append(transit)
        return int(steady - max(transit - min(least), now - (info["received_timestamp"] or now)))

"""Tell how long a message has waited, and how many before it were dropped."""

import time
from collections import deque
from typing import Any

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.takeover.freshness import OTHER_CLOCK

SLOT_NS, SLOTS = 250_000_000, 20
"""A delay that lasts through so many slots of input is taken for a difference between clocks.
A backlog is worked off within a few."""


class Backlog:
    """Follows one subscription, whose publisher's clock may differ from ours.

    The time of reception will not do alone: when a process is stopped, so is its receiving thread.
    """

    def __init__(self) -> None:
        self._least: deque[int] = deque(maxlen=SLOTS)
        self._slot = self.heard_ns = self.missed = 0
        self._next: int | None = None

    def count(self, info: dict[str, Any]) -> None:
        """Note a gap in the publisher's sequence numbers, where the middleware has them."""
        if number := info.get("publication_sequence_number"):
            self.missed += max(number - (self._next or number), 0)
            self._next = number + 1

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
        waited = max(transit - min(least), now - (info["received_timestamp"] or now))
        self.heard_ns = steady - int(waited)
        return self.heard_ns

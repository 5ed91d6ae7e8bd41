"""Join messages from several topics into frames: by stamp where both have one, else by arrival."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.messages.parts import Part
from evidential_pose.reasons import NO_REASON, Kind, Reason

MAX_SKEW = 0.05
WAITING = 16
"""Leading messages that may wait for a stamped partner."""
KEPT = 256


class Arrival(NamedTuple):
    """A message and when it came."""

    time_ns: int
    part: Part
    sent_ns: int = 0
    """Live, on the monotonic clock."""


def skew_for(period: float) -> int:
    """Return the widest skew (ns) at which a message cannot pair with its neighbour's partner."""
    return round(min(MAX_SKEW, 0.45 * period) * NS_PER_SECOND)


class Pairing:
    """Each message of the first role yields one group, in order: whole, or lacking roles."""

    def __init__(self, roles: Sequence[str], skew_ns: int) -> None:
        self._lead, self._skew_ns = roles[0], skew_ns
        self._waiting: deque[Arrival] = deque()
        self._partners: dict[str, deque[Arrival]] = {role: deque(maxlen=KEPT) for role in roles[1:]}
        self._by_arrival = False

    def add(self, role: str, arrival: Arrival) -> list[dict[str, Arrival]]:
        """Take a message, and return the groups that it settles."""
        if not self._partners:
            return [{role: arrival}]
        (self._waiting if role == self._lead else self._partners[role]).append(arrival)
        self._by_arrival |= arrival.part.stamp_ns is None
        for position, lead in enumerate(self._waiting):
            if group := self._complete(lead):
                unpaired = self._give_up(position)
                self._waiting.popleft()
                return [*unpaired, group]
        if self._by_arrival:
            deadline = arrival.time_ns - self._skew_ns
            return self._give_up(sum(lead.time_ns < deadline for lead in self._waiting))
        return self._give_up(len(self._waiting) - WAITING)

    def flush(self) -> list[dict[str, Arrival]]:
        """Give up on every message that still waits."""
        return self._give_up(len(self._waiting))

    def fault(self, group: dict[str, Arrival]) -> Reason:
        """Say what is wrong with a group, if anything."""
        for role in self._partners:
            if role not in group:
                return Reason(
                    Kind.UNPAIRED,
                    f"no {role} within {self._skew_ns / 1e6:.3g} ms of the {self._lead}",
                )
        return next(
            (arrival.part.fault for arrival in group.values() if arrival.part.fault), NO_REASON
        )

    def _give_up(self, count: int) -> list[dict[str, Arrival]]:
        return [{self._lead: self._waiting.popleft()} for _ in range(count)]

    def _complete(self, lead: Arrival) -> dict[str, Arrival] | None:
        chosen = {}
        for role, queue in self._partners.items():
            skews = [_skew(lead, partner) for partner in queue]
            if not skews or min(skews) > self._skew_ns:
                return None
            chosen[role] = skews.index(min(skews))
        group = {self._lead: lead}
        for role, position in chosen.items():
            for _ in range(position + 1):
                group[role] = self._partners[role].popleft()
        return group


def _skew(a: Arrival, b: Arrival) -> int:
    if a.part.stamp_ns is None or b.part.stamp_ns is None:
        return abs(a.time_ns - b.time_ns)
    return abs(a.part.stamp_ns - b.part.stamp_ns)

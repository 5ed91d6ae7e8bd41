"""Follow every object of an array, each with a predictor of its own, as for bin picking."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.estimates import Estimate
from evidential_pose.frames import Frame
from evidential_pose.messages.handoff import Tracked
from evidential_pose.messages.matching import Matcher, in_fixed_frame
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import NO_REASON, STARTING, Kind, Reason, action_for
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.supervisor import Answer

MAX_OBJECTS = 32
"""Further detections wait for a place, the best-scoring first."""
MEMORY_NS = 5 * NS_PER_SECOND
"""For so long an object may go undetected."""
UNSEEN = Reason(Kind.LOST, "no detection of this object")
UNKNOWN = Reason(Kind.LOST, "no object with this id is followed")
NOTHING = Estimate(0, 1.0, UNKNOWN)


class Seen(NamedTuple):
    """One detection."""

    label: str
    frame: Frame


@dataclass
class _Object:
    id: str
    label: str
    predictor: Predictor
    seen_ns: int
    latest: Estimate = NOTHING
    """The last that had a pose."""


class Objects:
    """They share the settings of the node's own predictor, and what waits there for a person."""

    def __init__(self, main: Predictor, predictor_for: Callable[[str], Predictor]) -> None:
        """`predictor_for` makes a new one for a class."""
        self._predictor_for = predictor_for
        self._main, self._ids = main, map(str, itertools.count(1))
        self._matcher = Matcher(MAX_OBJECTS, MEMORY_NS)
        self._slots: dict[int, _Object] = {}
        self.is_wanted = self._has_skipped = False
        """Each costs as much as the node's own, so none is followed until someone asks."""

    def update(self, frame: Frame, seen: Sequence[Seen], now_ns: int | None, waited: float) -> None:
        """Take one array's detections, best first. `frame` has its stamp and its camera."""
        self._has_skipped = not self.is_wanted
        if self._has_skipped:
            return
        for slot, one in list(self._slots.items()):
            if abs(frame.stamp_ns - one.seen_ns) > MEMORY_NS:
                self._drop(slot)
        fault = seen[0].frame.fault if seen else NO_REASON  # Such as a missing camera.
        given = [one.frame.pose or () for one in seen if not fault]
        chosen = self._matcher.match(frame.stamp_ns, in_fixed_frame(given, frame.camera))
        for slot, index in enumerate(chosen):
            if index is not None:
                self._note(slot, seen[index])
        self._share()
        for slot, one in self._slots.items():
            index = chosen[slot]
            own = frame._replace(fault=fault or UNSEEN) if index is None else seen[index].frame
            if (estimate := one.predictor.update(own, now_ns, waited=waited)).pose is not None:
                one.latest = estimate
            if (held := one.predictor.flag.held) and not self._main.flag.held:
                self._main.flag.held = held  # A faulty camera outlasts the object that showed it.
                self._main.interrupt(held)

    def tracked(self) -> list[Tracked]:
        """Return those that have had a pose, under the tolerance in force."""
        found, waiting = [], self._main.flag.waiting
        for one in self._slots.values():
            reason = waiting or one.predictor.flag.reason
            action = action_for(waiting) if waiting else one.predictor.action
            now = one.latest._replace(risk=one.predictor.risk, reason=reason, action=action)
            if now.pose is not None:
                found.append(Tracked(one.id, one.label, now))
        return found

    def ask(self, tolerance: Tolerance, name: str) -> tuple[Answer, Tracked] | None:
        """Judge the object with this id, or with none given, the safest.

        There is no safest if none is in view, or if they are of several classes.
        """
        self.is_wanted = True
        if self._has_skipped and self._main.risk < 1:
            return Answer("look_again", 1.0, STARTING), Tracked("", "", NOTHING)
        self._share()
        among = [
            one
            for one in self._slots.values()
            if (one.id == name if name else one.predictor.risk < 1)
        ]
        if not among and name:
            return Answer("look_again", 1.0, UNKNOWN), Tracked(name, "", NOTHING)
        if len({one.label for one in among}) != 1:
            return None
        answer, one = min(
            ((one.predictor.ask(tolerance), one) for one in among),
            key=lambda pair: (pair[0].action != "go", pair[0].action != "look_again", pair[0].risk),
        )
        if waiting := self._main.flag.waiting:
            answer = Answer(action_for(waiting), answer.risk, waiting)
        return answer, Tracked(one.id, one.label, one.latest)

    def coast(self, name: str, seconds: float, silence: float) -> Reason:
        """Let one object be hidden, or say why not."""
        for one in self._slots.values():
            if one.id == name:
                return self._main.flag.waiting or one.predictor.supervisor.coast(seconds, silence)
        return UNKNOWN

    def allow(self, delay: float) -> None:
        """Take the seconds for which a slow link on /tf may hold an input back."""
        for one in self._slots.values():
            one.predictor.supervisor.freshness.configure(delay=delay)

    def interrupt(self, cause: Reason, silence: float | None = None) -> None:
        """Raise every flag, except those that may coast through so long a silence."""
        for one in self._slots.values():
            if silence is None or not one.predictor.supervisor.may_hide(silence):
                one.predictor.interrupt(cause)

    def forget(self, name: str = "") -> None:
        """Drop the object with this id, or all."""
        for slot in [slot for slot, one in self._slots.items() if name in ("", one.id)]:
            self._drop(slot)

    def acknowledge(self) -> None:
        """Drop the objects whose evidence a person has dealt with."""
        for slot in [slot for slot, one in self._slots.items() if one.predictor.flag.held]:
            self._drop(slot)

    def _drop(self, slot: int) -> None:
        del self._slots[slot]
        self._matcher.forget(slot)

    def _note(self, slot: int, seen: Seen) -> None:
        """An id never passes to what may be another object. Its predictor sees that as a jump."""
        one, stamp_ns = self._slots.get(slot), seen.frame.stamp_ns
        if one is None or one.label != seen.label:
            predictor = self._predictor_for(seen.label)
            self._slots[slot] = _Object(next(self._ids), seen.label, predictor, stamp_ns)
            return
        one.seen_ns = stamp_ns
        if self._matcher.may_differ[slot]:
            one.id = next(self._ids)

    def _share(self) -> None:
        main = self._main
        settings = main.settings.model_copy(update={"latch": False})
        for one in self._slots.values():
            if one.predictor.settings != settings:
                one.predictor.configure(settings)
            if one.predictor.supervisor.outcomes != main.supervisor.outcomes:
                one.predictor.supervisor.learn(main.supervisor.outcomes)

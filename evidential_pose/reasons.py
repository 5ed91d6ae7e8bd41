"""Why a human should take over: a kind, which says what a planner should do, and a detail."""

from enum import Enum, auto
from typing import Literal

Action = Literal["go", "look_again", "call_person", "idle"]


class Kind(Enum):
    """docs/node.md says what each means."""

    NONE = auto()
    NOISY = auto()
    JUMP = auto()
    CAMERA = auto()
    STARTING = auto()
    RECOVERING = auto()
    RESTARTED = auto()
    LOST = auto()
    UNPAIRED = auto()
    LATE = auto()
    WANDERING = auto()
    CONTRADICTED = auto()
    DEPTH = auto()
    """The depth, the mesh and the estimator do not belong together."""
    NOVEL = auto()
    """The input is unlike the training data, whatever the tolerance."""
    UNFAMILIAR = auto()
    """The risk is too high, and mostly epistemic."""
    UNSUPPORTED = auto()
    SILENT = auto()
    """No input has come for a while, but the estimator may only have lost sight of the object."""
    STALE = auto()
    NEW_MAP = auto()
    MISCALIBRATED = auto()
    FAILING = auto()
    REPEATING = auto()
    """The input is the same as before, but the estimator may only be slower than its topic."""
    FROZEN = auto()
    DIVERGED = auto()
    INVALID = auto()
    LATCHED = auto()
    FAULT = auto()
    SHUTDOWN = auto()
    RECORDED = auto()
    OTHER = auto()
    """A caller's own reason."""


_WORDS = {kind: kind.name.lower() for kind in Kind} | {
    Kind.NOVEL: "unfamiliar",
    Kind.SILENT: "stale",
    Kind.REPEATING: "frozen",
}
_KINDS = {word: kind for kind, word in _WORDS.items() if kind not in (Kind.NONE, Kind.OTHER)}
PASSING = frozenset(
    {Kind.NOISY, Kind.JUMP, Kind.CAMERA, Kind.LOST, Kind.LATE, Kind.UNPAIRED}
    | {Kind.STARTING, Kind.RESTARTED, Kind.RECOVERING, Kind.SILENT, Kind.RECORDED}
    | {Kind.WANDERING, Kind.REPEATING, Kind.CONTRADICTED}
)
"""Kinds that another look may cure. Any other needs a person."""


class Reason(str):
    """As text it reads `kind: detail`, and is empty where there is no reason."""

    kind: Kind
    detail: str

    def __new__(cls, kind: Kind, detail: str) -> "Reason":
        """Make the text."""
        text = detail if kind in (Kind.NONE, Kind.OTHER) else f"{_WORDS[kind]}: {detail}"
        reason = super().__new__(cls, text)
        reason.kind, reason.detail = kind, detail
        return reason

    def __getnewargs__(self) -> tuple[Kind, str]:  # type: ignore[override]
        return self.kind, self.detail

    @classmethod
    def of(cls, text: str) -> "Reason":
        """Take a reason that a caller wrote, or that came as text over a topic."""
        if isinstance(text, Reason):
            return text
        word, _, detail = text.partition(":")
        if word in _KINDS:
            return cls(_KINDS[word], detail.strip())
        return cls(Kind.OTHER, text) if text else NO_REASON

    @property
    def word(self) -> str:
        """The kind as users see it."""
        return _WORDS[self.kind]


NO_REASON = Reason(Kind.NONE, "")
STARTING = Reason(Kind.STARTING, "no good estimate yet")


def action_for(reason: str) -> Action:
    """Return what to do about a reason; an empty one means go ahead."""
    if not reason:
        return "go"
    return "look_again" if Reason.of(reason).kind in PASSING else "call_person"

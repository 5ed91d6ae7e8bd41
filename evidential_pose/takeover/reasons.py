"""A reason reads `kind: detail`. Its kind says what a planner should do."""

from typing import Literal

Action = Literal["go", "look_again", "call_person"]

PASSING = frozenset(
    {"noisy", "jump", "lost", "late", "unpaired", "starting", "restarted", "recovering"}
)
"""Kinds that another look may cure. Any other needs a person."""


def kind_of(reason: str) -> str:
    """Return a reason's first word."""
    return reason.partition(":")[0]


def action_for(reason: str) -> Action:
    """Return what to do about a reason; an empty one means go ahead."""
    if not reason:
        return "go"
    return "look_again" if kind_of(reason) in PASSING else "call_person"

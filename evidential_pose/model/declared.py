"""What the parts of a manifest share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Positive = Annotated[float, Field(gt=0)]
Groups = tuple[Positive, Positive, Positive]
"""One number each for across the viewing ray, along it, and rotation."""
NEVER = 1e30
"""A limit that is not in force. A model file holds finite numbers only."""
STORED_NAMES = {
    "lags": "doubts",
    "odometry": "motion",
    "largest_innovation": "loudest",
    "jitter_power": "calm",
    "move_limits": "shift_limits",
    "camera_jump_limits": "slip_limits",
    "is_untrained": "is_open",
    "reported": "stated",
    "usual_residual": "usual_departure",
}


def stored_name(name: str) -> str:
    """Return what a field is called in a model file."""
    return STORED_NAMES.get(name, name)


class Declared(BaseModel):
    """A part of the manifest."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=stored_name,
        populate_by_name=True,
    )

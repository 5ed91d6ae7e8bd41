"""What a model declares about its track. Every tuned number that shapes a result is here."""

from typing import Literal

from pydantic import Field

from evidential_pose.model.declared import Declared, Groups, Positive

Axes = Literal["parent", "ray", "body"]
AXES: tuple[Axes, ...] = ("parent", "ray", "body")


class Span(Declared):
    """A robust mean over the last `size * stride` poses."""

    size: int = Field(ge=2, le=1024)
    """Poses kept."""
    stride: int = Field(ge=1, le=2**20)
    """A full span drops every other pose, until it keeps one in this many."""
    jitter_power: float = Field(ge=0, le=8)
    """A pose weighs as the jitter around it to minus this power."""
    parallax: float = Field(gt=0)
    """How many times more its direction counts than its scatter alone would say."""


class Tracking(Declared):
    """docs/method.md describes the track."""

    spans: tuple[Span, ...] = Field(min_length=4, max_length=16)
    """From short to long. The last two outlive a suspected move, until it is confirmed."""
    dof: Positive
    """Of the Student-t that the spans fit."""
    jitter_memory: float = Field(ge=1)
    """Poses over which the jitter is averaged."""
    units: Groups
    """The median step between two poses, for one axis."""
    scatter: Groups
    """What a span expects of its poses before it has seen them, for one axis."""
    follows_camera: bool
    """Whether the track is kept in the fixed frame."""
    longest_memory: Positive
    """Seconds without a pose after which the spans are forgotten."""
    axes: tuple[Axes, Axes] = ("parent", "parent")
    """Those along which errors of translation and of rotation are predicted."""
    forward: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """The usual viewing ray."""
    anchor: int = Field(default=0, ge=0)
    """Steps are taken from the input (0), or from this span, counted from 1."""
    move_limits: tuple[Groups, Groups, Groups, Groups] = ((1e30,) * 3,) * 4
    """For each test of `track.changes`, the shift that starts a new track."""
    camera_jump_limits: tuple[Positive, Positive] = (1e30, 1e30)
    """Metres and radians by which the camera's pose may jump."""

"""The track's state and its features. Their sizes and meanings are part of the model format."""

from typing import Annotated

from evidential_pose.arrays import Floats, Singles
from evidential_pose.core.features import Context
from evidential_pose.kernels import kernel
from evidential_pose.records import Floats2, Floats3, Floats6, Floats7

WINDOW = 62
"""Poses that the network can weigh one by one."""
HORIZONS = (1, 2, 4, 8, 16, 32, WINDOW)
"""Numbers of recent poses over which steps, spread and gaps are averaged."""
KEYS = 6
TESTS = 4
LASTING = 2
"""The last spans outlive a suspected move, until it is confirmed: the estimator may have erred."""


class Sample:
    """One pose of the window. Triples are by group: across the ray, along it, and rotation."""

    pose: Floats7  # In the fixed frame, as is the unit viewing ray.
    ray: Floats3
    clock: float  # Periods since the track began.
    gap: float  # The log of one plus the periods since the pose before.
    step: Floats3  # The log of the step from that pose, in units.
    jitter: float  # The running mean of those logs.
    velocity: Floats6  # That step, for each period.
    roughness: float  # As the jitter, but of the steps less any steady motion.


class Span:
    """A robust mean. The first four fields are as the model declares them."""

    size: int
    longest_stride: int
    jitter_power: float
    parallax: float
    count: int
    head: int
    stride: int
    added: int  # Poses, of which it keeps `count`.
    pose: Floats7
    variances: Floats3
    diversity: float  # Of the viewing rays: 0 if they are all one.
    jitter: float


class State:
    """Down to `period`, as the model declares."""

    dof: float
    jitter_memory: float
    units: Floats3
    scatter: Floats3
    axes: Floats2  # Places in `AXES`.
    forward: Floats3
    anchor: int
    move_limits: Annotated[Floats, TESTS, 3]
    camera_jump_limits: Floats2
    longest_memory: float
    longest_gap: float
    period: float
    stamp_ns: int
    count: int  # Poses in the window, of which `head` is the newest.
    head: int
    given: Floats7  # The last input and its camera.
    camera: Floats7
    camera_rate: Floats6  # How the camera's motion carried that input, in each period.


class TrackFeatures:
    """What a graph may take of one frame. Steps lead from the anchor."""

    timing: Annotated[Singles, 1 + len(HORIZONS)]
    history: Annotated[Singles, 8 + 5 * len(HORIZONS)]
    spans: Annotated[Singles, "spans", 6]  # Scatter by group, diversity, jitter and age.
    gaps: Annotated[Singles, "spans", 3]  # From each span to the one before, by group.
    changes: Annotated[Singles, 3 * TESTS]
    range: Annotated[Singles, 1]
    aspect: Annotated[Singles, 3]  # The viewing ray in the body.
    candidates: Annotated[Singles, 6, "candidates"]  # The input, each span, the window's median.
    lags: Annotated[Singles, 3, "candidates"]  # How far each is behind the newest poses, by group.
    velocity: Annotated[Singles, 6, 1]  # In each period.
    past: Annotated[Singles, 6, WINDOW]  # The window, newest first.
    keys: Annotated[Singles, KEYS, WINDOW]  # By which attention weighs those poses.
    absent: Annotated[Singles, 1, WINDOW]  # A logit that rules out the window's empty slots.
    ages: Annotated[Singles, 1, WINDOW]  # In periods.


class TrackContext(Context):
    """With the statistics that the track's own limits are fitted to."""

    roughness: float  # The step that noise alone would make now, in units.
    moves: Annotated[Floats, TESTS, 3]  # What the tests for a move found.
    camera_jump: Floats2  # Metres and radians.


@kernel
def recent(state: State, age: int) -> int:
    """Return the slot in the window of the pose that came so many before the newest."""
    slot = state.head - age
    return slot + WINDOW if slot < 0 else slot

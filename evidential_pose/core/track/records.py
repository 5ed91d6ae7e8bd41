"""The track's state and its output, as records. Their sizes are part of model format 2."""

from functools import cache
from typing import Any

import numpy as np

from evidential_pose.arrays import Record
from evidential_pose.geometry.rotations import Vector, dot
from evidential_pose.kernels import kernel

WINDOW = 62
"""Poses that the network can weigh one by one."""
HORIZONS = (1, 2, 4, 8, 16, 32, WINDOW)
"""Numbers of recent poses over which steps, spread and gaps are averaged."""
KEYS = 6
TESTS = 4
LASTING = 2
"""The last spans outlive a suspected move, until it is confirmed: the estimator may have erred."""


def _record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


SAMPLE = _record(
    pose=("f8", 7),  # In the fixed frame, as is the unit viewing ray.
    ray=("f8", 3),
    clock="f8",  # Periods since the track began.
    gap="f8",  # The log of one plus the periods since the pose before.
    step=("f8", 3),  # The log of the step from that pose, by group, in units.
    jitter="f8",  # The running mean of those logs.
    velocity=("f8", 6),  # That step, for each period.
    roughness="f8",  # As the jitter, but of the steps less any steady motion.
)
SPAN = _record(
    size="i8",  # These four are as declared.
    longest_stride="i8",
    jitter_power="f8",
    parallax="f8",
    count="i8",
    head="i8",
    stride="i8",
    seen="i8",
    pose=("f8", 7),
    variances=("f8", 3),  # By group.
    diversity="f8",  # Of the viewing rays: 0 if they are all one.
    jitter="f8",
)
STATE = _record(
    dof="f8",  # Down to `period`, as declared.
    jitter_memory="f8",
    units=("f8", 3),
    scatter=("f8", 3),
    axes=("i8", 2),
    forward=("f8", 3),
    anchor="i8",
    move_limits=("f8", (TESTS, 3)),
    camera_jump_limits=("f8", 2),
    longest_memory="f8",
    longest_gap="f8",
    period="f8",
    stamp_ns="i8",
    count="i8",  # Poses in the window, of which `head` is the newest.
    head="i8",
    given=("f8", 7),  # The last input and its camera.
    camera=("f8", 7),
    camera_rate=("f8", 6),  # How the camera's motion carried that input, in each period.
)


@cache
def features_record(spans: int) -> np.dtype[np.void]:
    """Return the type of what a graph may take of one frame. Steps lead from the anchor."""
    return _record(
        timing=("f4", 1 + len(HORIZONS)),
        history=("f4", 8 + 5 * len(HORIZONS)),
        spans=("f4", (spans, 6)),  # Scatter by group, diversity, jitter and age.
        gaps=("f4", (spans, 3)),  # From each span to the one before, by group.
        changes=("f4", 3 * TESTS),
        range=("f4", (1,)),
        aspect=("f4", 3),  # The viewing ray in the body.
        candidates=("f4", (6, 2 + spans)),  # The input, each span, and the window's median.
        doubts=("f4", (3, 2 + spans)),  # How far each lags behind the newest poses, by group.
        velocity=("f4", (6, 1)),  # In each period.
        past=("f4", (6, WINDOW)),  # The window, newest first.
        keys=("f4", (KEYS, WINDOW)),  # The marks by which those poses are weighed.
        absent=("f4", (1, WINDOW)),  # A logit that rules out the window's empty places.
        ages=("f4", (1, WINDOW)),  # In periods.
    )


PLACE = _record(
    anchor=("f8", 7),  # In the camera's frame.
    axes=("f8", (6, 6)),  # The rotation from the axes of all steps to the camera's.
    given=("f8", 6),  # The step to the input.
    roughness="f8",  # The step that noise alone would make now, in units.
    translations=("f8", (TESTS, 3)),  # What the tests for a move found.
    moved=("f8", 6),  # How far the object went, if a move is suspected at this frame.
    slip=("f8", 2),  # How far the camera's pose jumped: metres, radians.
    slipped="?",  # Whether that was too far.
)
"""What the stages after the network need to know of a frame."""


@kernel
def by_group(translation: Vector, rotation: Vector, ray: Vector) -> Vector:
    """Return a step's mean square for one axis: across the ray, along it, and in rotation."""
    along = dot(translation, ray) ** 2
    return max(dot(translation, translation) - along, 0.0) / 2, along, dot(rotation, rotation) / 3


@kernel
def recent(state: Record, age: int) -> int:
    """Return the place in the window of the pose that came so many before the newest."""
    place: int = state.head - age
    return place + WINDOW if place < 0 else place

"""Notice that the object has been moved, or that the camera's pose has jumped."""

import math

from evidential_pose.arrays import Floats
from evidential_pose.core.track.records import LASTING, Sample, Span, State, TrackContext, recent
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    by_group,
    compose,
    length,
    minus,
    pose_in,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.records import Records

RUNS = (3, 3, 12)
"""Poses in each test. The first is against a short span, the others against a long one."""
CONFIRMING = 24
"""Poses that it takes to confirm a move."""
DISCOUNT = 1.5
"""Standard deviations taken off a run's mean. With this, two outliers in three leave nothing."""


@kernel
def _displacement(state: State, window: Records[Sample], run: int, centre: Pose) -> Vector:
    """Return how far the newest poses agree on being from a centre, by group."""
    ray = vector_at(window[state.head].ray, 0)
    translations = rotations = squares = (0.0, 0.0, 0.0)
    for age in range(run):
        translation, rotation = minus(pose_in(window[recent(state, age)].pose), centre)
        translations = added(translations, translation, 1 / run)
        rotations = added(rotations, rotation, 1 / run)
        squares = added(squares, by_group(translation, rotation, ray), 1 / run)
    means = by_group(translations, rotations, ray)
    scatter = added(squares, means, -1.0)
    return (
        math.sqrt(means[0]) - DISCOUNT * math.sqrt(abs(scatter[0])),
        math.sqrt(means[1]) - DISCOUNT * math.sqrt(abs(scatter[1])),
        math.sqrt(means[2]) - DISCOUNT * math.sqrt(abs(scatter[2])),
    )


@kernel
def _exceeds(
    state: State, context: TrackContext, test: int, displacement: Vector, noise: float
) -> bool:
    """Note a test's displacement, in steps of this noise, and say whether it is over the limit."""
    over = False
    for group in range(3):
        context.moves[test, group] = max(displacement[group], 0.0) / (noise * state.units[group])
        over |= context.moves[test, group] > state.move_limits[test, group]
    return over


@kernel
def suspect_move(
    state: State, window: Records[Sample], spans: Records[Span], context: TrackContext
) -> int:
    """Return how many of the newest poses show the object in a new place, or 0."""
    found = 0
    for test, run in enumerate(RUNS):
        span = spans[-LASTING - 1] if test else spans[1]
        if state.count >= run and span.added >= 2 * run:
            displacement = _displacement(state, window, run, pose_in(span.pose))
            if _exceeds(state, context, test, displacement, context.roughness) and not found:
                found = run
    return found


@kernel
def confirm_move(state: State, newest: Sample, spans: Records[Span], context: TrackContext) -> bool:
    """Say whether the poses since the last suspected move overrule the lasting spans.

    An estimator that has gone wrong is also rougher than it was, so rough poses count for less.
    """
    since, least = spans[-LASTING - 1], (math.inf, math.inf, math.inf)
    if since.added < CONFIRMING:
        return False
    for span in spans[-LASTING:]:
        translation, rotation = minus(pose_in(since.pose), pose_in(span.pose))
        across, along, angle = by_group(translation, rotation, vector_at(newest.ray, 0))
        least = min(least[0], across**0.5), min(least[1], along**0.5), min(least[2], angle**0.5)
    noise = context.roughness * math.exp(max(since.jitter - spans[-1].jitter, 0.0))
    return _exceeds(state, context, len(RUNS), least, noise)


@kernel
def camera_jumped(state: State, given: Pose, camera: Pose, periods: float, jump: Floats) -> bool:
    """Fill in how far the camera's pose jumped, and say whether that is too far.

    It jumped if it left its course, and the estimator saw nothing of the kind.
    """
    last = pose_in(state.given)
    placed = compose(pose_in(state.camera), last)
    carried = minus(compose(camera, last), placed)
    fixed, seen = minus(compose(camera, given), placed), minus(given, last)
    for block in range(2):
        swerve = added(carried[block], vector_at(state.camera_rate, 3 * block), -periods)
        unseen = length(fixed[block]) - 2 * length(seen[block])
        jump[block] = max(min(length(swerve), unseen), 0.0)
    store(state.camera_rate, (scaled(carried[0], 1 / periods), scaled(carried[1], 1 / periods)))
    return bool(jump[0] > state.camera_jump_limits[0] or jump[1] > state.camera_jump_limits[1])

"""Notice that the object has been moved, or that the camera's pose has jumped."""

import math

from evidential_pose.arrays import Floats, Record, Records
from evidential_pose.core.track.records import LASTING, by_group, recent
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    compose,
    length,
    minus,
    pose_in,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel

RUNS = (3, 3, 12)
"""Poses in each test. The first is against a short span, the others against a long one."""
CONFIRMING = 24
"""Poses that it takes to confirm a move."""
DISCOUNT = 1.5
"""Standard deviations taken off a run's mean. With this, two outliers in three leave nothing."""
TRAVEL = 4.0
"""A span's own scatter. The end of a steady path is about two of these from its middle."""


@kernel
def _shift(state: Record, window: Records, run: int, centre: Pose) -> Vector:
    """Return how far the newest poses agree on being from a centre, by group."""
    ray = vector_at(window[state.head].ray, 0)
    translations = rotations = squares = (0.0, 0.0, 0.0)
    for age in range(run):
        translation, rotation = minus(pose_in(window[recent(state, age)].pose), centre)
        translations, rotations = (
            added(translations, translation, 1 / run),
            added(rotations, rotation, 1 / run),
        )
        squares = added(squares, by_group(translation, rotation, ray), 1 / run)
    means = by_group(translations, rotations, ray)
    scatter = added(squares, means, -1.0)
    return (
        math.sqrt(means[0]) - DISCOUNT * math.sqrt(abs(scatter[0])),
        math.sqrt(means[1]) - DISCOUNT * math.sqrt(abs(scatter[1])),
        math.sqrt(means[2]) - DISCOUNT * math.sqrt(abs(scatter[2])),
    )


@kernel
def _exceeds(state: Record, place: Record, test: int, translation: Vector, noise: float) -> bool:
    """Note a test's shift, in steps of this noise, and say whether it is over the limit."""
    over = False
    for group in range(3):
        place.translations[test, group] = max(translation[group], 0.0) / (
            noise * state.units[group]
        )
        over |= place.translations[test, group] > state.move_limits[test, group]
    return over


@kernel
def _stands_out(translation: Vector, span: Record) -> bool:
    """Say whether a shift is more than the way on of an object that was travelling already."""
    over = False
    for group in range(3):
        over |= translation[group] > TRAVEL * math.sqrt(span.variances[group])
    return over


@kernel
def suspect_move(state: Record, window: Records, spans: Records, place: Record) -> int:
    """Return how many of the newest poses show the object in a new place, or 0."""
    found = 0
    for test, run in enumerate(RUNS):
        span = spans[-LASTING - 1] if test else spans[1]
        if state.count >= run and span.seen >= 2 * run:
            translation = _shift(state, window, run, pose_in(span.pose))
            if _exceeds(state, place, test, translation, place.roughness) and not found:
                found = run
                if _stands_out(translation, span):
                    store(place.moved, minus(pose_in(window[state.head].pose), pose_in(span.pose)))
    return found


@kernel
def confirm_move(state: Record, newest: Record, spans: Records, place: Record) -> bool:
    """Say whether the poses since the last suspected move overrule the lasting spans.

    An estimator that has gone wrong is also rougher than it was, so rough poses count for less.
    """
    since, least = spans[-LASTING - 1], (math.inf, math.inf, math.inf)
    if since.seen < CONFIRMING:
        return False
    for span in spans[-LASTING:]:
        translation, rotation = minus(pose_in(since.pose), pose_in(span.pose))
        across, along, turning = by_group(translation, rotation, vector_at(newest.ray, 0))
        least = min(least[0], across**0.5), min(least[1], along**0.5), min(least[2], turning**0.5)
    noise = place.roughness * math.exp(max(since.jitter - spans[-1].jitter, 0.0))
    return _exceeds(state, place, len(RUNS), least, noise)


@kernel
def camera_jumped(state: Record, given: Pose, camera: Pose, periods: float, slip: Floats) -> bool:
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
        slip[block] = max(min(length(swerve), unseen), 0.0)
    store(state.camera_rate, (scaled(carried[0], 1 / periods), scaled(carried[1], 1 / periods)))
    return bool(slip[0] > state.camera_jump_limits[0] or slip[1] > state.camera_jump_limits[1])

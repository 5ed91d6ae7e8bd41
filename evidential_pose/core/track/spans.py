"""Robust means of the poses over ever longer spans, each in a buffer of fixed size.

An estimator knows a direction far better than a distance, so views from several places are
weighed by their rays, and pin the position down as triangulation would.
"""

import math

from evidential_pose.arrays import Floats
from evidential_pose.core.track.records import LASTING, Sample, Span, State
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    blended,
    cross,
    dot,
    length,
    normalised,
    overlap,
    pose_in,
    scaled,
    store,
)
from evidential_pose.kernels import kernel, quick_log
from evidential_pose.records import Records

ROTATION, RAY, JITTER, WEIGHT, ROWS = 3, 7, 10, 11, 12
"""A span's buffer has a column for each sample, so that the processor takes several at once. Its
rows are the position, and from these on the rest."""


@kernel
def _solve(x: Vector, y: Vector, z: Vector, right: Vector) -> Vector:
    """Solve the symmetric system with these three rows."""
    first, second, third = cross(y, z), cross(z, x), cross(x, y)
    return scaled((dot(first, right), dot(second, right), dot(third, right)), 1 / dot(x, first))


@kernel
def _column(samples: Floats, row: int, index: int) -> Vector:
    return samples[row, index], samples[row + 1, index], samples[row + 2, index]


@kernel
def _refit(
    state: State, span: Span, samples: Floats, start: Pose
) -> tuple[float, Pose, Vector, float, float]:
    """Take one Student-t EM step. Return the start's fit, then the span's new fields."""
    across, along, angular = 1 / span.variances[0], 1 / span.variances[1], 1 / span.variances[2]
    sharp = span.parallax * across
    row_x = row_y = row_z = pull = rays = spread = (0.0, 0.0, 0.0)
    rotations, fit, total, jitter = (0.0, 0.0, 0.0, 0.0), 0.0, 0.0, 0.0
    for index in range(span.count):
        ray, own = _column(samples, RAY, index), samples[WEIGHT, index]
        translation = added(_column(samples, 0, index), start[0], -1.0)
        x, y, z = _column(samples, ROTATION, index)
        rotation = x, y, z, samples[ROTATION + 3, index]
        depth, cosine = dot(translation, ray), overlap(rotation, start[1])
        squares = (
            max(dot(translation, translation) - depth**2, 0.0),
            depth**2,
            8 * max(1 - abs(cosine), 0.0),
        )
        distance = state.dof + dot(squares, (across, along, angular))
        weight = own / distance
        fit -= own * quick_log(distance)
        lean = scaled(ray, weight * (along - sharp))
        row_x, row_y = added(row_x, ray, lean[0]), added(row_y, ray, lean[1])
        row_z = added(row_z, ray, lean[2])
        pull = added(added(pull, translation, weight * sharp), lean, depth)
        rotations = blended(rotations, 1.0, rotation, math.copysign(weight, cosine))
        rays, spread = added(rays, ray, weight), added(spread, squares, weight)
        total, jitter = total + weight, jitter + weight * samples[JITTER, index]
    step = _solve(
        added(row_x, (1.0, 0.0, 0.0), sharp * total),
        added(row_y, (0.0, 1.0, 0.0), sharp * total),
        added(row_z, (0.0, 0.0, 1.0), sharp * total),
        pull,
    )
    variances = scaled((spread[0] / 2, spread[1], spread[2] / 3), 1 / total)
    pose = added(start[0], step, 1.0), normalised(rotations)
    return fit, pose, variances, 1 - length(rays) / total, jitter / total


@kernel
def _free_slot(span: Span, samples: Floats) -> int:
    """Return the column for the next sample, or -1 if it is to be skipped."""
    if span.count == span.size and span.stride < span.longest_stride:
        span.count, span.stride = span.count // 2, span.stride * 2
        for row in range(ROWS):
            for index in range(span.count):
                samples[row, index] = samples[row, 2 * index]
    span.added += 1
    if (span.added - 1) % span.stride:
        return -1
    if span.count < span.size:
        slot, span.count = span.count, span.count + 1
    else:
        slot, span.head = span.head, (span.head + 1) % span.size
    return int(slot)


@kernel
def _weigh(span: Span, samples: Floats, slot: int) -> None:
    samples[WEIGHT, slot] = math.exp(-span.jitter_power * samples[JITTER, slot])


@kernel
def clear(state: State, spans: Records[Span]) -> None:
    """Empty these spans."""
    for span in spans:
        span.count = span.head = span.added = 0
        span.stride = 1
        for group in range(3):
            span.variances[group] = state.scatter[group] ** 2


@kernel
def adopt(state: State, spans: Records[Span], kept: Floats) -> None:
    """Give the lasting spans the poses since the last suspected move, and no others."""
    clear(state, spans[-LASTING:])
    since, samples = spans[-LASTING - 1], kept[-LASTING - 1]
    for index in range(len(spans) - LASTING, len(spans)):
        span = spans[index]
        for age in range(since.count):
            slot = _free_slot(span, kept[index])
            if slot >= 0:
                for row in range(ROWS):
                    kept[index, row, slot] = samples[row, (since.head + age) % since.count]
                _weigh(span, kept[index], slot)
        store(span.pose, pose_in(since.pose))
        span.diversity, span.jitter = since.diversity, since.jitter
        for group in range(3):
            span.variances[group] = since.variances[group]


@kernel
def add(state: State, spans: Records[Span], kept: Floats, sample: Sample) -> None:
    """Give each span a sample. The span before it challenges its mean, so a wrong mode can go."""
    rival = pose_in(sample.pose)
    for index in range(len(spans)):
        span = spans[index]
        slot = _free_slot(span, kept[index])
        if slot >= 0:
            for row in range(RAY):
                kept[index, row, slot] = sample.pose[row]
            for row in range(3):
                kept[index, RAY + row, slot] = sample.ray[row]
            kept[index, JITTER, slot] = sample.jitter
            _weigh(span, kept[index], slot)
            best = _refit(state, span, kept[index], rival)
            if span.count > 1:
                own = _refit(state, span, kept[index], pose_in(span.pose))
                # Between two poses the fits are equal, and rounding must not choose.
                if span.count > 2 and own[0] >= best[0] - 1e-6 * abs(best[0]):
                    best = own
            _, pose, variances, span.diversity, span.jitter = best
            store(span.pose, pose)
            for group in range(3):  # The prior counts as one pose.
                prior = state.scatter[group] ** 2
                span.variances[group] = (span.count * variances[group] + prior) / (span.count + 1)
        rival = pose_in(span.pose)

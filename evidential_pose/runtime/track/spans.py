"""Robust means of the poses over ever longer spans, each in a buffer of fixed size.

An estimator knows a direction far better than a distance, so views from several places are
weighed by their rays, and pin the position down as triangulation would.
"""

import math

from evidential_pose.arrays import Record, Records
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
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.runtime.track.records import LASTING

ZERO = (0.0, 0.0, 0.0)


@kernel
def _solve(x: Vector, y: Vector, z: Vector, right: Vector) -> Vector:
    """Solve the symmetric system with these three rows."""
    first, second, third = cross(y, z), cross(z, x), cross(x, y)
    return scaled((dot(first, right), dot(second, right), dot(third, right)), 1 / dot(x, first))


@kernel
def _refit(
    state: Record, span: Record, samples: Records, start: Pose
) -> tuple[float, Pose, Vector, float, float]:
    """Take one Student-t EM step. Return the start's fit, then the span's new fields."""
    across, along, turning = 1 / span.variances[0], 1 / span.variances[1], 1 / span.variances[2]
    sharp = span.parallax * across
    row_x = row_y = row_z = pull = rays = spread = ZERO
    turns, fit, total, jitter = (0.0, 0.0, 0.0, 0.0), 0.0, 0.0, 0.0
    for index in range(span.count):
        sample = samples[index]
        ray, shift = vector_at(sample.ray, 0), added(vector_at(sample.pose, 0), start[0], -1.0)
        turn = sample.pose[3], sample.pose[4], sample.pose[5], sample.pose[6]
        depth, cosine = dot(shift, ray), overlap(turn, start[1])
        squares = max(dot(shift, shift) - depth**2, 0.0), depth**2, 8 * max(1 - abs(cosine), 0.0)
        distance = state.dof + dot(squares, (across, along, turning))
        weight = sample.weight / distance
        fit -= sample.weight * math.log(distance)
        lean = scaled(ray, weight * (along - sharp))
        row_x, row_y = added(row_x, ray, lean[0]), added(row_y, ray, lean[1])
        row_z = added(row_z, ray, lean[2])
        pull = added(added(pull, shift, weight * sharp), lean, depth)
        turns = blended(turns, 1.0, turn, math.copysign(weight, cosine))
        rays, spread = added(rays, ray, weight), added(spread, squares, weight)
        total, jitter = total + weight, jitter + weight * sample.jitter
    step = _solve(
        added(row_x, (1.0, 0.0, 0.0), sharp * total),
        added(row_y, (0.0, 1.0, 0.0), sharp * total),
        added(row_z, (0.0, 0.0, 1.0), sharp * total),
        pull,
    )
    variances = scaled((spread[0] / 2, spread[1], spread[2] / 3), 1 / total)
    pose = added(start[0], step, 1.0), normalised(turns)
    return fit, pose, variances, 1 - length(rays) / total, jitter / total


@kernel
def _keep(span: Record, samples: Records, sample: Record) -> bool:
    """Put the sample into the buffer if its turn has come, and say whether it had."""
    if span.count == span.size and span.stride < span.longest_stride:
        span.count, span.stride = span.count // 2, span.stride * 2
        for index in range(span.count):
            samples[index] = samples[2 * index]
    span.seen += 1
    if (span.seen - 1) % span.stride:
        return False
    if span.count < span.size:
        place, span.count = span.count, span.count + 1
    else:
        place, span.head = span.head, (span.head + 1) % span.size
    samples[place] = sample
    samples[place].weight = math.exp(-span.calm * sample.jitter)
    return True


@kernel
def clear(state: Record, spans: Records) -> None:
    """Empty these spans."""
    for span in spans:
        span.count = span.head = span.seen = 0
        span.stride = 1
        for group in range(3):
            span.variances[group] = state.scatter[group] ** 2


@kernel
def adopt(state: Record, spans: Records, kept: Records) -> None:
    """Give the lasting spans the poses since the last suspected move, and no others."""
    clear(state, spans[-LASTING:])
    since, samples = spans[-LASTING - 1], kept[-LASTING - 1]
    for index in range(len(spans) - LASTING, len(spans)):
        span = spans[index]
        for place in range(since.count):
            _keep(span, kept[index], samples[(since.head + place) % since.count])
        store(span.pose, pose_in(since.pose))
        span.diversity, span.jitter = since.diversity, since.jitter
        for group in range(3):
            span.variances[group] = since.variances[group]


@kernel
def add(state: Record, spans: Records, kept: Records, sample: Record) -> None:
    """Give each span a sample. The span before it challenges its mean, so a wrong mode can go."""
    rival = pose_in(sample.pose)
    for index in range(len(spans)):
        span = spans[index]
        if _keep(span, kept[index], sample):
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

"""Find the fault of the camera that makes a still part wander.

With the part at `z` in the camera, a wrong mount or scale puts it at `A z + s`, and late stamps at
`z + delay v`. That is linear at any size, so each cause is a least-squares fit with the part's
place left free. Their rival is a part that travels in a line.
"""

from typing import Annotated

from evidential_pose.arrays import Floats
from evidential_pose.core.monitor.state import Sample, State, squared_limit, squares
from evidential_pose.core.prediction import CLOCK, MOUNT, SCALE
from evidential_pose.geometry.rotations import (
    added,
    compose,
    conjugate,
    dot,
    inverse,
    length,
    pose_in,
    rotate,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.records import Floats3, Floats7

PLACE, TRAVEL, DELAY, DIAGONAL, REST_OF_MOUNT, SEEN = 0, 3, 6, 7, 10, 19
"""Where each unknown's columns begin. The last column is where the part was seen."""
SIZE = SEEN + 1
VIEWS, LEAST_VIEWS = 150.0, 30.0
"""Views that are remembered, and that a name needs. A camera at rest adds and forgets none."""
NEW_VIEW = 0.003
"""The share of the range by which the camera must carry the part, to give a new view."""
UNEXPLAINED = 0.1
"""The most that a cause may leave of what a travelling part leaves."""
VIEW_ANGLE = 1 / 8
"""Radians. A fault that turns with the camera shows only this share of itself in a short look."""


class Views:
    """Normal equations, whose rows are weighed by how far a healthy estimator wanders."""

    count: float
    is_placed: bool
    origin: Floats3  # The first position at this place, and the seconds since.
    seconds: float
    viewed: Floats7  # The camera at the last view, and at the last frame.
    camera: Floats7
    here: Annotated[Floats, SIZE, SIZE]
    earlier: Annotated[Floats, SIZE, SIZE]  # Of earlier places, with the place eliminated.
    travelling: float  # What their travel would have left.
    work: Annotated[Floats, SIZE, SIZE]
    columns: Annotated[Floats, SIZE, 3]
    fault: int
    error: float  # Metres by which the fault moves the part, as far as the views show it.


@kernel
def _eliminate(matrix: Floats, start: int, end: int) -> float:
    """Fit these unknowns, and return the sum of squares that is left."""
    for pivot in range(start, end):
        for row in range(pivot + 1, SIZE):
            factor = matrix[pivot, row] / (matrix[pivot, pivot] + 1e-300)
            for column in range(pivot + 1, SIZE):
                matrix[row, column] -= factor * matrix[pivot, column]
    return float(matrix[SEEN, SEEN])


@kernel
def _without_places(views: Views) -> float:
    """Fill `work` with the equations of all places. Return what travel would leave of them."""
    travelling = views.travelling
    for end in (DELAY, TRAVEL):
        for row in range(SIZE):
            for column in range(SIZE):
                views.work[row, column] = views.here[row, column] * (1 + 1e-6 * (row == column))
        travelling += _eliminate(views.work, PLACE, end) * (end == DELAY)
    for row in range(DELAY, SIZE):
        for column in range(DELAY, SIZE):
            views.work[row, column] += views.earlier[row, column]
    return travelling


@kernel
def leave_place(views: Views) -> None:
    """Let the part lie anywhere from now on. What the views said of the camera stays."""
    if views.is_placed:
        views.travelling = _without_places(views)
        for row in range(SIZE):
            for column in range(SIZE):
                views.earlier[row, column], views.here[row, column] = views.work[row, column], 0.0
    views.is_placed = False


@kernel
def _write_columns(views: Views, sample: Sample) -> None:
    """Fill in how each unknown moves the part, along the camera's axes."""
    camera, pose, columns = pose_in(sample.camera), pose_in(sample.pose), views.columns
    into, point = conjugate(camera[1]), vector_at(sample.seen, 0)
    before = compose(inverse(camera), compose(pose_in(views.camera), pose_in(sample.seen)))[0]
    found = rotate(into, added(pose[0], vector_at(views.origin, 0), -1.0))
    for k, axis in enumerate(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))):
        columns[DELAY, k], columns[SEEN, k] = (point[k] - before[k]) / sample.seconds, found[k]
        for i in range(3):
            columns[PLACE + k, i] = rotate(into, axis)[i]
            columns[TRAVEL + k, i] = views.seconds * columns[PLACE + k, i]
            columns[DIAGONAL + k, i] = axis[i] * point[k]
            columns[REST_OF_MOUNT + k, i] = axis[i]
            columns[REST_OF_MOUNT + 3 + k, i] = axis[i] * point[(k + 1) % 3]
            columns[REST_OF_MOUNT + 6 + k, i] = axis[i] * point[(k + 2) % 3]


@kernel
def add_view(views: Views, state: State, sample: Sample) -> None:
    """Take a frame, if the camera has moved enough."""
    seen, camera = pose_in(sample.seen), pose_in(sample.camera)
    views.seconds += sample.seconds
    if not views.is_placed:
        views.is_placed, views.seconds = True, 0.0
        views.origin[0], views.origin[1], views.origin[2] = vector_at(sample.pose, 0)
        store(views.viewed, camera)
    carried = added(vector_at(sample.pose, 0), compose(pose_in(views.viewed), seen)[0], -1.0)
    if length(carried) > NEW_VIEW * length(seen[0]):
        store(views.viewed, camera)
        _write_columns(views, sample)
        across = 1 / squared_limit(state, sample, state.wander_limit, 0)
        along = 1 / squared_limit(state, sample, state.wander_limit, 1)
        ray, keep = scaled(seen[0], 1 / length(seen[0])), 1 - 1 / VIEWS
        for row in range(SIZE):
            a = vector_at(views.columns[row], 0)
            a = added(scaled(a, across), ray, (along - across) * dot(a, ray))
            for column in range(SIZE):
                product = dot(a, vector_at(views.columns[column], 0))
                views.here[row, column] = keep * views.here[row, column] + product
                views.earlier[row, column] *= keep
        views.count, views.travelling = keep * views.count + 1, keep * views.travelling
    store(views.camera, camera)


@kernel
def explain(views: Views, state: State, sample: Sample) -> None:
    """Keep the simplest cause that explains the views, if it errs more than a healthy estimator."""
    travelling = _without_places(views)
    if not LEAST_VIEWS <= views.count <= travelling / VIEW_ANGLE**2:
        return
    fault, least, error = 0, UNEXPLAINED * travelling, (0.0, 0.0, 0.0)
    for cause, start, end in (
        (CLOCK, DELAY, DIAGONAL),
        (SCALE, DIAGONAL, REST_OF_MOUNT),
        (MOUNT, DIAGONAL, SEEN),
    ):
        _without_places(views)
        work, fit = views.work, views.work[PLACE]
        for k in range(start, end):
            work[k, k] += 1.0  # A prior of one metre, one second or one whole scale.
        left = _eliminate(work, start, end)
        if left < least:
            fault, least, error = cause, left / 2, (0.0, 0.0, 0.0)
            for k in range(end - 1, start - 1, -1):
                fit[k] = work[k, SEEN]
                for later in range(k + 1, end):
                    fit[k] -= work[k, later] * fit[later]
                fit[k] /= work[k, k]
                error = added(error, vector_at(views.columns[k], 0), fit[k])
    point = vector_at(sample.seen, 0)
    across, along, _ = squares((error, (0.0, 0.0, 0.0)), scaled(point, 1 / length(point)))
    across /= squared_limit(state, sample, state.wander_limit, 0)
    along /= squared_limit(state, sample, state.wander_limit, 1)
    # Only training knows how much a healthy estimator's error hangs on the view.
    is_beyond = max(across, along) > 1 and not state.is_untrained
    if fault and (views.count <= travelling or is_beyond):
        views.fault, views.error = fault, length(error)

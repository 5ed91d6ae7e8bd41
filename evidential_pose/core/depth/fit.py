"""Fit a mesh to a depth image, and say whether that confirms an estimator's pose."""

import math
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidential_pose.arrays import Floats, Ints
from evidential_pose.core.depth.align import SUPPORTED, SURFACE_PATCHES, Alignment, Scene, refine
from evidential_pose.core.depth.fusion import Posterior, fuse, measured
from evidential_pose.core.depth.image import DepthImage, depth_image, noise_at
from evidential_pose.core.depth.mesh import sample_surface
from evidential_pose.core.depth.search import search
from evidential_pose.core.depth.view import points_of, view_of
from evidential_pose.geometry import poses
from evidential_pose.geometry.rotations import (
    NO_ROTATION,
    Pose,
    compose,
    cross,
    inverse,
    plus,
    pose_in,
    rotate,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Predictive
from evidential_pose.model.untrained import TAILS
from evidential_pose.settings import TakeoverSettings

BIAS_SHAPE = np.array([0.6, 0.6, 1, 4, 4, 4])
"""Of `depth_bias`: across the optical axis, along it, and as radians."""
SHAPE_ERROR, CAPTURE = 0.012, 0.06
"""Shares of the part's size: how far it is from its mesh, and the search's resolution."""
WARP = 0.001
"""The share of the range by which a sensor bends a surface too gently to show as noise."""
SPECKLES = 3
"""Noise averages better than those two errors: a patch holds so many independent draws of it."""
SPARSE, COARSE, FINE = 7, 9, 20
"""Cells along a view's side: for the search, for each start, and for the last steps."""
STARTS, CLEAR = 4, SURFACE_PATCHES / 2
"""How many positions the search offers, and the score of a fit that ends it."""
MIN_SUPPORT, MAX_MISMATCH, MIN_EDGES, MIN_RELIEF = 0.25, 0.15, 0.4, 2.5
"""To recognise a part: shares of its surface, of that support and of its outline, and stds."""
USUAL_WEIGHT = 0.85
"""The mean robust weight of residuals that are a little under their std."""
LOOSER = np.repeat([1.0, 2.0], 3)
"""Widens the prior while aligning, as a rotation that is held back ends in a local minimum."""
NEAR, ELSEWHERE = 6.0, 50.0
"""Squared distances under the prior: its mean, and where the estimator cannot have meant."""


class Outcome(Enum):
    """What the depth says of a pose."""

    CONFIRMED = "confirmed"
    CONTRADICTED = "contradicted"
    INCONCLUSIVE = "inconclusive"


class Fit(NamedTuple):
    """In the pose's parent frame. Unless confirmed, pose and covariance are the given ones."""

    outcome: Outcome
    pose: Floats
    covariance: Floats
    """(6, 6), without the sensor's bias."""
    given_in_camera: Floats
    """(7,) the estimator's pose, in the depth camera's frame."""
    found_in_camera: Floats | None = None
    """(7,) where the part's shape was recognised, however far away."""
    bias: Floats = np.broadcast_to(0.0, (6, 6))
    """(6, 6) to add to the epistemic term. It is the same error in every look."""
    information: Floats = np.broadcast_to(0.0, (6, 6))
    """(6, 6) of the depth alone, without its bias; zero along what the shape leaves free."""
    kept: Floats = np.eye(6)
    """(6, 6): the map from the estimator's error to what is left of it."""
    points: Floats = np.empty((0, 3))
    """(n, 3) on the side of the part that faces the camera, at `pose`."""
    states: Ints = np.empty(0, np.int64)
    """(n,) of those points: SUPPORTED, HIDDEN, SEEN_THROUGH or MISSING."""

    @property
    def shares(self) -> Floats:
        """The shares of the points that are supported, hidden, seen through and missing."""
        return _shares(self.states)


def _shares(states: Ints) -> Floats:
    return np.bincount(states, minlength=4) / max(len(states), 1)


def _row(pose: Pose) -> Floats:
    return np.array(pose[0] + pose[1])


@kernel
def _error_maps(to_camera: Pose, centre: Pose, T_part_centre: Pose) -> tuple[Floats, Floats]:
    """Map the origin's error in the parent's axes to the centre's in the camera's, and back."""
    arm, none = rotate(centre[1], T_part_centre[0]), (0.0, 0.0, 0.0)
    columns, back = np.empty((6, 6)), np.empty((6, 6))
    for k, unit in enumerate(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))):
        axis = rotate(to_camera[1], unit)
        store(columns[k], (axis, none))
        store(columns[3 + k], (cross(axis, arm), axis))
        store(back[k], (axis, cross(axis, arm)))
        store(back[3 + k], (none, axis))
    return columns.T, back


def _mismatch(found: Alignment) -> float:
    """Return the surface that speaks against a pose, as a share of that which speaks for it."""
    match = found.match
    supported, _, seen_through, _ = _shares(match.states).tolist()
    # Sensors round edges off, so a little is always seen through. Little is ever just in front.
    against = seen_through / 2 + 2 * match.grazed
    against += max(0.0, USUAL_WEIGHT * supported - match.weight) / 2
    return float(against / supported) if supported > MIN_SUPPORT else math.inf


def _is_recognised(found: Alignment, noise: float) -> bool:
    """A flat face fits any table, so the part must also show its outline or its relief."""
    if found.score < 0 or _mismatch(found) + found.match.overrun > MAX_MISMATCH:
        return False
    if found.match.edges > MIN_EDGES:
        return True
    points = found.view.surface[found.match.states == SUPPORTED, :3]
    points -= points.mean(0)
    return bool(np.linalg.eigvalsh(points.T @ points)[0] > len(points) * (MIN_RELIEF * noise) ** 2)


def _is_refuted(given: Alignment, best: Alignment, distance: float) -> bool:
    """Say whether the sensor sees through the given pose, and no small step puts that right."""
    _, _, seen_through, missing = _shares(given.match.states)
    if distance < NEAR and _mismatch(best) < MAX_MISMATCH:
        return False
    return bool(seen_through > max(2 * MAX_MISMATCH, missing))  # Glass gives mostly holes.


def _best(scene: Scene, prior: Floats) -> Alignment:
    """Refine one start after another roughly until the part shows, then the likeliest well."""
    given, std, size = scene.given, scene.std, scene.part.size
    cell = max(CAPTURE * size, std)
    across = max(3 * math.sqrt(min(prior[0, 0], prior[1, 1])), size / 2)
    along = max(4 * math.sqrt(prior[2, 2]), size)
    view = view_of(scene.part, given, SPARSE)
    rough: list[Alignment] = []

    def searched(sideways: float, count: int) -> list[Pose]:
        positions = search(scene.image, view, given, sideways, along, cell, count).tolist()
        return [(tuple(position), given[1]) for position in positions]

    def starts() -> Iterator[Pose]:
        yield from searched(cell, 1)  # Most estimators are off only along the ray.
        first, *others = searched(across, STARTS)
        for start in (first, given, *others):
            if all(math.dist(start[0], found.pose[0]) >= 2 * cell for found in rough):
                yield start
        # A large rotation takes more steps than one refinement has.
        yield from [found.pose for found in sorted(rough, key=lambda found: -found.score)[:2]]

    for start in starts():
        rough.append(refine(scene, start, cell, 1.3 * std, COARSE, 7))
        if rough[-1].score > CLEAR and _is_recognised(rough[-1], std):
            break
    return refine(scene, max(rough, key=lambda found: found.score).pose, 1.5 * std, std, FINE, 3)


class DepthFit:
    """The fit of one part. It keeps nothing between looks."""

    def __init__(self, triangles: Floats, tails: Predictive = TAILS) -> None:
        """Take `load_mesh`'s triangles, and the tails that the model's covariances stand for."""
        self._part, self._tails = sample_surface(triangles), tails
        self.size = self._part.size
        self.sensor_bias = TakeoverSettings().depth_bias
        self._T_part_centre: Pose = (vector_at(self._part.centre, 0), NO_ROTATION)
        self._T_centre_part = inverse(self._T_part_centre)

    def fit(
        self,
        pose: ArrayLike,
        prior: Floats,
        depth: NDArray[Any],
        camera_matrix: ArrayLike | None,
        T_depth_parent: ArrayLike = poses.IDENTITY,
    ) -> Fit:
        """Check a (7,) pose, with its positive definite covariance along its parent's axes."""
        image = depth_image(depth, camera_matrix)
        row = np.array(pose, np.float64).reshape(7)
        to_camera = pose_in(np.array(T_depth_parent, np.float64).reshape(7))
        to_parent, in_camera = inverse(to_camera), compose(to_camera, pose_in(row))
        centre = compose(in_camera, self._T_part_centre)
        fit = Fit(Outcome.INCONCLUSIVE, row, prior, _row(in_camera))
        if not self._part.size / 2 < centre[0][2] < poses.FURTHEST_SEEN:
            return fit
        maps, _ = _error_maps(to_camera, centre, self._T_part_centre)
        prior = maps @ prior @ maps.T
        scene = self._scene(image, centre, prior)
        shown = best = _best(scene, prior)
        information, posterior = self._fused(scene, best, prior)
        if is_recognised := _is_recognised(best, scene.std):
            fit = fit._replace(found_in_camera=_row(compose(best.pose, self._T_centre_part)))
        if is_recognised and posterior.distance < ELSEWHERE:
            centre = plus(centre, vector_at(posterior.step, 0), vector_at(posterior.step, 3))
            kept = posterior.kept @ maps
            maps, back = _error_maps(to_camera, centre, self._T_part_centre)
            both = back @ np.array([posterior.covariance, posterior.bias]) @ back.T
            covariance, bias = (both + both.swapaxes(1, 2)) / 2
            fit = fit._replace(
                outcome=Outcome.CONFIRMED,
                pose=_row(compose(to_parent, compose(centre, self._T_centre_part))),
                covariance=covariance,
                bias=bias,
                information=maps.T @ information @ maps,
                kept=back @ kept,
            )
        else:
            shown = refine(scene, centre, scene.std, scene.std, FINE, 0)
            if is_recognised or _is_refuted(shown, best, posterior.distance):
                fit = fit._replace(outcome=Outcome.CONTRADICTED)
        points = points_of(shown.view, compose(to_parent, centre))
        return fit._replace(points=points, states=shown.match.states)

    def warm_up(self) -> None:
        """Load the kernels, with a look at a wall."""
        pose = [*([0, 0, 1 + self._part.size] - self._part.centre), 0, 0, 0, 1]
        self.fit(pose, 1e-4 * np.eye(6), np.ones((9, 9)), [[9, 0, 4], [0, 9, 4], [0, 0, 1]])

    def _scene(self, image: DepthImage, given: Pose, prior: Floats) -> Scene:
        size, depth = self._part.size, given[0][2]
        lag = max(2.0, size / 20 * image.fx / depth)
        noise = noise_at(image, view_of(self._part, given, COARSE).surface, given, lag)
        noise = math.hypot(noise, depth / image.fx)  # On a slope, a pixel's width is an error too.
        std = math.hypot(noise, SHAPE_ERROR * size, WARP * depth)
        scatter = self._tails.scale * prior * LOOSER * LOOSER[:, None]
        precision = np.asarray(np.linalg.inv(scatter), np.float64)
        return Scene(image, self._part, noise, std, given, precision, self._tails.dof)

    def _fused(self, scene: Scene, best: Alignment, prior: Floats) -> tuple[Floats, Posterior]:
        """Return the depth's information, scaled like the model's covariances, and its effect."""
        variance = scene.std**2 - (1 - 1 / SPECKLES) * scene.noise**2
        equations = self._tails.scale * scene.std**2 / variance * best.match.equations
        information, pull = measured(equations, self._part.size / 2.5)
        stds = self.sensor_bias * BIAS_SHAPE
        stds[:3] *= best.pose[0][2]
        pull += information @ best.error
        return information, fuse(prior, self._tails, information, pull, np.diag(stds**2))

"""Find the pose that explains the depth: a search over translations, then Gauss-Newton steps.

Poses are of the part's centre in the camera's frame, and errors lie along the camera's axes.
"""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats, Ints
from evidential_pose.core.depth.image import DepthImage, depth_behind, edge_near, runs_on
from evidential_pose.core.depth.mesh import Surface
from evidential_pose.core.depth.view import View, placed, view_of
from evidential_pose.geometry.ellipsoids import cholesky, squared_distance
from evidential_pose.geometry.rotations import (
    Pose,
    Vector,
    added,
    cross,
    dot,
    length,
    minus,
    plus,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel

SUPPORTED, HIDDEN, SEEN_THROUGH, MISSING = range(4)
BAND = 3.0
"""Standard deviations within which the depth supports a point."""
SURFACE_PATCHES, OUTLINE_PATCHES = 40.0, 16.0
"""Neighbours share their errors, so a whole view counts as so many independent points."""
DAMPING = 0.1
"""Independent points that hold each step back."""


class Scene(NamedTuple):
    """What a look's refinements share."""

    image: DepthImage
    part: Surface
    noise: float
    """Metres, of a pixel."""
    std: float
    """Metres, of a residual at the true pose."""
    given: Pose
    precision: Floats
    """(6, 6), of the Student-t prior about the given pose."""
    dof: float


class Match(NamedTuple):
    """How a view agrees with the depth."""

    equations: Floats
    """(2, 6, 7) information and its product with the step asked for: surface, then outline."""
    states: Ints
    """Of each surface point."""
    edges: float
    """The share of the outline at which the depth falls away."""
    grazed: float
    """The share of the surface that is hidden by too little for another object to fit in front."""
    overrun: float
    """The share of the outline past which the seen surface runs on, as a larger object's would."""
    weight: float
    """The robust weights of the surface, as a share of what a perfect fit would have."""
    score: float
    """The log likelihood over that of a hidden part."""


class Alignment(NamedTuple):
    """Where a refinement ended."""

    pose: Pose
    error: Floats
    """(6,) from the given pose."""
    view: View
    match: Match
    score: float
    """The log posterior, over that of a part hidden at the given pose."""


@kernel
def _add(equations: Floats, arm: Vector, normal: Vector, residual: float, weight: float) -> None:
    row = normal + cross(arm, normal) + (residual,)
    for i in range(6):
        for j in range(7):
            equations[i, j] += weight * row[i] * row[j]


@kernel
def match(
    image: DepthImage, view: View, pose: Pose, std: float, least: float, size: float
) -> Match:
    """Compare along each ray and across the outline, expecting residuals of `std` metres.

    At the true pose they would be of `least`.
    """
    equations, states = np.zeros((2, 6, 7)), np.full(len(view.surface), MISSING)
    on_surface, on_outline = equations[0], equations[1]
    score = edges = grazed = overrun = total = 0.0
    share = SURFACE_PATCHES / max(len(view.surface), SURFACE_PATCHES)
    for i in range(len(view.surface)):
        point, normal = placed(view.surface[i], pose)
        behind = depth_behind(image, point)
        residual = behind * dot(normal, point) / point[2]
        if max(abs(residual), abs(behind) / 2) < BAND * std:
            closeness = 1 - (residual / (BAND * std)) ** 2
            weight = share * (closeness / std) ** 2
            _add(on_surface, added(point, pose[0], -1.0), normal, residual, weight)
            total += closeness**2 / len(states)
            states[i], score = SUPPORTED, score + share * closeness**3
        elif behind > 0:
            states[i], score = SEEN_THROUGH, score - 2 * share
        elif behind < 0:
            states[i] = HIDDEN
            if behind > -2 * BAND * std - size / 20:
                grazed, score = grazed + 1 / len(states), score - share / 2
    share = OUTLINE_PATCHES / max(len(view.outline), OUTLINE_PATCHES)
    variance = std**2 + (2 * pose[0][2] / image.fx) ** 2
    reach = 1.5 * BAND * math.sqrt(variance)
    for i in range(len(view.outline)):
        point, outward = placed(view.outline[i], pose)
        offset, holes = edge_near(image, point, outward, reach, std + BAND * least, size)
        if abs(offset) < reach:
            closeness = 1 - (offset / reach) ** 2
            weight = share * closeness**2 / (variance + (holes / 4) ** 2)
            _add(on_outline, added(point, pose[0], -1.0), outward, offset, weight)
            edges += closeness / len(view.outline)
            score += share * closeness**3
        if runs_on(image, point, outward, least, size):
            overrun, score = overrun + 1 / len(view.outline), score - 2 * share
    return Match(equations, states, edges, grazed, overrun, total, score)


@kernel
def _solve(system: Floats, pull: Floats, factor: Floats, step: Floats) -> bool:
    if not cholesky(system, factor):
        return False
    squared_distance(factor, pull, step)
    for i in range(5, -1, -1):
        for j in range(i + 1, 6):
            step[i] -= factor[j, i] * step[j]
        step[i] /= factor[i, i]
    return True


@kernel
def refine(
    scene: Scene, start: Pose, first_std: float, last_std: float, cells: int, steps: int
) -> Alignment:
    """Take robust steps under the prior, as the expected residual shrinks to `last_std`."""
    pose, viewed, view = start, start, view_of(scene.part, start, cells)
    system, factor = np.empty((6, 6)), np.empty((6, 6))
    error, pull, step = np.empty(6), np.empty(6), np.empty(6)
    for k in range(steps + 1):
        std = first_std * (last_std / first_std) ** min(k / max(steps - 2, 1), 1.0)
        if length(minus(pose, viewed)[1]) > 1 / cells:
            viewed, view = pose, view_of(scene.part, pose, cells)
        found = match(scene.image, view, pose, std, scene.std, scene.part.size)
        store(error, minus(pose, scene.given))
        distance = 0.0
        for i in range(6):
            for j in range(6):
                distance += error[i] * scene.precision[i, j] * error[j]
        # A wide std widens the basin. It must not hand the part back to the prior.
        trust, belief = (std / last_std) ** 2, scene.dof / (scene.dof + distance)
        for i in range(6):
            pull[i] = trust * (found.equations[0, i, 6] + found.equations[1, i, 6])
            for j in range(6):
                seen = found.equations[0, i, j] + found.equations[1, i, j]
                system[i, j] = trust * seen + belief * scene.precision[i, j]
                pull[i] -= belief * scene.precision[i, j] * error[j]
            system[i, i] += DAMPING * ((1.0 if i < 3 else scene.part.size / 2) / last_std) ** 2
        if k == steps or not _solve(system, pull, factor, step):
            break
        pose = plus(pose, vector_at(step, 0), vector_at(step, 3))
    score = found.score - (scene.dof + 6) / 2 * math.log1p(distance / scene.dof)
    return Alignment(pose, error, view, found, score)

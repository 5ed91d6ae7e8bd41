"""What an operator sees of an estimate, as a MarkerArray for RViz and Foxglove."""

import textwrap
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.depth.align import HIDDEN, SEEN_THROUGH, SUPPORTED
from evidential_pose.core.depth.fit import Fit
from evidential_pose.estimates import Estimate
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import UNKNOWN, only_on, supplied
from evidential_pose.messages import cdr
from evidential_pose.settings import Tolerance

MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
ARROW, CUBE, SPHERE, SPHERES, TEXT = 0, 1, 2, 7, 9
ADD, DELETE = 0, 2
COLUMNS = 32
GATE = 7.8147
"""The squared distance that holds 95% of a Gaussian in three dimensions."""
COLOURS = {
    "go": (0.1, 0.7, 0.3),
    "look_again": (1.0, 0.7, 0.0),
    "call_person": (0.9, 0.15, 0.1),
    "idle": (0.7, 0.7, 0.7),
}
TERMS = {"aleatoric": (0.2, 0.5, 1.0), "epistemic": (0.7, 0.3, 0.9)}
TINTS = {"axis_x": (1, 0, 0, 1), "axis_y": (0, 1, 0, 1), "axis_z": (0, 0, 1, 1)}
STATES = {
    "supported": (SUPPORTED, (0.1, 0.7, 0.3, 1.0)),
    "hidden": (HIDDEN, (0.6, 0.6, 0.6, 1.0)),
    "seen_through": (SEEN_THROUGH, (0.9, 0.15, 0.1, 1.0)),
}
DOT, AXIS_LENGTH, TEXT_HEIGHT, WIDEST = 0.004, 0.08, 0.025, 0.5
"""Metres. The last is the half-width at which a wider or a free axis of the box is drawn."""
_AXES = poses.from_matrices(
    np.zeros((3, 3)), np.array([np.roll(np.eye(3), k, 0) for k in range(3)])
)
"""These turn an arrow, which points along x, to each axis."""


class Shape(NamedTuple):
    """One marker."""

    name: str
    kind: int
    pose: Floats
    scale: Floats | tuple[float, float, float]
    colour: tuple[float, ...]
    text: str = ""
    action: int = ADD
    points: Floats = np.empty((0, 3))


def _ellipsoids(estimate: Estimate, pose: Floats) -> tuple[Floats, Floats]:
    """Return the poses and the diameters of the total's and the two terms'."""
    blocks = np.array([estimate.covariance, estimate.aleatoric, estimate.epistemic])[:, :3, :3]
    if blocks[:, 2, 2].max() >= UNKNOWN:  # A planar robot's are drawn flat.
        every = (getattr(estimate, name) for name in ("covariance", *TERMS))
        blocks = np.array([only_on(np.flatnonzero(supplied(m)).tolist(), m)[:3, :3] for m in every])
    values, vectors = np.linalg.eigh(blocks)
    rotations = vectors * np.linalg.det(vectors)[:, None, None]
    return poses.from_matrices(pose[None, :3].repeat(3, 0), rotations), 2 * np.sqrt(GATE * values)


def _surface(estimate: Estimate, fit: Fit | None) -> list[Shape]:
    """Return the part's near side, by what the depth says of each point."""
    found = []
    for name, (state, colour) in STATES.items():
        shape = Shape(name, SPHERES, poses.IDENTITY, (DOT,) * 3, colour, action=DELETE)
        if fit and estimate.pose is not None and (fit.states == state).any():
            shape = shape._replace(action=ADD, points=fit.points[fit.states == state])
        found.append(shape)
    return found


def shapes(estimate: Estimate, tolerance: Tolerance) -> list[Shape]:
    """Return the axes, the position's 95% ellipsoids, the tolerance box, and the words."""
    colour, pose = COLOURS[estimate.action], estimate.pose
    lines = [estimate.action.replace("_", " "), *textwrap.wrap(estimate.reason, COLUMNS)]
    if estimate.depth_shares is not None:
        lines.append("{:.0%} supported, {:.0%} seen through".format(*estimate.depth_shares[::2]))
    # Up is -y in an optical frame and z in any other, so this clears the object in both.
    aside = (AXIS_LENGTH + TEXT_HEIGHT * (1 + len(lines) / 2)) * np.array([0, -1, 1, 0, 0, 0, 0])
    at = poses.IDENTITY + aside + (0 if pose is None else pose * (np.arange(7) < 3))
    letters = (TEXT_HEIGHT / 3, 0.0, TEXT_HEIGHT)  # RViz 2 takes x for the width of a space.
    found = [Shape("reason", TEXT, at, letters, (*colour, 1.0), "\n".join(lines))]
    if pose is None:
        names = (*TINTS, "covariance", *TERMS, "tolerance")
        return found + [found[0]._replace(name=name, text="", action=DELETE) for name in names]
    arrow = (AXIS_LENGTH, AXIS_LENGTH / 20, AXIS_LENGTH / 20)
    *rotations, grasp = poses.compose(pose, np.array([*_AXES, tolerance.grasp_pose]))
    for (name, tint), rotation in zip(TINTS.items(), rotations, strict=True):
        found.append(Shape(name, ARROW, rotation, arrow, tint))
    shades = {"covariance": colour} | TERMS
    for name, place, size in zip(shades, *_ellipsoids(estimate, pose), strict=True):
        found.append(Shape(name, SPHERE, place, size, (*shades[name], 0.4)))
    box = 2 * np.minimum(tolerance.half_widths[:3], WIDEST)
    return [*found, Shape("tolerance", CUBE, grasp, box, (*colour, 0.15))]


def serialise_markers(estimate: Estimate, tolerance: Tolerance, fit: Fit | None = None) -> bytes:
    """Return the markers of an estimate, in the layout that ROS 2 has had since Humble."""
    found, data = shapes(estimate, tolerance) + _surface(estimate, fit), cdr.Writer()
    data.put("I", len(found))
    for name, kind, pose, scale, colour, words, action, points in found:
        data.header(estimate.stamp_ns, estimate.frame_id)
        data.text(name)
        data.put("3i", 0, kind, action)
        data.doubles(pose, scale)
        data.put("4f", *colour)
        data.put("iI", 0, 0)  # It lasts until it is replaced.
        data.put("?", False)
        data.put("I", len(points))
        if len(points):
            data.doubles(points)
        data.put("I", 0)  # No colours, then an empty texture.
        data.text("")
        data.header(0, "")
        data.text("")
        data.put("2I", 0, 0)
        data.text(words, "", "")  # No mesh.
        data.put("I", 0)
        data.put("?", False)
    return data.message()

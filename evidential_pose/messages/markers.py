"""What an operator sees of an estimate, as a MarkerArray for RViz and Foxglove."""

import struct
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import only_on, supplied
from evidential_pose.limits import MAX_STAMP_NS
from evidential_pose.messages import cdr
from evidential_pose.runtime.estimates import Estimate
from evidential_pose.settings import Tolerance

MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
ARROW, CUBE, SPHERE, TEXT = 0, 1, 2, 9
ADD = 0
GATE = 7.8147
"""The squared distance that holds 95% of a Gaussian in three dimensions."""
COLOURS = {"go": (0.1, 0.7, 0.3), "look_again": (1.0, 0.7, 0.0), "call_person": (0.9, 0.15, 0.1)}
TERMS = {"aleatoric": (0.2, 0.5, 1.0), "epistemic": (0.7, 0.3, 0.9)}
AXIS_LENGTH, TEXT_HEIGHT, WIDEST = 0.08, 0.025, 0.5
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


def _ellipsoid(name: str, pose: Floats, covariance: Floats, colour: tuple[float, ...]) -> Shape:
    measured = np.flatnonzero(supplied(covariance)).tolist()  # A planar robot's is drawn flat.
    values, vectors = np.linalg.eigh(only_on(measured, covariance)[:3, :3])
    turned = poses.from_matrices(pose[:3], vectors * np.linalg.det(vectors))
    return Shape(name, SPHERE, turned, 2 * np.sqrt(GATE * values), colour)


def shapes(estimate: Estimate, tolerance: Tolerance) -> list[Shape]:
    """Return the axes, the position's 95% ellipsoids, the tolerance box, and the words."""
    colour, pose = COLOURS[estimate.action], estimate.pose
    words = "\n".join(filter(None, (estimate.action.replace("_", " "), estimate.reason)))
    at = poses.IDENTITY if pose is None else np.r_[pose[:3], 0, 0, 0, 1]
    found = [Shape("reason", TEXT, at, (0.0, 0.0, TEXT_HEIGHT), (*colour, 1.0), words)]
    if pose is None:
        return found
    arrow = (AXIS_LENGTH, AXIS_LENGTH / 20, AXIS_LENGTH / 20)
    for name, turn, tint in zip("xyz", poses.compose(pose, _AXES), np.eye(3), strict=True):
        found.append(Shape(f"axis_{name}", ARROW, turn, arrow, (*tint, 1.0)))
    for name, shade in ({"covariance": colour} | TERMS).items():
        found.append(_ellipsoid(name, pose, getattr(estimate, name), (*shade, 0.4)))
    box = (
        poses.compose(pose, tolerance.grasp_pose),
        2 * np.minimum(tolerance.half_widths[:3], WIDEST),
    )
    return [*found, Shape("tolerance", CUBE, *box, (*colour, 0.15))]


def serialise_markers(estimate: Estimate, tolerance: Tolerance) -> bytes:
    """Return the markers of an estimate, in the layout that ROS 2 has had since Humble."""
    data, found = bytearray(), shapes(estimate, tolerance)

    def put(codes: str, *values: float) -> None:
        data.extend(
            bytes(-len(data) % struct.calcsize(codes[-1])) + struct.pack(f"<{codes}", *values)
        )

    def text(words: str) -> None:
        put("I", len(words.encode()) + 1)
        data.extend(words.encode() + b"\0")

    put("I", len(found))
    for shape in found:
        put("iI", *divmod(estimate.stamp_ns if abs(estimate.stamp_ns) < MAX_STAMP_NS else 0, 10**9))
        text(estimate.frame_id)
        text(shape.name)
        put("3i", 0, shape.kind, ADD)
        put("10d", *shape.pose, *shape.scale)
        put("4f", *shape.colour)
        put("iI", 0, 0)  # It lasts until it is replaced.
        put("?", False)
        put("2I", 0, 0)  # No points and no colours, then an empty texture.
        text("")
        put("iI", 0, 0)
        text("")
        text("")
        put("2I", 0, 0)
        text(shape.text)
        text("")  # No mesh.
        text("")
        put("I", 0)
        put("?", False)
    return cdr.LITTLE_ENDIAN + bytes(data)

"""What an operator sees of an estimate, as a MarkerArray for RViz and Foxglove."""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.estimates import Estimate
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import UNKNOWN, only_on, supplied
from evidential_pose.limits import MAX_STAMP_NS
from evidential_pose.messages import cdr
from evidential_pose.settings import Tolerance

MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
ARROW, CUBE, SPHERE, TEXT = 0, 1, 2, 9
ADD = 0
GATE = 7.8147
"""The squared distance that holds 95% of a Gaussian in three dimensions."""
COLOURS = {"go": (0.1, 0.7, 0.3), "look_again": (1.0, 0.7, 0.0), "call_person": (0.9, 0.15, 0.1)}
TERMS = {"aleatoric": (0.2, 0.5, 1.0), "epistemic": (0.7, 0.3, 0.9)}
TINTS = {"axis_x": (1, 0, 0, 1), "axis_y": (0, 1, 0, 1), "axis_z": (0, 0, 1, 1)}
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


def _ellipsoids(estimate: Estimate, pose: Floats) -> tuple[Floats, Floats]:
    """Return the poses and the diameters of the total's and the two terms'."""
    blocks = np.array([estimate.covariance, estimate.aleatoric, estimate.epistemic])[:, :3, :3]
    if blocks[:, 2, 2].max() >= UNKNOWN:  # A planar robot's are drawn flat.
        every = (getattr(estimate, name) for name in ("covariance", *TERMS))
        blocks = np.array([only_on(np.flatnonzero(supplied(m)).tolist(), m)[:3, :3] for m in every])
    values, vectors = np.linalg.eigh(blocks)
    rotations = vectors * np.linalg.det(vectors)[:, None, None]
    return poses.from_matrices(pose[None, :3].repeat(3, 0), rotations), 2 * np.sqrt(GATE * values)


def shapes(estimate: Estimate, tolerance: Tolerance) -> list[Shape]:
    """Return the axes, the position's 95% ellipsoids, the tolerance box, and the words."""
    colour, pose = COLOURS[estimate.action], estimate.pose
    words = "\n".join(filter(None, (estimate.action.replace("_", " "), estimate.reason)))
    at = poses.IDENTITY if pose is None else np.concatenate([pose[:3], poses.IDENTITY[3:]])
    found = [Shape("reason", TEXT, at, (0.0, 0.0, TEXT_HEIGHT), (*colour, 1.0), words)]
    if pose is None:
        return found
    arrow = (AXIS_LENGTH, AXIS_LENGTH / 20, AXIS_LENGTH / 20)
    *rotations, grasp = poses.compose(pose, np.array([*_AXES, tolerance.grasp_pose]))
    for (name, tint), rotation in zip(TINTS.items(), rotations, strict=True):
        found.append(Shape(name, ARROW, rotation, arrow, tint))
    shades = {"covariance": colour} | TERMS
    for name, place, size in zip(shades, *_ellipsoids(estimate, pose), strict=True):
        found.append(Shape(name, SPHERE, place, size, (*shades[name], 0.4)))
    box = 2 * np.minimum(tolerance.half_widths[:3], WIDEST)
    return [*found, Shape("tolerance", CUBE, grasp, box, (*colour, 0.15))]


@lru_cache(maxsize=256)
def _frame(
    offset: int, frame_id: str, name: str, kind: int, colour: tuple[float, ...], words: str
) -> tuple[bytes, bytes]:
    """Return what stands between a marker's stamp and its pose, and what follows its scale."""
    data = bytearray(offset)

    def put(codes: str, *values: float) -> None:
        padding = bytes(-len(data) % struct.calcsize(codes[-1]))
        data.extend(padding + struct.pack(f"<{codes}", *values))

    def text(content: str) -> None:
        put("I", len(content.encode()) + 1)
        data.extend(content.encode() + b"\0")

    text(frame_id)
    text(name)
    put("3i", 0, kind, ADD)
    put("0d")
    split = len(data)
    put("4f", *colour)
    put("iI", 0, 0)  # It lasts until it is replaced.
    put("?", False)
    put("2I", 0, 0)  # No points and no colours, then an empty texture.
    text("")
    put("iI", 0, 0)
    text("")
    text("")
    put("2I", 0, 0)
    text(words)
    text("")  # No mesh.
    text("")
    put("I", 0)
    put("?", False)
    return bytes(data[offset:split]), bytes(data[split:])


def serialise_markers(estimate: Estimate, tolerance: Tolerance) -> bytes:
    """Return the markers of an estimate, in the layout that ROS 2 has had since Humble."""
    found, stamp_ns = shapes(estimate, tolerance), estimate.stamp_ns
    stamp = struct.pack("<iI", *divmod(stamp_ns if abs(stamp_ns) < MAX_STAMP_NS else 0, 10**9))
    data = bytearray(struct.pack("<I", len(found)))
    for name, kind, pose, scale, colour, words in found:
        data += bytes(-len(data) % 4) + stamp
        before, after = _frame(len(data) % 8, estimate.frame_id, name, kind, colour, words)
        data += before + cdr.doubles(pose) + cdr.doubles(scale) + after
    return cdr.LITTLE_ENDIAN + bytes(data)

"""Read a mesh, and reduce it to a fixed number of points on its surface."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError

SUFFIXES = (".ply", ".obj", ".stl")
MAX_BYTES = 2**29
MIN_SIZE, MAX_SIZE = 0.005, 3.0
"""Metres, along the diagonal of the bounding box."""
SAMPLES = 2**13


class Surface(NamedTuple):
    """Points that cover a part evenly, in its own axes. So does any first part of them."""

    points: Floats
    """(3, n) metres from the centre."""
    normals: Floats
    """(3, n) unit vectors, of either sign."""
    centre: Floats
    """(3,) metres from the mesh's origin."""
    size: float
    """Metres: twice the points' root mean square distance from the centre."""


def _path(mesh: str | Path) -> Path:
    if not str(mesh).startswith("package://"):
        return Path(str(mesh).removeprefix("file://")).expanduser()
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    for prefix in prefixes:
        if (path := Path(prefix, "share", str(mesh).removeprefix("package://"))).is_file():
            return path
    raise SettingsError(f"the mesh {mesh} is not under AMENT_PREFIX_PATH; source its workspace")


def load_mesh(mesh: str | Path, mesh_scale: float = 1.0) -> Floats:
    """Return the (n, 3, 3) corners of a file's triangles, in metres."""
    import trimesh

    path = _path(mesh)
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        raise SettingsError(f"the mesh {mesh} must be an existing PLY, OBJ or STL file")
    if path.stat().st_size > MAX_BYTES:
        raise SettingsError(f"the mesh {mesh} is over {MAX_BYTES >> 20} MiB; decimate it")
    if not 0 < mesh_scale < np.inf:
        raise SettingsError(f"mesh_scale must be positive, not {mesh_scale}")
    try:
        kind, data = path.suffix[1:].lower(), path.read_bytes()
        if kind == "obj":  # Its comments and names come in any encoding.
            data = data.decode("ascii", "ignore").encode()
        scene = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True)
        parts = [part for part in scene.geometry.values() if isinstance(part, trimesh.Trimesh)]
        corners = [np.asarray(part.vertices)[part.faces] for part in parts]
    except Exception as error:  # Its parsers raise whatever a broken file leads them to.
        raise SettingsError(f"the mesh {mesh} cannot be read ({error}); export it again") from error
    triangles = np.concatenate([np.empty((0, 3, 3)), *corners]) * mesh_scale
    if not len(triangles) or not np.isfinite(triangles).all():
        raise SettingsError(f"the mesh {mesh} needs faces with finite corners, not only points")
    size = np.linalg.norm([np.ptp(triangles[..., axis]) for axis in range(3)])
    if not MIN_SIZE <= size <= MAX_SIZE:
        advice = "if it is in millimetres, set mesh_scale to 0.001"
        raise SettingsError(
            f"the mesh {mesh} is {size:.3g} m across, not {MIN_SIZE} to {MAX_SIZE} m; "
            + (advice if size > MAX_SIZE else f"check mesh_scale, which is {mesh_scale}")
        )
    return triangles


def sample_surface(triangles: Floats) -> Surface:
    """Spread points over (n, 3, 3) triangles by area, with Halton's sequence."""
    sides = triangles[:, 1:] - triangles[:, :1]
    normals = np.cross(sides[:, 0], sides[:, 1])
    areas = np.linalg.norm(normals, axis=1)
    if not areas.sum() > 0:
        raise SettingsError("the mesh's faces have no area; export it again")
    powers = np.array([[2], [3], [5]]) ** np.arange(15)
    digits = np.arange(1, SAMPLES + 1)[:, None, None] % powers[:, 1:] // powers[:, :-1]
    shares = (digits / powers[:, 1:]).sum(2)
    faces = np.searchsorted(np.cumsum(areas), shares[:, 0] * areas.sum())
    within = np.where(shares[:, 1:].sum(1, keepdims=True) > 1, 1 - shares[:, 1:], shares[:, 1:])
    points = triangles[faces, 0] + (within[..., None] * sides[faces]).sum(1)
    centre = points.mean(0)
    size = 2 * float(np.sqrt(points.var(0).sum()))
    return Surface(
        (points - centre).T.copy(), (normals[faces].T / areas[faces]).copy(), centre, size
    )

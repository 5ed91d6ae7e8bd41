"""A depth image, and what it says at a point of the part."""

import math
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidential_pose.arrays import Floats, Singles
from evidential_pose.errors import SettingsError
from evidential_pose.geometry.rotations import Pose, Vector, added, rotate, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.limits import MAX_IMAGE_PIXELS

EDGE_STEPS = 7
"""To each side of the outline."""
LAYOUT: Final = ("C_CONTIGUOUS", "WRITEABLE", "ALIGNED")
"""Numba would compile the kernels anew for any other."""


class DepthImage(NamedTuple):
    """Depth along the optical axis, and a pinhole in pixels.

    One of the arrays is empty. So one kernel serves both types, and no image is converted.
    """

    metres: Singles
    millimetres: NDArray[np.uint16]
    height: int
    width: int
    fx: float
    fy: float
    cx: float
    cy: float


def depth_image(depth: NDArray[Any], camera_matrix: ArrayLike | None) -> DepthImage:
    """Validate (height, width) uint16 millimetres or float metres, and their 3x3 matrix."""
    is_millimetres = depth.dtype.kind == "u" and depth.dtype.itemsize == 2
    is_depth = is_millimetres or depth.dtype.kind == "f"
    if not is_depth or depth.ndim != 2 or not 0 < depth.size <= MAX_IMAGE_PIXELS:
        raise SettingsError(
            f"depth must be one channel of uint16 millimetres or float32 metres, with at most "
            f"{MAX_IMAGE_PIXELS} pixels, not {depth.dtype} of shape {depth.shape}"
        )
    matrix = np.asarray(camera_matrix, np.float64).ravel().tolist()
    if len(matrix) != 9 or not (0 < matrix[0] < 1e6 and 0 < matrix[4] < 1e6 and matrix[8] == 1):
        raise SettingsError("camera_matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels")
    (fx, _, cx, _, fy, cy), (height, width) = matrix[:6], depth.shape
    if not (0 < cx < width and 0 < cy < height):
        raise SettingsError(
            f"camera_matrix has its centre at ({cx:g}, {cy:g}), outside the {width}x{height} "
            "depth image; give the depth image's own intrinsics"
        )
    metres, millimetres = np.empty((0, 0), np.float32), np.empty((0, 0), np.uint16)
    if is_millimetres:
        millimetres = np.require(depth, np.uint16, LAYOUT)
    else:
        metres = np.require(depth, np.float32, LAYOUT)
    return DepthImage(metres, millimetres, height, width, fx, fy, cx, cy)


@kernel
def pixel_of(image: DepthImage, point: Vector) -> tuple[float, float]:
    """Return the column and row of a point in the camera's frame."""
    near = 1 / max(point[2], 1e-9)
    return image.fx * point[0] * near + image.cx, image.fy * point[1] * near + image.cy


@kernel
def depth_at(image: DepthImage, u: float, v: float) -> float:
    """Return the nearest pixel's metres, or NaN where there are none. No other code indexes it."""
    inside = (u > -0.5) & (u < image.width - 0.5) & (v > -0.5) & (v < image.height - 0.5)
    pixel = np.uint32(v + 0.5 if inside else 0.0), np.uint32(u + 0.5 if inside else 0.0)
    if len(image.metres):
        metres = image.metres[pixel]
    else:
        metres = np.float32(image.millimetres[pixel]) * np.float32(0.001)
    return float(metres) if inside & (metres > 0) & (metres < math.inf) else math.nan


@kernel
def depth_behind(image: DepthImage, point: Vector) -> float:
    """Return how many metres behind a point the sensor saw something, or NaN."""
    u, v = pixel_of(image, point)
    return depth_at(image, u, v) - point[2]


@kernel
def noise_at(image: DepthImage, rows: Floats, pose: Pose, lag: float) -> float:
    """Return the noise in metres around a view's points, from differences that cancel a slope."""
    bends, n = np.zeros(2 * len(rows) + 1), 0
    for row in rows:
        u, v = pixel_of(image, added(pose[0], rotate(pose[1], vector_at(row, 0)), 1.0))
        for du, dv in ((lag, 0.0), (0.0, lag)):
            sides = depth_at(image, u - du, v - dv) + depth_at(image, u + du, v + dv)
            middle = depth_at(image, u, v)  # Noise grows with its square.
            bends[n] = abs(sides - 2 * middle) * (pose[0][2] / middle) ** 2
            n += bends[n] >= 0
    mean = math.inf
    for _ in range(5):  # Steps between surfaces are trimmed away.
        total, count = 0.0, 1e-9
        for bend in bends[:n]:
            if bend <= 3 * mean:
                total, count = total + bend, count + 1
        mean = total / count
    return mean / (0.75 * math.sqrt(6))


@kernel
def edge_near(
    image: DepthImage, point: Vector, outward: Vector, reach: float, step: float, size: float
) -> tuple[float, float]:
    """Find where the depth falls away by `step`, on a line across the outline.

    Return the metres outward to the last pixel on the part, or NaN, and those of holes after it.
    """
    stride, last, last_behind = reach / EDGE_STEPS, math.nan, math.nan
    for k in range(-EDGE_STEPS, EDGE_STEPS + 1):
        behind = depth_behind(image, added(point, outward, k * stride))
        if behind > step and last_behind <= step:
            is_edge = behind - last_behind > step / 2 and last_behind > -step - size / 3
            return last + stride / 2 if is_edge else math.nan, (k - 1) * stride - last
        if not math.isnan(behind):
            last, last_behind = k * stride, behind
    u, v = pixel_of(image, added(point, outward, reach))
    in_image = 0 < u < image.width - 1 and 0 < v < image.height - 1
    is_edge = in_image and last < reach - stride and -step - size / 3 < last_behind <= step
    return last + stride / 2 if is_edge else math.nan, reach


@kernel
def runs_on(image: DepthImage, point: Vector, outward: Vector, std: float, size: float) -> bool:
    """Say whether the seen surface passes the outline with neither a step nor a crease."""
    span = size / 8
    inside = depth_behind(image, added(point, outward, -span))
    on, outside = depth_behind(image, point), depth_behind(image, added(point, outward, span))
    return abs(inside - 2 * on + outside) < 0.3 * span + std and abs(on) < span + 3 * std

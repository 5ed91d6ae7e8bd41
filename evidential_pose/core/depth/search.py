"""Find where a part may lie, among all translations that its estimator could be off by."""

import math

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.depth.image import DepthImage, depth_at, pixel_of
from evidential_pose.core.depth.view import View, placed
from evidential_pose.geometry.rotations import Pose, added, length, scaled, vector_at
from evidential_pose.kernels import kernel

LAYER = 0.1
"""The share of the range over which the part's apparent size is taken as constant."""
MAX_LAYERS, MAX_SHIFTS = 3, 6
"""To each side."""


@kernel
def _votes(
    image: DepthImage, view: View, pose: Pose, shifts: Floats, cell: float, half: int
) -> Floats:
    """At each sideways shift, let every point vote for the depth that puts it on what was seen.

    Bin `half` is no change, and the end bins hold all the rest. Points just outside the outline
    vote against: there the sensor should see past the part.
    """
    votes = np.zeros((len(shifts), 2 * half + 1))
    right, down = shifts[:, 0] * (image.fx / pose[0][2]), shifts[:, 1] * (image.fy / pose[0][2])
    bins = np.empty(len(shifts), np.uint32)
    for rows, outward, weight in ((view.surface, 0.0, 1.0), (view.outline, 2 * cell, -0.75)):
        for i in range(len(rows)):
            point, normal = placed(rows[i], pose)
            u, v = pixel_of(image, added(point, normal, outward))
            for s in range(len(bins)):  # Apart from the counting, so that it is vectorised.
                place = (depth_at(image, u + right[s], v + down[s]) - point[2]) / cell + half + 0.5
                bins[s] = np.int32(min(place, 2.0 * half) if place > 0 else 0.0)
            for s in range(len(bins)):
                votes[s, bins[s]] += weight
    return votes


@kernel
def search(
    image: DepthImage, view: View, pose: Pose, across: float, along: float, cell: float, count: int
) -> Floats:
    """Return the (count, 3) likeliest distinct positions, up to so many metres from a pose."""
    z, steps = pose[0][2], min(math.ceil(across / (2.2 * cell)), MAX_SHIFTS)
    layers = min(math.ceil(along / z / LAYER - 0.5), MAX_LAYERS)
    half = math.ceil(LAYER * z / cell / 2) + 3
    shifts, n = np.zeros(((2 * steps + 1) ** 2, 3)), 0
    for a in range(-steps, steps + 1):
        for b in range(-steps, steps + 1):
            shifts[n, 0], shifts[n, 1] = a * across / steps, b * across / steps
            n += a * a + b * b <= steps * (steps + 1)
    scores, positions = np.full((2 * layers + 1) * n, -np.inf), np.zeros(((2 * layers + 1) * n, 3))
    for layer in range(2 * layers + 1):
        centre = scaled(pose[0], 1 + LAYER * (layer - layers))
        votes = _votes(image, view, (centre, pose[1]), shifts[:n], cell, half)
        for s in range(n):
            through, best, best_bin = 0.0, -np.inf, half
            for k in range(2 * half - 3, 2, -1):
                through += votes[s, k + 3]
                near = votes[s, k] + 0.8 * (votes[s, k - 1] + votes[s, k + 1]) - through
                if near > best:
                    best, best_bin = near, k
            shift, row = vector_at(shifts[s], 0), layer * n + s
            position = scaled(added(centre, shift, 1.0), 1 + (best_bin - half) * cell / centre[2])
            away = (length(shift) / across) ** 2 + ((position[2] - z) / along) ** 2
            scores[row] = best / max(len(view.surface), 1) - 0.2 * math.log1p(8 * away)
            positions[row, 0], positions[row, 1], positions[row, 2] = position
    found = np.empty((count, 3))
    for k in range(count):
        chosen = vector_at(positions[scores.argmax()], 0)
        found[k, 0], found[k, 1], found[k, 2] = chosen
        for row in range(len(scores)):
            if length(added(vector_at(positions[row], 0), chosen, -1.0)) < 4 * cell:
                scores[row] -= 1.0
    return found

"""Find where one still part gives way to the next."""

import numpy as np
from scipy.ndimage import median_filter

from evidential_pose.arrays import Floats, Ints
from evidential_pose.geometry import poses

WINDOW = 9
"""Poses in a running median. A part is in view for longer."""
APART = 10.0
"""Times the poses' scatter about that median, by which two parts differ."""


def part_starts(placed: Floats, after_gap: Ints) -> Ints:
    """Return the rows of (n, 7) poses in the fixed frame at which another part begins.

    An estimator's wrong mode is no part: it comes back to where it was, and happens in few runs.
    So a place must be new, and either follow a gap or be one of several.
    """
    steps = np.linalg.norm(poses.error(placed[1:], placed[:-1]).reshape(-1, 2, 3), axis=2)
    if len(steps) < 2 * WINDOW:
        return np.zeros(0, np.int64)
    limit = APART * np.median(median_filter(steps, (WINDOW, 1)), 0) + 1e-9

    def is_apart(a: Floats, b: Floats) -> bool:
        return bool((np.linalg.norm(poses.error(a, b).reshape(2, 3), axis=1) > limit).any())

    starts, places = [0], [poses.robust_mean(placed[:WINDOW])]
    for row in (1 + np.flatnonzero((steps > limit).any(1))).tolist():
        if row - starts[-1] < WINDOW or len(placed) - row < WINDOW:
            continue
        place = poses.robust_mean(placed[row : row + WINDOW])
        if len(places) > 1 and not is_apart(place, places[-2]) and row not in after_gap:
            del starts[-1], places[-1]
        elif is_apart(place, places[-1]) and not is_apart(place, placed[row]):
            starts.append(row)
            places.append(place)
    found = np.array(starts[1:], np.int64)
    return found if len(found) > 2 else found[np.isin(found, after_gap)]

"""Compare the input, its past and the output directly. These work whatever the network says."""

import numpy as np

from evidential_pose.arrays import Floats, Ints, Records
from evidential_pose.kernels import kernel
from evidential_pose.runtime.reasons import Kind, Reason
from evidential_pose.takeover.box import AXIS_NAMES, Box

JUMP = 2.0
"""Half-widths. Beyond this, no pose is within tolerance of both the input and the output."""
SHIFT = 1.0
"""Half-widths. One input so far off may be noise; two to one side may be a moved object."""
PLAIN = 2.0
"""A departure of this many times the largest ordinary one is no noise, even once."""
CLEAR, SLIPPED, NOVEL, MOVED, DEPARTED = range(5)


class Guards:
    """Follows the predictions of one run under one tolerance."""

    def __init__(self, box: Box, novelty_limit: float) -> None:
        self._box, self._novelty_limit = box, novelty_limit
        self._last_departure = np.zeros(6)

    def check(self, predictions: Records) -> dict[int, Reason]:
        """Return the rows that something speaks against, which follow the last call's."""
        found, axes, sizes = _check(
            self._box.matrix, self._novelty_limit, self._last_departure, predictions
        )
        return {
            row: _reason(found[row], AXIS_NAMES[axes[row]], sizes[row], predictions[row]["slip"])
            for row in found.nonzero()[0].tolist()
        }


def _reason(found: int, axis: str, size: float, slip: Floats) -> Reason:
    if found == SLIPPED:
        detail = f"its pose jumped by {slip[0]:.3g} m and {slip[1]:.3g} rad; the track starts anew"
        return Reason(Kind.CAMERA, detail)
    if found == NOVEL:
        return Reason(Kind.NOVEL, f"the input is {size:.3g} times too novel; call a person")
    what = "the object seems to have moved" if found == MOVED else "the input left its recent past"
    return Reason(Kind.JUMP, f"{what} by {size:.3g} tolerances on {axis}")


@kernel
def _check(
    box: Floats, novelty_limit: float, last: Floats, predictions: Records
) -> tuple[Ints, Ints, Floats]:
    """Return what each row trips, on which axis, and by how much."""
    count = len(predictions)
    found, axes, sizes = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count)
    for row in range(count):
        one = predictions[row]
        for axis in range(6):
            departure = moved = 0.0
            for inner in range(6):
                departure += box[axis, inner] * one.departure[inner]
                moved += box[axis, inner] * one.moved[inner]
            again = abs(last[axis]) > SHIFT and departure * last[axis] > 0
            last[axis], size = departure, abs(departure)
            sure = size > JUMP or again or one.surprise >= PLAIN
            if one.surprise >= 1 and sure and size > max(SHIFT, sizes[row]):
                found[row], axes[row], sizes[row] = DEPARTED, axis, size
            if abs(moved) > max(SHIFT, sizes[row]):
                found[row], axes[row], sizes[row] = MOVED, axis, abs(moved)
        if one.novelty > novelty_limit:
            found[row], sizes[row] = NOVEL, one.novelty / novelty_limit
        if one.slip[0] or one.slip[1]:
            found[row] = SLIPPED
    return found, axes, sizes

"""What the cross-check and the track found, measured by a tolerance."""

import math

import numpy as np

from evidential_pose.arrays import Floats, Record, Records
from evidential_pose.kernels import kernel
from evidential_pose.reasons import Kind, Reason
from evidential_pose.takeover.box import AXIS_NAMES, Box

JUMP = 0.8
"""Half-widths. A step just over the tolerance can look this small through the noise."""
CLEAR, LEAPT, MOVED, DEPARTED, SLIPPED, FAR, NOVEL, COASTING, FAULTY = range(9)
JUMPS = {
    LEAPT: "the input jumped",
    MOVED: "the object seems to have moved",
    DEPARTED: "the input left the filtered pose",
}
SUSPECTS = (
    "the camera's mount",
    "the intrinsics and the object's size",
    "the stamps of the camera",
)


def guard(box: Box, novelty_limit: float, predictions: Records) -> dict[int, Reason]:
    """Return the rows that something speaks against."""
    found = np.zeros((len(predictions), 3))
    if not _check(box.matrix, novelty_limit, predictions, found):
        return {}
    return {
        row: _reason(int(kind), AXIS_NAMES[int(axis)], size, predictions[row])
        for row, (kind, axis, size) in enumerate(found.tolist())
        if kind
    }


def _reason(found: int, axis: str, size: float, prediction: Record) -> Reason:
    if found == SLIPPED:
        metres, radians = prediction["slip"]
        detail = f"its pose jumped by {metres:.3g} m and {radians:.3g} rad; the track starts anew"
        return Reason(Kind.CAMERA, detail)
    if found == NOVEL:
        return Reason(Kind.NOVEL, f"the input is {size:.3g} times too novel; call a person")
    if found == COASTING:
        return Reason(Kind.FROZEN, "the input has lost all its noise, so it is no longer measured")
    if found == FAULTY:
        faults = prediction["faults"]
        detail = f"the views of a still object disagree; check {SUSPECTS[faults.argmax()]}"
        return Reason(Kind.MISCALIBRATED, f"{detail}, which may be {1e3 * faults.max():.2g} mm off")
    if found == FAR:
        detail = f"a range of {prediction['out_of_range']:.3g} m is far from all of training's"
        return Reason(Kind.NOVEL, f"{detail}; call a person")
    return Reason(Kind.JUMP, f"{JUMPS[found]} by {size:.3g} tolerances, most on {axis}")


@kernel
def _length(box: Floats, step: Floats) -> tuple[float, int]:
    """Return a step's length in half-widths, the longer of its halves', and its main axis."""
    shift = turn = most = 0.0
    main = 0
    for axis in range(6):
        along = 0.0
        for inner in range(6):
            along += box[axis, inner] * step[inner]
        shift, turn = shift + along**2 * (axis < 3), turn + along**2 * (axis >= 3)
        if abs(along) > most:
            most, main = abs(along), axis
    return math.sqrt(max(shift, turn)), main


@kernel
def _check(box: Floats, novelty_limit: float, predictions: Records, out: Floats) -> bool:
    """Write what each row trips, on which axis, and by how much. Say whether any does."""
    found, axes, sizes = out[:, 0], out[:, 1], out[:, 2]
    for row in range(len(predictions)):
        one = predictions[row]
        if one.novelty > novelty_limit:
            found[row], sizes[row] = NOVEL, one.novelty / novelty_limit
        # A jump makes the history novel, and is the better name for it.
        for kind, step in ((DEPARTED, one.departure), (MOVED, one.moved), (LEAPT, one.leap)):
            size, axis = _length(box, step)
            if size > JUMP:
                found[row], axes[row], sizes[row] = kind, axis, size
        if one.coasting:
            found[row] = COASTING
        if one.out_of_range:
            found[row] = FAR
        if one.faults.any():
            found[row] = FAULTY
        if one.slip[0] or one.slip[1]:
            found[row] = SLIPPED
    return bool(found.any())

"""What the monitor found, measured by a tolerance and put into words."""

import math

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core import prediction as codes
from evidential_pose.core.prediction import Prediction
from evidential_pose.core.validate import LATE
from evidential_pose.kernels import kernel
from evidential_pose.reasons import Kind, Reason
from evidential_pose.records import Records
from evidential_pose.takeover.box import AXIS_NAMES, Box

MATTERS = 0.8
"""Half-widths. A rival just beyond the tolerance can look this near through the noise."""
_BY = "by {size:.3g} tolerances, most on {axis}"
_VIEWS = (
    "the views of a still object disagree; check {}, which may be {{millimetres:.2g}} mm off, "
    "or `motion` if the object travels"
)
SET_UP = (
    "the mesh has another origin than the estimator's model",
    "the depth is not registered to the estimator's camera",
    "the depth's intrinsics are wrong",
)
_NOT_SHOWN = (
    "it does not show the part where the estimator puts it: the mesh is of another part or scale, "
    f"or {', or '.join(SET_UP)}, or the depth is neither uint16 millimetres nor float metres"
)
_ASIDE = "it keeps showing the part {millimetres:.0f} mm to the side: "
RIVALS = {
    codes.JUMP: (Kind.JUMP, f"the input jumped {_BY}"),
    codes.RETURN: (Kind.JUMP, f"the input swaps between places that differ {_BY}"),
    codes.LAG: (Kind.JUMP, f"the input left the filtered pose {_BY}"),
    codes.WANDER: (
        Kind.WANDERING,
        "a still part does not stay in one place; check the tracker and the camera's mount, scale "
        "and stamps, or set `motion: moving` if it travels",
    ),
    codes.FROZEN: (Kind.FROZEN, "the input has lost its noise, or does not follow the camera"),
}
FAULTS = {
    codes.MOUNT: (Kind.MISCALIBRATED, _VIEWS.format("the camera's mount")),
    codes.SCALE: (Kind.MISCALIBRATED, _VIEWS.format("the intrinsics and the object's size")),
    codes.CLOCK: (Kind.MISCALIBRATED, _VIEWS.format("the stamps of the camera")),
    codes.CAMERA_JUMP: (Kind.CAMERA, "its pose jumped, so the track starts anew"),
    codes.NEW_MAP: (Kind.NEW_MAP, "the robot's pose jumped and stayed; reset or acknowledge"),
    codes.OUT_OF_RANGE: (
        Kind.NOVEL,
        "a range of {metres:.3g} m is far from all of training's; call a person",
    ),
    codes.BEHIND: (Kind.INVALID, "the object is behind the camera; set `pose_of` if it is a robot"),
    codes.CONTRADICTED: (Kind.CONTRADICTED, "the depth shows that the part is not at this pose"),
    codes.NOT_SHOWN: (Kind.DEPTH, _NOT_SHOWN),
    **{
        code: (Kind.DEPTH, _ASIDE + ", or ".join(c for k, c in enumerate(SET_UP) if bits >> k & 1))
        for bits, code in enumerate(codes.ASIDE, 1)
    },
    codes.NO_STEP: (Kind.STARTING, "a velocity takes two poses"),
    codes.RESET: (Kind.JUMP, "the pose jumped by {metres:.3g} m, as when odometry is reset"),
    codes.STOPPED: (Kind.FROZEN, "the pose stopped dead, faster than the robot can brake"),
    codes.DIVERGED: (Kind.DIVERGED, "the velocity is far beyond any in training"),
}
UNUSABLE = Reason(Kind.INVALID, "the network gave no usable covariance")


def refusal(prediction: Records[Prediction]) -> Reason:
    """Say why one prediction is not usable."""
    if (fault := prediction["fault"][0]) == codes.TOO_SOON:
        return LATE
    return _fault(prediction) if fault >= codes.NO_STEP else UNUSABLE


def find_causes(
    box: Box, max_risk: float, novelty_limit: float, predictions: Records[Prediction]
) -> dict[int, tuple[Reason, float]]:
    """Return the rows that something speaks against, with its probability."""
    found = np.zeros((len(predictions), 4))
    if not _likeliest_rivals(box.matrix, max_risk, novelty_limit, predictions, found):
        return {}
    causes = {}
    rows = zip(found.tolist(), predictions["fault"], predictions["novelty"], strict=True)
    for row, ((weight, rival, size, axis), fault, novelty) in enumerate(rows):
        if 0 < fault < codes.NO_STEP:
            causes[row] = _fault(predictions[row : row + 1]), 1.0
        elif weight:  # A jump makes the history novel, and is the better name for it.
            kind, text = RIVALS[int(rival)]
            causes[row] = Reason(kind, text.format(size=size, axis=AXIS_NAMES[int(axis)])), weight
        elif novelty > novelty_limit:
            detail = f"the input is {novelty / novelty_limit:.3g} times too novel; call a person"
            causes[row] = Reason(Kind.NOVEL, detail), 0.0
    return causes


def _fault(prediction: Records[Prediction]) -> Reason:
    (kind, text), metres = FAULTS[prediction["fault"][0]], prediction["fault_size"][0]
    return Reason(kind, text.format(metres=metres, millimetres=1e3 * metres))


@kernel
def _length(box: Floats, step: Floats) -> tuple[float, int]:
    """Return a step's length in half-widths, the longer of its blocks', and its main axis."""
    translation = rotation = most = 0.0
    main = 0
    for axis in range(6):
        along = 0.0
        for inner in range(6):
            along += box[axis, inner] * step[inner]
        translation, rotation = (
            translation + along**2 * (axis < 3),
            rotation + along**2 * (axis >= 3),
        )
        if abs(along) > most:
            most, main = abs(along), axis
    return math.sqrt(max(translation, rotation)), main


@kernel
def _likeliest_rivals(
    box: Floats,
    max_risk: float,
    novelty_limit: float,
    predictions: Records[Prediction],
    out: Floats,
) -> bool:
    """Write the weight, kind, length and axis of each. Say whether any row has a cause."""
    has_cause = False
    for row in range(len(predictions)):
        one = predictions[row]
        for rival in codes.RIVALS:  # Of equals, the later says more.
            if one.weights[rival] > max_risk and one.weights[rival] >= out[row, 0]:
                size, axis = _length(box, one.offsets[rival])
                if size > MATTERS:
                    out[row, 0], out[row, 1], out[row, 2], out[row, 3] = (
                        one.weights[rival],
                        rival,
                        size,
                        axis,
                    )
        has_cause |= out[row, 0] > 0 or one.fault > 0 or one.novelty > novelty_limit
    return has_cause

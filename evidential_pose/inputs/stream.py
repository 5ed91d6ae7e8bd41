"""Screen frames one by one, and turn those that pass into rows for the network."""

import math
from collections.abc import Sequence

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.frames import Frame
from evidential_pose.inputs.description import InputDescription
from evidential_pose.inputs.history import HISTORY_SIZE, History

MAX_POSITION = 1e8
"""Metres: above any Earth-fixed coordinate."""
MAX_FEATURE = 1e19
"""The square of anything larger overflows float32."""
NEAR_ORIGIN = 0.1
"""Metres. From further away, a position of exactly 0 is how an estimator says `lost`."""
QUATERNION_SLACK = 0.05
LOOP_NS = NS_PER_SECOND
"""A stamp further back than this is a new start, not a late message."""
LATE = "late: the stamp is older than the last one"


def pose_fault(pose: Sequence[float]) -> str:
    """Say why seven numbers are not a pose; empty if they are."""
    if len(pose) != 7:
        return f"invalid: the pose has {len(pose)} numbers, not 7"
    x, y, z, qx, qy, qz, qw = pose
    length = math.hypot(qx, qy, qz, qw)
    if length == 0:
        return "lost: the quaternion is all zeros"
    if not math.hypot(x, y, z) < MAX_POSITION:
        return f"invalid: the position is {x:g} {y:g} {z:g}"
    if not abs(length - 1) < QUATERNION_SLACK:
        return f"invalid: the quaternion has length {length:g}"
    return ""


class InputStream:
    """The state that one run of an estimator leaves behind."""

    def __init__(self, description: InputDescription) -> None:
        self._description = description
        self._takes_pose = "pose" in description.types
        self._feature_count = len(description.feature_names)
        self._history = History(description.period, description.longest_gap, description.symmetry())
        self._stamp_ns: int | None = None
        self._previous: list[float] = []
        self._repeats = 0
        start = HISTORY_SIZE * self._takes_pose
        self._features = slice(start, start + self._feature_count)
        self._image = description.image
        self.row_size = self._features.stop + (math.prod(self._image.shape) if self._image else 0)

    def push(self, frame: Frame, row: Floats) -> str:
        """Fill the row, or say why the frame is refused; the history then stays as it was."""
        if fault := frame.fault or self._check_values(frame):
            return fault
        watched = frame.pose if self._takes_pose else frame.features
        if self._image and frame.image is not None:
            pixels = np.atleast_3d(self._image.shrink(frame.image))
            row[self._features.stop :] = pixels.transpose(2, 0, 1).ravel()
            watched = watched if self._takes_pose else [hash(pixels.tobytes())]
        if fault := self._check_sequence(frame.stamp_ns, [] if watched is None else list(watched)):
            return fault
        if self._takes_pose and frame.pose is not None:
            row[:HISTORY_SIZE] = self._history.push(frame.stamp_ns, frame.pose)
        if self._feature_count:
            row[self._features] = frame.features
        return ""

    def _check_values(self, frame: Frame) -> str:
        trained = self._description
        if self._takes_pose:
            if frame.pose is None:
                return "invalid: the model needs a pose"
            if fault := pose_fault(frame.pose):
                return fault
            if not any(frame.pose[:3]) and self._is_far_from_origin():
                return "lost: the position is exactly 0"
            if trained.frame_id and frame.frame_id not in ("", trained.frame_id):
                return f"invalid: frame_id is {frame.frame_id!r}, trained on {trained.frame_id!r}"
        if self._feature_count:
            features = () if frame.features is None else frame.features
            if len(features) != self._feature_count:
                return f"invalid: {len(features)} features, trained on {self._feature_count}"
            if not math.hypot(*features) < MAX_FEATURE:
                return "invalid: a feature is not finite, or absurdly large"
        return self._image.fault(frame.image) if self._image else ""

    def _is_far_from_origin(self) -> bool:
        if not self._previous:
            return self._description.far_from_origin
        return math.hypot(*self._previous[:3]) > NEAR_ORIGIN

    def _check_sequence(self, stamp_ns: int, values: list[float]) -> str:
        if self._stamp_ns is not None and 0 < self._stamp_ns - stamp_ns <= LOOP_NS:
            return LATE
        self._stamp_ns = stamp_ns
        self._repeats = self._repeats + 1 if values == self._previous else 1
        self._previous = values
        limit = self._description.frozen_after
        if limit is not None and self._repeats >= limit:
            return f"frozen: {limit} or more identical inputs in a row"
        return ""

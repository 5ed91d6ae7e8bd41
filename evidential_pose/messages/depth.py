"""Give each frame the depth image of its stamp. Recordings and the live node share this."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import SettingsError
from evidential_pose.frames import Frame
from evidential_pose.geometry.interpolation import SAME_TIME_NS
from evidential_pose.geometry.tf import MAX_GAP, Unknown, missing_link
from evidential_pose.messages import cdr
from evidential_pose.messages.images import camera_intrinsics
from evidential_pose.messages.join import Join
from evidential_pose.messages.parts import Part
from evidential_pose.model.images import Lens, Pixels
from evidential_pose.reasons import Kind, Reason

KEPT = 100
"""Images: over three seconds at 30 Hz, for the estimator to send the pose of one."""
SKEW_NS = 17_000_000
"""Half a frame at 30 Hz."""
WAIT = 0.1
"""Seconds for which a pose waits for its image, unless the images have stopped."""


class Deferred:
    """An array that is made when NumPy asks for it."""

    def __init__(self, make: Callable[[], Pixels]) -> None:
        self._make = make

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return self._make()


class Shot(NamedTuple):
    """A depth image. Only one that a pose asks for is decoded."""

    stamp_ns: int
    frame_id: str
    decode: Callable[[], Part]
    """It is called more than once, so it should remember."""


def lens_of(message: Any, image_topic: str) -> Lens | None:
    """Decode a CameraInfo."""
    intrinsics, roi = camera_intrinsics(message, image_topic), message.roi
    width, height = roi.width or message.width, roi.height or message.height
    return Lens(intrinsics, width, height) if intrinsics else None


def serialise_lens(lens: Lens, stamp_ns: int, frame_id: str) -> bytes:
    """Return the CameraInfo of a camera with no distortion."""
    data, matrix = cdr.Writer(), _in_pixels(lens, lens.width, lens.height)
    data.header(stamp_ns, frame_id)
    data.put("2I", int(lens.height), int(lens.width))
    data.text("")
    data.put("I", 0)
    data.doubles(matrix, np.eye(3), matrix @ np.eye(3, 4))
    data.put("6I", *[0] * 6)  # No binning, and the whole image.
    data.put("?", False)
    return data.message()


def info_topic(depth_topic: str) -> str:
    """Return where ROS's naming puts the CameraInfo of these images."""
    return re.sub(r"[^/]*(/compressed(Depth)?)?$", "camera_info", depth_topic, count=1)


def _pixels(shot: Shot) -> Pixels:
    part = shot.decode()
    if part.fault:
        raise SettingsError(f"depth: {part.fault.detail}")
    return np.asarray(part.values[..., 0] if part.values.shape[2:] == (1,) else part.values)


def _matrix(shot: Shot, lens: Lens) -> Floats:
    height, width = _pixels(shot).shape[:2]
    if abs(height * lens.width - width * lens.height) > max(lens.width, lens.height):
        raise SettingsError(
            f"the depth is {width}x{height}, but its camera_info is of {lens.width:g}x"
            f"{lens.height:g} images; give the depth image's own intrinsics"
        )
    return _in_pixels(lens, width, height)


def _in_pixels(lens: Lens, width: float, height: float) -> Floats:
    fx, fy, cx, cy = np.multiply(lens.intrinsics, [width, height] * 2)
    return np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]])


class DepthJoin(Join):
    """Holds frames back, in order, until the depth has reached their stamps or is overdue."""

    def __init__(self) -> None:
        super().__init__()
        self.shots = deque[Shot](maxlen=KEPT)
        self.lens: Lens | None = None
        self.lacks_link = False
        """Whether TF has ever failed to join the depth's frame to the poses'."""

    def _joined(self, frame: Frame, waited: float) -> Frame | None:
        if not self.shots:
            return frame
        may_wait = waited <= WAIT
        behind_ns = frame.stamp_ns - self.shots[-1].stamp_ns
        if may_wait and SAME_TIME_NS < behind_ns < MAX_GAP * NS_PER_SECOND:
            return None
        shot = min(reversed(self.shots), key=lambda shot: abs(shot.stamp_ns - frame.stamp_ns))
        if abs(shot.stamp_ns - frame.stamp_ns) > SKEW_NS:
            return frame
        if not self.lens:
            fault = Reason(Kind.UNPAIRED, "the depth has no camera_info")
            return None if may_wait else frame._replace(fault=fault)
        camera, pair = None, (frame.frame_id.lstrip("/"), shot.frame_id.lstrip("/"))
        if all(pair) and pair[0] != pair[1]:
            if conflict := self.buffer.conflicts.between(*pair):
                return frame._replace(fault=Reason(Kind.INVALID, conflict))
            if (steps := self.buffer.chain(*pair, shot.stamp_ns)) is None:
                self.lacks_link, problem = True, missing_link(self.buffer.parents, *pair)
                fault = Reason(Kind.UNPAIRED, f"the depth is in {pair[1]!r}, and TF has {problem}")
                return frame._replace(fault=fault)
            if isinstance(found := self.buffer.lookup(steps, shot.stamp_ns), Unknown):
                return None if may_wait else frame
            camera = found
        return frame._replace(
            depth=Deferred(partial(_pixels, shot)),
            camera_matrix=Deferred(partial(_matrix, shot, self.lens)),
            depth_camera=camera,
        )

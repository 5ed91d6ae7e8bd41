"""Pixels from Image and CompressedImage."""

from typing import Any

import numpy as np

from evidential_pose.messages.parts import Part, stamp_of
from evidential_pose.model.images import Intrinsics, decode, intrinsics_of
from evidential_pose.reasons import NO_REASON, Kind, Reason

ENCODINGS: dict[str, tuple[str, int, int | slice]] = {
    "mono8": ("u1", 1, 0),
    "rgb8": ("u1", 3, slice(3)),
    "bgr8": ("u1", 3, slice(2, None, -1)),
    "rgba8": ("u1", 4, slice(3)),
    "bgra8": ("u1", 4, slice(2, None, -1)),
    "8UC1": ("u1", 1, 0),
    "8UC3": ("u1", 3, slice(2, None, -1)),  # As OpenCV orders them.
    "8UC4": ("u1", 4, slice(2, None, -1)),
    "mono16": ("u2", 1, slice(1)),
    "16UC1": ("u2", 1, 0),
    "32FC1": ("f4", 1, 0),
}
"""The number type, the channels in a pixel, and the ones to keep."""
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
DEPTH_HEADER = 12
"""Bytes that compressed_depth_image_transport puts before its PNG."""


def camera_intrinsics(message: Any, image_topic: str) -> Intrinsics | None:
    """Decode a CameraInfo. By ROS's naming, `rect` marks images that its projection describes."""
    k, p = (getattr(message, n if hasattr(message, n) else n.upper()) for n in "kp")  # As ROS 1.
    is_rectified = "rect" in image_topic and p[0] > 0
    matrix = np.array(np.reshape(p, (3, 4))[:, :3] if is_rectified else k, float).ravel()
    roi = message.roi
    matrix[[2, 5]] -= roi.x_offset, roi.y_offset
    return intrinsics_of(matrix.tolist(), roi.width or message.width, roi.height or message.height)


def _part(message: Any, pixels: Any, fault: str = "") -> Part:
    reason = Reason(Kind.INVALID, fault) if fault else NO_REASON
    return Part(stamp_of(message.header), pixels, message.header.frame_id, reason)


def image_part(message: Any) -> Part:
    """Decode an Image, whose rows may be padded."""
    if (name := message.encoding) not in ENCODINGS:
        return _part(message, None, f"the image encoding is {name!r}, not {', '.join(ENCODINGS)}")
    (code, channels, order), data = ENCODINGS[name], np.frombuffer(message.data, np.uint8)
    kind = np.dtype((">" if message.is_bigendian else "<") + code)
    used = message.width * channels * kind.itemsize
    if not 0 < used <= message.step or not 0 < message.height * message.step <= len(data):
        return _part(message, None, "the image's data does not fit its size")
    rows = data[: message.height * message.step].reshape(message.height, message.step)[:, :used]
    pixels = np.ascontiguousarray(rows).view(kind).reshape(message.height, message.width, channels)
    return _part(message, pixels[..., order].astype(code, copy=False))


def compressed_image_part(message: Any) -> Part:
    """Decode a CompressedImage."""
    data, is_depth = bytes(message.data), "compressedDepth" in message.format
    try:
        pixels = decode(data[DEPTH_HEADER:] if is_depth else data)
    except OSError:
        return _part(message, None, f"cannot decode the {message.format!r} image")
    if is_depth and message.format.startswith("32FC1"):  # A quantised inverse, in which 0 is none.
        gain, offset = np.frombuffer(data, "<f4", 2, 4)
        with np.errstate(all="ignore"):
            pixels = np.where(pixels > 0, gain / (pixels - offset), 0).astype(np.float32)
    is_intensity = not is_depth and message.format.startswith("mono16") and pixels.dtype == "u2"
    return _part(message, pixels[..., None] if is_intensity else pixels)

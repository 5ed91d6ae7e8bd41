"""Bring images to the size and kind that a model takes.

An image is (height, width, 3) uint8 RGB, (height, width) uint8, or (height, width) depth:
uint16 millimetres or float32 metres. (height, width, 1) uint16 is ROS's mono16: intensity, unless
depth is what is wanted, since some cameras send that so.
"""

import io
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from evidential_pose.limits import MAX_CROPPED_SIDE, MAX_IMAGE_PIXELS
from evidential_pose.reasons import NO_REASON, Kind, Reason

Pixels = NDArray[Any]
Intrinsics = tuple[float, float, float, float]
"""fx, fy, cx and cy, as shares of the image's width and height."""
MAX_DEPTH = 1000.0
NEAREST = 0.01
"""Metres. An object that is nearer, or behind the camera, gives a black crop."""


def intrinsics_of(matrix: Sequence[float], width: float, height: float) -> Intrinsics | None:
    """Return them from a 3x3 matrix, row by row; None for a camera that is not calibrated."""
    if len(matrix) != 9 or not (
        np.isfinite(matrix).all() and min(matrix[0], matrix[4], width, height) > 0
    ):
        return None
    fx, _, cx, _, fy, cy = map(float, matrix[:6])
    return fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height


class Lens(NamedTuple):
    """A camera's intrinsics, and the pixels of the images that they were measured on."""

    intrinsics: Intrinsics
    width: float
    height: float


class Crop(BaseModel):
    """The square around the estimate that a backbone sees."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: float = Field(gt=0)
    """Its side at the object's distance (m)."""
    intrinsics: Intrinsics
    """Training's, for frames that bring none."""

    def boxes(self, poses: NDArray[Any], intrinsics: NDArray[Any] | None) -> NDArray[np.float32]:
        """Return (n, 4) centres and sides, as shares of the image."""
        lens = np.array([self.intrinsics]) if intrinsics is None else intrinsics
        gain = lens[:, :2] / poses[:, 2:3].clip(NEAREST)
        centres = np.where(poses[:, 2:3] > NEAREST, poses[:, :2] * gain + lens[:, 2:], -1e3)
        return np.concatenate([centres, self.size * gain], 1, dtype=np.float32)


class ImageFormat(BaseModel):
    """The images that a network sees."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["rgb", "mono", "depth"]
    height: int = Field(gt=0, le=MAX_CROPPED_SIDE)
    width: int = Field(gt=0, le=MAX_CROPPED_SIDE)

    @classmethod
    def of(cls, image: Pixels, side: int) -> "ImageFormat":
        """Return the format of an image once it is shrunk to at most this longer side."""
        scale = min(1, side / max(image.shape[:2]))
        height, width = (max(1, round(scale * size)) for size in image.shape[:2])
        return cls(kind=_kind(image), height=height, width=width)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height, width."""
        return 3 if self.kind == "rgb" else 1, self.height, self.width

    def pattern(self) -> Pixels:
        """Return an image of this format with some texture, on which to try a network."""
        channels, height, width = self.shape
        rows, columns, colours = np.ogrid[:height, :width, :channels]
        waves = np.sin(rows**1.5 / 90 + colours) * np.cos(columns**1.5 / 120 + rows / 30)
        image = (128 + 100 * waves).reshape((height, width, 3)[: 3 if channels == 3 else 2])
        return np.float32(image / 128) if self.kind == "depth" else image.astype(np.uint8)  # type: ignore[return-value]

    def fault(self, image: Pixels | None) -> Reason:
        """Say why an image cannot be brought to this format, if it cannot."""
        if image is None or not image.size or image.ndim < 2:
            return Reason(Kind.INVALID, "the model needs an image")
        if image.shape[2:] not in ((), (3,)) and not _is_mono16(image):
            return Reason(Kind.INVALID, "the model needs an image of one or three channels")
        kind = "depth" if self.kind == "depth" and _is_mono16(image) else _kind(image)
        if kind != self.kind or (self.kind == "rgb" and image.dtype != np.uint8):
            return Reason(Kind.INVALID, f"a {kind} image of {image.dtype}, trained on {self.kind}")
        height, width = image.shape[:2]
        if height * width > MAX_IMAGE_PIXELS:
            return Reason(
                Kind.INVALID, f"a {width}x{height} image has more than {MAX_IMAGE_PIXELS} pixels"
            )
        if abs(height * self.width - width * self.height) > max(height, width):
            return Reason(
                Kind.INVALID, f"a {width}x{height} image, not shaped as {self.width}x{self.height}"
            )
        return NO_REASON

    def shrink(self, image: Pixels) -> Pixels:
        """Return the image at this size. Missing depth becomes 0."""
        if _is_mono16(image):
            image = image[..., 0]
            if self.kind == "mono":  # The root leaves some levels to a sensor of 10 or 12 bits.
                image = np.sqrt(image).astype(np.uint8)
        if self.kind == "depth":
            metres = image * np.float32(0.001) if image.dtype.kind == "u" else image
            image = np.where(np.abs(metres) < MAX_DEPTH, metres, 0).astype(np.float32)
        if image.shape[:2] == (self.height, self.width):
            return image
        from PIL import Image

        return np.asarray(
            Image.fromarray(image).resize((self.width, self.height), Image.Resampling.BOX)
        )


def _is_mono16(image: Pixels) -> bool:
    return bool(image.shape[2:] == (1,) and image.dtype == np.uint16)


def _kind(image: Pixels) -> Literal["rgb", "mono", "depth"]:
    if image.ndim == 3:
        return "mono" if _is_mono16(image) else "rgb"
    return "mono" if image.dtype == np.uint8 else "depth"


def decode(data: bytes) -> Pixels:
    """Return the image in a PNG or JPEG file. Raises OSError if there is none."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=["PNG", "JPEG"]) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise OSError(f"more than {MAX_IMAGE_PIXELS} pixels")
            if image.mode.startswith("I"):
                return np.asarray(image, np.uint16)
            return np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))
    except (SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(str(error)) from error

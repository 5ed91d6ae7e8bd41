"""Bring images to the size and kind that a model takes.

An image is (height, width, 3) uint8 RGB, (height, width) uint8, or (height, width) depth:
uint16 millimetres or float32 metres.
"""

import io
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from evidential_pose.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from evidential_pose.runtime.reasons import NO_REASON, Kind, Reason

Pixels = NDArray[Any]
MAX_DEPTH = 1000.0


class ImageFormat(BaseModel):
    """The images that a network sees."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["rgb", "mono", "depth"]
    height: int = Field(gt=0, le=MAX_IMAGE_SIDE)
    width: int = Field(gt=0, le=MAX_IMAGE_SIDE)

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

    def blank(self) -> Pixels:
        """Return a black image of this format."""
        shape = (self.height, self.width, 3)[: 3 if self.kind == "rgb" else 2]
        return np.zeros(shape, np.float32 if self.kind == "depth" else np.uint8)

    def fault(self, image: Pixels | None) -> Reason:
        """Say why an image cannot be brought to this format, if it cannot."""
        if image is None or not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            return Reason(Kind.INVALID, "the model needs an image")
        if _kind(image) != self.kind or (self.kind == "rgb" and image.dtype != np.uint8):
            return Reason(
                Kind.INVALID, f"a {_kind(image)} image of {image.dtype}, trained on {self.kind}"
            )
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
        if self.kind == "depth":
            metres = image * np.float32(0.001) if image.dtype.kind == "u" else image
            image = np.where(np.abs(metres) < MAX_DEPTH, metres, 0).astype(np.float32)
        if image.shape[:2] == (self.height, self.width):
            return image
        from PIL import Image

        return np.asarray(
            Image.fromarray(image).resize((self.width, self.height), Image.Resampling.BOX)
        )


def _kind(image: Pixels) -> Literal["rgb", "mono", "depth"]:
    return "rgb" if image.ndim == 3 else "mono" if image.dtype == np.uint8 else "depth"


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

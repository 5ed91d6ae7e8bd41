"""What an estimator emits: one frame live, or a recording's worth in columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

from numpy.typing import NDArray

from evidential_pose.arrays import Floats, Ints


class Frame(NamedTuple):
    """One output of the estimator."""

    stamp_ns: int
    pose: Sequence[float] | None = None
    """x, y, z, qx, qy, qz, qw."""
    features: Sequence[float] | None = None
    frame_id: str = ""
    fault: str = ""
    """Why the frame is unusable, where its source already knows."""
    image: NDArray[Any] | None = None
    """(h, w, 3) uint8 RGB, (h, w) uint8, or (h, w) depth as uint16 mm or float32 m."""


@dataclass(frozen=True)
class Frames:
    """Frames in order of arrival. A stream that the recording lacks is None."""

    stamps_ns: Ints
    poses: Floats | None = None
    features: Floats | None = None
    frame_ids: Sequence[str] | None = None
    faults: Sequence[str] | None = None
    images: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def __iter__(self) -> Iterator[Frame]:
        return map(
            Frame,
            self.stamps_ns.tolist(),
            repeat(None) if self.poses is None else (row.tolist() for row in self.poses),
            repeat(None) if self.features is None else (row.tolist() for row in self.features),
            repeat("") if self.frame_ids is None else self.frame_ids,
            repeat("") if self.faults is None else self.faults,
            repeat(None) if self.images is None else self.images,
        )

    @property
    def leading_values(self) -> NDArray[Any]:
        """The poses, or else the images, or else the features, with one row for each frame."""
        values = next(v for v in (self.poses, self.images, self.features) if v is not None)
        return values.reshape(len(values), -1)

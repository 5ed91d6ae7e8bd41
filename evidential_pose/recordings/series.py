"""One topic or one text file, in columns."""

import math
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import MAX_FEATURES
from evidential_pose.messages.parts import Part
from evidential_pose.model.images import ImageFormat, Pixels
from evidential_pose.reasons import NO_REASON, Kind, Reason

LARGEST_KEPT = 100_000
"""Numbers in an image. An hour of larger ones would not fit in memory."""


@dataclass(frozen=True)
class Series:
    """Rows in order of arrival."""

    name: str
    message_type: str
    arrivals_ns: Ints
    stamps_ns: Ints | None
    values: NDArray[Any]
    columns: tuple[str, ...] = ()
    frame_ids: list[str] | None = None
    faults: dict[int, Reason] = field(default_factory=dict)
    is_constant: bool = False
    """Whether its one row holds at all times."""
    child_frame_ids: list[str] | None = None
    covariances: NDArray[Any] | None = None
    twist_covariances: NDArray[Any] | None = None
    is_order_assumed: bool = False
    """It comes from a file that does not say where the quaternion's w is."""
    refusal: str = ""
    """Why that order cannot be assumed."""

    @property
    def times_ns(self) -> Ints:
        """The stamps, or the arrival times of messages that have none."""
        return self.arrivals_ns if self.stamps_ns is None else self.stamps_ns

    def parts(self) -> Iterator[tuple[int, Part]]:
        """Yield each row of numbers as its message's part, with its time of arrival."""
        times = zip(self.arrivals_ns.tolist(), self.times_ns.tolist(), strict=True)
        for row, (arrival_ns, stamp_ns) in enumerate(times):
            frame_id, fault = self.frame_ids[row] if self.frame_ids else "", self.faults.get(row)
            yield (
                arrival_ns,
                Part(stamp_ns, self.values[row].tolist(), frame_id, fault or NO_REASON),
            )


class SeriesBuilder:
    """Collects decoded messages compactly."""

    def __init__(self, name: str, message_type: str) -> None:
        self._name, self._message_type = name, message_type
        self._arrivals, self._stamps, self._lengths = array("q"), array("q"), array("q")
        self._values = array("d")
        self._frame_ids: list[str] = []
        self._children: list[str] = []
        self._covariances, self._twist_covariances = bytearray(), bytearray()
        self._faults: dict[int, Reason] = {}

    def __len__(self) -> int:
        return len(self._arrivals)

    def add(self, arrival_ns: int, part: Part) -> None:
        """Append a message."""
        if len(part.values) > MAX_FEATURES:
            raise RecordingError(
                f"{self._name} has {len(part.values)} features; keep at most {MAX_FEATURES}"
            )
        if part.fault:
            self._faults[len(self._arrivals)] = part.fault
        if part.stamp_ns is not None:
            self._stamps.append(part.stamp_ns)
        self._arrivals.append(arrival_ns)
        self._lengths.append(len(part.values))
        self._values.extend(part.values)
        self._frame_ids.append(sys.intern(part.frame_id))
        self._keep(part.covariance, self._covariances)
        self._keep(part.twist_covariance, self._twist_covariances)
        self._children.append(sys.intern(part.child_frame_id))

    def _keep(self, covariance: Any, kept: bytearray) -> None:
        if covariance is not None:  # Rows that had none stay zero, which means none.
            kept += bytes(288 * (len(self) - 1) - len(kept))
            kept += np.asarray(covariance, np.float64).tobytes()

    def _reported(self, kept: bytearray) -> NDArray[Any] | None:
        return np.frombuffer(kept.ljust(288 * len(self), b"\0")).reshape(-1, 36) if kept else None

    def build(self) -> Series:
        """Return the series. A message with an unusual count of numbers becomes a fault."""
        lengths = np.array(self._lengths)
        width = next((length for length, _ in Counter(self._lengths).most_common() if length), 0)
        usual = lengths == width
        if usual.all():
            values = np.frombuffer(self._values).reshape(len(lengths), width)
        else:
            values = np.full((len(lengths), width), np.nan)
            kept = np.array(self._values)[np.repeat(usual, lengths)]
            values[usual] = kept.reshape(usual.sum(), width)
        odd = {
            row: Reason(Kind.INVALID, f"{lengths[row]} numbers on {self._name}, usually {width}")
            for row in np.flatnonzero(~usual).tolist()
        }
        return Series(
            self._name,
            self._message_type,
            np.array(self._arrivals),
            np.array(self._stamps) if self._stamps else None,
            values,
            frame_ids=self._frame_ids,
            faults=odd | self._faults,
            child_frame_ids=self._children,
            covariances=self._reported(self._covariances),
            twist_covariances=self._reported(self._twist_covariances),
        )


class Stored:
    """An image that is read again when NumPy asks for it."""

    def __init__(self, load: Callable[[int], Pixels], row: int, size: ImageFormat) -> None:
        self._load, self._row, self._size = load, row, size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return self._size.shrink(self._load(self._row))


class ImageSeriesBuilder(SeriesBuilder):
    """Collects images, shrunk to a model's format or else to a longer side."""

    def __init__(
        self, name: str, message_type: str, size: ImageFormat | int, load: Callable[[int], Pixels]
    ) -> None:
        """`load` reads a row's image once more."""
        super().__init__(name, message_type)
        self._size, self._load = size, load
        self._images: list[Pixels | Stored | None] = []

    def add(self, arrival_ns: int, part: Part) -> None:
        image: Pixels | Stored | None = None
        if not part.fault:
            if isinstance(self._size, int):
                self._size = ImageFormat.of(part.values, self._size)
            part = part._replace(fault=self._size.fault(part.values))
            if not part.fault and math.prod(self._size.shape) > LARGEST_KEPT:
                image = Stored(self._load, len(self), self._size)
            elif not part.fault:
                image = np.array(self._size.shrink(part.values))
        self._images.append(image)
        super().add(arrival_ns, part._replace(values=()))

    def build(self) -> Series:
        series = super().build()
        example = next((image for image in self._images if image is not None), None)
        if example is None:
            raise RecordingError(
                f"{series.name} has no usable image ({series.faults.get(0, 'empty')})"
            )
        blank = np.zeros_like(example)
        images = [blank if image is None else image for image in self._images]
        is_stored = isinstance(example, Stored)
        return replace(
            series, values=np.fromiter(images, object) if is_stored else np.array(images)
        )

"""One topic or one text file, in columns."""

import math
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import MAX_FEATURES
from evidential_pose.messages.depth import Deferred, Shot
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
        names = (ids or repeat("") for ids in (self.frame_ids, self.child_frame_ids))
        rows = zip(self.arrivals_ns.tolist(), self.times_ns.tolist(), *names, strict=False)
        for row, (arrival_ns, stamp_ns, frame_id, child) in enumerate(rows):
            fault = self.faults.get(row, NO_REASON)
            yield arrival_ns, Part(stamp_ns, self.values[row].tolist(), frame_id, fault, child)


def period_of(times_ns: Ints) -> float:
    """Return the median seconds by which the times advance; 0 if they never do."""
    steps = np.diff(times_ns)
    return float(np.median(steps[steps > 0])) / NS_PER_SECOND if (steps > 0).any() else 0.0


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
        self._children.append(sys.intern(part.child_frame_id))
        if part.covariance is not None:
            self._keep(part.covariance, self._covariances)
        if part.twist_covariance is not None:
            self._keep(part.twist_covariance, self._twist_covariances)

    def _keep(self, covariance: Any, kept: bytearray) -> None:
        kept += bytes(288 * (len(self) - 1) - len(kept))  # Rows that had none stay zero.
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


def image_series(
    name: str, message_type: str, shots: Iterable[tuple[int, Shot]], size: ImageFormat | int
) -> Series:
    """Return images that are shrunk to a model's format, or else to a longer side."""
    builder, images = SeriesBuilder(name, message_type), dict[int, Pixels | Deferred]()
    for row, (arrival_ns, shot) in enumerate(shots):
        if not (fault := (part := shot.decode()).fault):
            size = ImageFormat.of(part.values, size) if isinstance(size, int) else size
            if not (fault := size.fault(part.values)):
                image = Deferred(partial(_shrunk, shot, size))
                images[row] = image if math.prod(size.shape) > LARGEST_KEPT else np.array(image)
        builder.add(arrival_ns, part._replace(values=(), fault=fault))
    series = builder.build()
    if not images:
        raise RecordingError(f"{name} has no usable image ({series.faults.get(0, 'empty')})")
    blank = np.zeros_like(example := next(iter(images.values())))
    rows = [images.get(row, blank) for row in range(len(builder))]
    values = np.fromiter(rows, object) if isinstance(example, Deferred) else np.array(rows)
    return replace(series, values=values)


def _shrunk(shot: Shot, size: ImageFormat) -> Pixels:
    return np.array(size.shrink(shot.decode().values))

"""Deserialise the commonest inputs, for which rclpy's message objects cost more than the frame.

The results have the same fields, so the same decoders take them.
"""

import struct
from collections.abc import Callable
from types import SimpleNamespace as Fields
from typing import Any


class Reader:
    """CDR's fields in their order."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at, self._order = data, 0, "><"[data[1] % 2]
        self._widest = 8 if data[1] < 2 else 4  # Its second version aligns to no more.

    def _take(self, codes: str, size: int, alignment: int) -> tuple[Any, ...]:
        start = self._at + -self._at % alignment
        self._at = start + size
        return struct.unpack_from(self._order + codes, self._data, 4 + start)

    def doubles(self, count: int) -> tuple[float, ...]:
        """Return float64 fields."""
        return self._take(f"{count}d", 8 * count, self._widest)

    def text(self) -> str:
        """Return a string."""
        (size,) = self._take("I", 4, 4)
        return str(self._take(f"{size}s", size, 1)[0][:-1], "utf-8", "replace")

    def each(self, read: Callable[["Reader"], Fields]) -> list[Fields]:
        """Return a sequence."""
        return [read(self) for _ in range(self._take("I", 4, 4)[0])]

    def header(self) -> Fields:
        """Return a Header."""
        sec, nanosec = self._take("iI", 8, 4)
        return Fields(stamp=Fields(sec=sec, nanosec=nanosec), frame_id=self.text())

    def pose(self) -> Fields:
        """Return a Pose, which also stands in for a Transform."""
        x, y, z, qx, qy, qz, qw = self.doubles(7)
        return Fields(position=Fields(x=x, y=y, z=z), orientation=Fields(x=qx, y=qy, z=qz, w=qw))


def _link(data: Reader) -> Fields:
    return Fields(header=data.header(), child_frame_id=data.text(), transform=data.pose())


def _result(data: Reader) -> Fields:
    hypothesis = Fields(class_id=data.text(), score=data.doubles(1)[0])
    return Fields(hypothesis=hypothesis, pose=Fields(pose=data.pose(), covariance=data.doubles(36)))


def _detection(data: Reader) -> Fields:
    header, results, centre = data.header(), data.each(_result), data.pose()
    x, y, z = data.doubles(3)
    box = Fields(center=centre, size=Fields(x=x, y=y, z=z))
    return Fields(header=header, results=results, bbox=box, id=data.text())


READERS: dict[str, Callable[[Reader], Fields]] = {
    "geometry_msgs/msg/PoseStamped": lambda data: Fields(header=data.header(), pose=data.pose()),
    "tf2_msgs/msg/TFMessage": lambda data: Fields(transforms=data.each(_link)),
    "vision_msgs/msg/Detection3DArray": lambda data: Fields(
        header=data.header(), detections=data.each(_detection)
    ),
}

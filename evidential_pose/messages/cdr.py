"""Serialise the few standard messages that this package writes.

rclpy silently corrupts NumPy scalars in message fields, and filling its messages costs more than
the network does. Bytes avoid both, and the same bytes go into a bag.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.limits import MAX_STAMP_NS

POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
TWIST_WITH_COVARIANCE = "geometry_msgs/msg/TwistWithCovarianceStamped"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CLOCK = "rosgraph_msgs/msg/Clock"
BOOL = "std_msgs/msg/Bool"
STRING = "std_msgs/msg/String"
FLOAT32 = "std_msgs/msg/Float32"

LITTLE_ENDIAN = b"\x00\x01\x00\x00"
_STAMP = struct.Struct("<4siI")


class Writer(bytearray):
    """Fields in their order, each aligned to its size."""

    def put(self, codes: str, *values: float) -> None:
        """Add numbers of one size, by their `struct` codes."""
        self.extend(bytes(-len(self) % struct.calcsize(codes[-1])))
        self.extend(struct.pack(f"<{codes}", *values))

    def text(self, *contents: str) -> None:
        """Add strings."""
        for content in contents:
            self.extend(bytes(-len(self) % 4) + _string(content, 1))

    def header(self, stamp_ns: int, frame_id: str) -> None:
        """Add a Header. A stamp that ROS cannot hold becomes 0."""
        self.put("iI", *divmod(stamp_ns if abs(stamp_ns) < MAX_STAMP_NS else 0, NS_PER_SECOND))
        self.text(frame_id)

    def doubles(self, *fields: Sequence[float] | Floats) -> None:
        """Add float64 fields."""
        self.extend(bytes(-len(self) % 8) + b"".join(map(doubles, fields)))

    def message(self) -> bytes:
        """Return the whole."""
        return LITTLE_ENDIAN + bytes(self)


@lru_cache(maxsize=256)
def _string(text: str, alignment: int) -> bytes:
    """Return a string field, padded for a next field of this alignment."""
    field = struct.pack("<I", len(text.encode()) + 1) + text.encode() + b"\x00"
    return field + bytes(-len(field) % alignment)


def header(stamp_ns: int, frame_id: str) -> bytes:
    """Return the start of a stamped message whose next field is a float64."""
    return _STAMP.pack(LITTLE_ENDIAN, *divmod(stamp_ns, NS_PER_SECOND)) + _string(frame_id, 8)


def doubles(values: Sequence[float] | Floats) -> bytes:
    """Return float64 fields: a pose after a header, or a covariance after the pose."""
    return np.asarray(values, "<f8").tobytes()


def float64_array(values: Sequence[float] | Floats) -> bytes:
    """Return a Float64MultiArray with no layout."""
    return LITTLE_ENDIAN + struct.pack("<III4x", 0, 0, len(values)) + doubles(values)


def compressed_image(stamp_ns: int, frame_id: str, kind: str, data: bytes) -> bytes:
    """Return a CompressedImage of a file's bytes."""
    start = clock(stamp_ns) + _string(frame_id, 4) + _string(kind, 4)
    return start + struct.pack("<I", len(data)) + data


def clock(time_ns: int) -> bytes:
    """Return a Clock."""
    return _STAMP.pack(LITTLE_ENDIAN, *divmod(time_ns, NS_PER_SECOND))


def boolean(value: bool) -> bytes:
    """Return a Bool."""
    return LITTLE_ENDIAN + (b"\x01" if value else b"\x00") + bytes(3)


def string(text: str) -> bytes:
    """Return a String."""
    return LITTLE_ENDIAN + _string(text, 4)


def float32(value: float) -> bytes:
    """Return a Float32."""
    return LITTLE_ENDIAN + struct.pack("<f", value)

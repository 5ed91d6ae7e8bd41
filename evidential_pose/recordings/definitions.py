"""Deserialise a topic by the bag's own definition, or by the standard one where it has none."""

import re
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from rosbags import typesys
from rosbags.interfaces import MessageDefinition, MessageDefinitionFormat
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import RecordingError

_VISION_MSGS = {
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox3D bbox\nstring id",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox2D bbox\nstring id",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "Point2D": "float64 x\nfloat64 y",
}
"""As since Humble. rosbags does not ship them."""


class Topic(NamedTuple):
    """What a bag's index says of a topic."""

    message_type: str
    messages: int
    definition: MessageDefinition
    is_ros1: bool


@cache
def standard_types() -> Typestore:
    """Return the ROS 2 types that a bag need not define."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, fields in _VISION_MSGS.items():
        store.register(get_types_from_msg(fields, f"vision_msgs/msg/{name}"))
    return store


@cache
def types_of(topic: Topic) -> Typestore:
    """Return a store that knows the topic's type. Other topics' definitions are never parsed."""
    kind, (form, text) = topic.message_type, topic.definition
    try:
        store = get_typestore(Stores.EMPTY) if text else standard_types()
        if text and form is MessageDefinitionFormat.MSG:
            store.register(get_types_from_msg(text, kind))
        else:
            for part in filter(str.strip, re.split(r"={80}\n(?:IDL:.*\n)?|^IDL:.*\n", text)):
                store.register(typesys.get_types_from_idl(part))
        store.get_msgdef(kind)
    except (typesys.TypesysError, KeyError) as error:
        raise RecordingError(
            f"the bag has no usable definition of {kind}; record it as MCAP, or use another topic"
        ) from error
    return store


def deserialiser(topic: Topic) -> Callable[[bytes], Any]:
    """Return the function from a message's bytes to its fields."""
    store = types_of(topic)
    read = store.deserialize_ros1 if topic.is_ros1 else store.deserialize_cdr
    return partial(read, typename=topic.message_type)


@cache
def converter(topic: Topic) -> Callable[[bytes], bytes]:
    """Return the function from a ROS 1 message's bytes to ROS 2's, whose header has no `seq`."""
    store, header = get_typestore(Stores.EMPTY), "std_msgs/msg/Header"
    ros2 = {
        name: standard_types().fielddefs[name] for name in (header, "builtin_interfaces/msg/Time")
    }
    store.register(types_of(topic).fielddefs | ros2)
    return lambda data: bytes(store.ros1_to_cdr(data, topic.message_type))


def has_header(topic: Topic) -> bool:
    """Say whether the topic's messages start with a header."""
    try:
        fields = types_of(topic).fielddefs[topic.message_type][1]
    except RecordingError:
        return False
    return bool(fields) and fields[0][1][1] == "std_msgs/msg/Header"


def header_stamp(data: bytes, is_ros1: bool) -> int:
    """Return the stamp without decoding the rest. It follows ROS 1's seq or CDR's byte order."""
    seconds, nanoseconds = struct.unpack_from("<iI" if is_ros1 or data[1] & 1 else ">iI", data, 4)
    return int(seconds * NS_PER_SECOND + nanoseconds)

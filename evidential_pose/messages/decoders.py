"""Choose the decoder for a source. One converter serves bags and the node."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from evidential_pose.errors import SettingsError
from evidential_pose.messages import cdr, images, parts
from evidential_pose.messages.detections import ARRAYS, LAYOUTS, ArrayFollower
from evidential_pose.messages.parts import Part, stamp_of
from evidential_pose.messages.transforms import TF_MESSAGE, TransformFollower
from evidential_pose.reasons import Kind, Reason

Decoder = Callable[[Any], Sequence[Part]]
"""Gives the parts that a message completes: on /tf there may be none, or several."""

ODOMETRY = "nav_msgs/msg/Odometry"
STAMPED = ("geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/TransformStamped")
COVARIANT = (cdr.POSE_WITH_COVARIANCE, ODOMETRY)


def _multi_array(message: Any) -> Part:
    return Part(None, message.data.tolist()[message.layout.data_offset :])


DECODERS: dict[str, dict[str, Callable[[Any], Part]]] = {
    "pose": dict.fromkeys((*STAMPED, *COVARIANT), parts.pose_part),
    "image": {
        "sensor_msgs/msg/Image": images.image_part,
        "sensor_msgs/msg/CompressedImage": images.compressed_image_part,
    },
    "features": {f"std_msgs/msg/Float{bits}MultiArray": _multi_array for bits in (32, 64)},
    "covariance": dict.fromkeys(COVARIANT, parts.pose_and_covariance_part),
    "twist": dict.fromkeys((cdr.TWIST_WITH_COVARIANCE, ODOMETRY), parts.twist_part),
}
"""By role and then by message type, for sources that are a plain topic."""
POSE_ROLES = ("pose", "reference", "camera")
DECODERS |= dict.fromkeys(POSE_ROLES, DECODERS["pose"])


def split_source(source: str) -> tuple[str, str]:
    """Return the topic and the selector of `TOPIC` or `TOPIC:SELECTOR`."""
    topic, _, selector = source.partition(":")
    return topic, selector


def quality_fields(message_type: str, selector: str = "") -> tuple[str, ...]:
    """Return the features that an array has for a target. A selector may be field paths instead."""
    layout = LAYOUTS.get(message_type)
    is_path = layout and re.match(rf"(header|{layout.label.split('.')[0]})\W", selector)
    return layout.quality if layout and not is_path else ()


def decoder_for(role: str, message_type: str, selector: str) -> Decoder | None:
    """Return a new decoder, or None if the type cannot serve this role with this selector."""
    if role in POSE_ROLES and message_type == TF_MESSAGE:
        return TransformFollower(selector)
    if role in POSE_ROLES and message_type in ARRAYS:
        return ArrayFollower([selector], message_type)
    if role == "features" and quality_fields(message_type, selector):
        follow = ArrayFollower([selector], message_type)
        return lambda message: [part._replace(values=part.quality) for part in follow(message)]
    decode = None if selector else DECODERS[role].get(message_type)
    if selector and role == "features":
        decode = partial(_fields, [re.findall(r"\w+", path) for path in selector.split(",")])
    return None if decode is None else lambda message: [decode(message)]


def _fields(paths: list[list[str]], message: Any) -> Part:
    header = getattr(message, "header", None)
    stamp_ns, values = header and stamp_of(header), []
    for path in paths:
        value, name = message, ".".join(path)
        try:
            for step in path:
                value = value[int(step)] if step.isdigit() else getattr(value, step)
            values += np.asarray(value).astype(np.float64, casting="same_kind").ravel().tolist()
        except IndexError:
            return Part(stamp_ns, (), fault=Reason(Kind.INVALID, f"the message has no {name}"))
        except (AttributeError, TypeError) as error:
            slots = getattr(value, "__slots__", None) or getattr(value, "__dict__", ())
            fields = [one.lstrip("_") for one in slots if not one.endswith(("_", "check_fields"))]
            choices = f"the fields there are {', '.join(fields) or 'none'}"
            raise SettingsError(f"{name} is not a numeric field; {choices}") from error
    return Part(stamp_ns, values)

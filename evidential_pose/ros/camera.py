"""The camera's pose, live: from `input/camera`, or from /tf."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from evidential_pose.errors import RosError, SettingsError
from evidential_pose.messages.camera import CameraJoin, own_transform
from evidential_pose.messages.decoders import DECODERS, split_source
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import POSE_STAMPED, InputDescription
from evidential_pose.ros.parameters import declare_fixed, declare_source
from evidential_pose.ros.runtime import FAST, Listener, is_installed, listen_to_static, listen_to_tf


def camera_input(node: Node, trained: InputDescription) -> tuple[CameraJoin | None, list[Listener]]:
    """Feed a join, if the model needs a camera, or takes one and its source is named.

    A plain topic, if it speaks, overrules /tf.
    """
    topic, selector, is_named = declare_source(node, "camera")
    target = declare_fixed(node, "camera_target", "", "FIXED:CAMERA on /tf; else the model's.")
    target, is_tf = selector or target, topic.rpartition("/")[2] == "tf"
    if not trained.camera_type and not (trained.is_untrained and (target or is_named)):
        return None, []
    remembered = split_source(trained.sources.camera or "")[1]
    pair = target or (remembered if trained.camera_type == TF_MESSAGE else "")
    if is_tf and not pair:
        raise SettingsError(f"the camera's topic is {topic}, so set camera_target to FIXED:CAMERA")
    join, decoders, tf_topic = CameraJoin(pair), DECODERS["camera"], topic if is_tf else "/tf"
    try:
        if pair:
            listen_to_tf(node, tf_topic, join.buffer)
        if is_installed(TF_MESSAGE):  # Without a pair, for the mount of a topic's body.
            listen_to_static(node, tf_topic, join.buffer)
    except RosError as error:
        if target or is_tf:
            raise
        node.get_logger().warning(f"{error}, or publish the camera's pose on {topic}")

    def feed_for(kind: str) -> Callable[[Any], None] | None:
        decode = decoders.get(kind)
        return (lambda message: join.buffer.add(own_transform(decode(message)))) if decode else None

    kind = trained.camera_type if trained.camera_type in decoders else POSE_STAMPED
    return join, [] if is_tf else [Listener(node, kind, topic, FAST, feed_for)]

"""What is taken for granted of the object: as declared, or else as training saw it."""

import re
from typing import NamedTuple

from evidential_pose.frames import Frame
from evidential_pose.model.manifest import Manifest
from evidential_pose.settings import TakeoverSettings

MAP_FRAME = re.compile(r"(.*[/_])?(map|odom|earth)")
ROBOT_FRAME = re.compile(r"(.*[/_])?base_(link|footprint)")
"""As in REP 105, with any prefix."""
ROBOT_RANGE = 1.0
"""Metres that stand for the range of a robot's pose, which no camera sees."""


class Assumptions(NamedTuple):
    """They hold from a track's first frame on. No pose's values decide them."""

    is_still: bool = False
    is_robot: bool = False
    bias_allowance: tuple[float, ...] = (0.0, 0.0, 0.0)


def names_a_robot(frame: Frame) -> bool:
    """Say whether a message is a robot's, by its type and its frames. Only Odometry has a twist."""
    is_named = MAP_FRAME.fullmatch(frame.frame_id) or ROBOT_FRAME.fullmatch(frame.child_frame_id)
    return frame.camera is None and (bool(is_named) or frame.twist_covariance is not None)


def assumptions_for(manifest: Manifest, settings: TakeoverSettings, frame: Frame) -> Assumptions:
    """Return those for a track that begins with this frame."""
    motion = manifest.monitoring.motion if settings.motion == "auto" else settings.motion
    pose_of = manifest.monitoring.pose_of if settings.pose_of == "auto" else settings.pose_of
    is_robot = names_a_robot(frame) if pose_of == "auto" else pose_of == "robot"
    has_camera = manifest.inputs.takes_camera and frame.camera is not None
    is_still = has_camera and not is_robot if motion == "auto" else motion == "still"
    return Assumptions(is_still, is_robot, settings.bias_allowance)

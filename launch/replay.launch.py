"""Play a bag into the node on simulated time. Takes the arguments of evidential_pose.launch.py.

ros2 launch evidential_pose replay.launch.py model:=FILE bag:=BAG pose_topic:=/dope/pose
"""

import re
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessIO
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir

from launch import LaunchContext, LaunchDescription


def _player(context: LaunchContext) -> list[ExecuteProcess]:
    """Play the inputs alone. A bag that recorded the node has an old flag too."""
    given = context.launch_configurations
    above = "" if given["namespace"].startswith("/") else given.get("ros_namespace", "")
    topics = {"/tf", "/tf_static"}
    names = [text.partition(":")[0] for key, text in given.items() if key.endswith("_topic")]
    images = r"[^/]*(/compressed(Depth)?)?$"  # The node finds the depth's intrinsics beside it.
    for name in (*names, re.sub(images, "camera_info", given["depth_topic"], count=1)):
        full = name if name.startswith("/") else f"/{above}/{given['namespace']}/{name}"
        full = re.sub("/+", "/", full)
        topics |= {full, f"{full}_static"} if full.endswith("/tf") else {full}
    command = ["ros2", "bag", "play", given["bag"], "--rate", given["rate"], "--clock", "100"]
    command += ["--delay", given["delay"], "--topics", *sorted(topics)]
    return [ExecuteProcess(cmd=command, output="screen", on_exit=Shutdown())]


def _once_serving(event: Any) -> OpaqueFunction | None:
    """A first start compiles, for longer than any fixed delay."""
    is_ready = re.search(rb"serving .* on (cpu|cuda)", event.text)
    return OpaqueFunction(function=_player) if is_ready else None


def generate_launch_description() -> LaunchDescription:
    """Start the node and then the player; everything stops when the bag ends."""
    return LaunchDescription(
        [
            DeclareLaunchArgument("model", description="The model file"),
            DeclareLaunchArgument("bag", description="The bag to play"),
            DeclareLaunchArgument("rate", default_value="1.0", description="Playback speed"),
            DeclareLaunchArgument(
                "delay", default_value="4.0", description="Seconds to let the node find the player"
            ),
            RegisterEventHandler(OnProcessIO(on_stdout=_once_serving, on_stderr=_once_serving)),
            IncludeLaunchDescription(
                PathJoinSubstitution([ThisLaunchFileDir(), "evidential_pose.launch.py"]),
                launch_arguments=[
                    ("model", LaunchConfiguration("model")),
                    ("use_sim_time", "true"),
                ],
            ),
        ]
    )

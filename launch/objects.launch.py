"""One node for each object: `ros2 launch evidential_pose objects.launch.py objects:=FILE`."""

from pathlib import Path

import yaml
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.substitutions import LaunchConfiguration

from launch import LaunchContext, LaunchDescription


def _nodes(context: LaunchContext) -> list[GroupAction]:
    objects = yaml.safe_load(Path(LaunchConfiguration("objects").perform(context)).read_bytes())
    single = str(Path(__file__).with_name("evidential_pose.launch.py"))
    groups = []
    for name, given in objects.items():
        arguments = [(key, str(value)) for key, value in ({"namespace": name} | given).items()]
        # The group keeps one object's arguments from becoming the next one's defaults.
        groups.append(GroupAction([IncludeLaunchDescription(single, launch_arguments=arguments)]))
    return groups


def generate_launch_description() -> LaunchDescription:
    """Read the file of objects, which is like config/objects.yaml."""
    argument = DeclareLaunchArgument("objects", description="A file like config/objects.yaml")
    return LaunchDescription([argument, OpaqueFunction(function=_nodes)])

"""One node for each object: `ros2 launch evidential_pose objects.launch.py objects:=FILE`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.launch_description_sources import get_launch_description_from_python_launch_file
from launch.substitutions import LaunchConfiguration

from launch import LaunchContext, LaunchDescription

SINGLE = str(Path(__file__).with_name("evidential_pose.launch.py"))


def _arguments(given: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in given.items():
        if isinstance(value, dict):
            yield from _arguments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", "" if value is None else str(value)


def _nodes(context: LaunchContext) -> list[GroupAction]:
    path = Path(LaunchConfiguration("objects").perform(context)).expanduser()
    objects = yaml.safe_load(path.read_bytes())
    if not isinstance(objects, dict) or not all(isinstance(v, dict) for v in objects.values()):
        raise RuntimeError(f"{path}: give each object a name, with its arguments under it")
    declared = get_launch_description_from_python_launch_file(SINGLE).get_launch_arguments()
    known, groups = [argument.name for argument in declared], []
    for name, given in objects.items():
        arguments = list(_arguments({"namespace": name} | given))
        if unknown := [key for key, _ in arguments if key not in known]:
            raise RuntimeError(f"{path}: {name} has no {unknown[0]}; use {', '.join(known)}")
        # The group keeps one object's arguments from becoming the next one's defaults.
        groups.append(GroupAction([IncludeLaunchDescription(SINGLE, launch_arguments=arguments)]))
    return groups


def generate_launch_description() -> LaunchDescription:
    """Read the file of objects, which is like config/objects.yaml."""
    argument = DeclareLaunchArgument("objects", description="A file like config/objects.yaml")
    return LaunchDescription([argument, OpaqueFunction(function=_nodes)])

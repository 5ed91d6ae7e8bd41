"""Start the node: `ros2 launch evidential_pose evidential_pose.launch.py model:=FILE`.

`ros2 launch` may run in a Python that lacks the package's libraries, so the node's parameters are
read from the shipped config, and not imported.
"""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

NAME = "evidential_pose"
CONFIG = Path(__file__).parents[1] / "config" / f"{NAME}.yaml"
ROLES = {
    "pose": "The estimator's pose",
    "features": "The estimator's features",
    "image": "The camera's images",
    "depth": "The depth images, to check the poses against the mesh",
    "camera_info": "Intrinsics: for a backbone's crop, or else for depth that has none beside it",
    "camera": "The camera's pose in a fixed frame, if it is not on /tf",
    "odometry": "The robot's odometry, which shows when a silent localiser is only parked",
}
SELECTORS = {"pose": "pose_target", "camera": "camera_target", "features": "feature_fields"}
ARGUMENTS = {
    "model": (None, "The file that `evidential-pose train` wrote, or `untrained`"),
    **{f"{role}_topic": (f"input/{role}", meaning) for role, meaning in ROLES.items()},
    "config": (str(CONFIG), "A parameter file with the takeover thresholds"),
    "namespace": ("", "The node's namespace"),
    "rviz": ("false", "Also start RViz, with the node's markers"),
}


def _leaves(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _leaves(value, (*path, str(key)))
    else:
        yield path, tree


def _parameters_in(path: Path, node: str) -> dict[str, Any]:
    """Return what a parameter file sets for a node. ROS passes over the rest without a word."""
    try:
        tree = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise RuntimeError(f"cannot read the config {path}: {error}") from error
    found = {}
    for keys, value in _leaves(tree):
        if "ros__parameters" in keys[:-1]:
            split = keys.index("ros__parameters")
            parts = "/".join(keys[:split]).split("/")
            wild = {"": "", "*": "/[^/]+", "**": "(/[^/]+)*"}
            if re.fullmatch("".join(wild.get(p, "/" + re.escape(p)) for p in parts), node):
                found[".".join(keys[split + 1 :])] = value
    return found


PARAMETERS = _parameters_in(CONFIG, f"/{NAME}") | {"use_sim_time": False}
"""With their defaults."""


def _check_config(path: Path, node: str) -> None:
    """A file may hold other nodes' parameters too, so only a near miss is refused."""
    given = _parameters_in(path, node)
    if not given:
        raise RuntimeError(f"{path} sets nothing for {node}; begin it with `/**: ros__parameters:`")
    names = {name: name for name in PARAMETERS} | {n.split(".")[-1]: n for n in PARAMETERS}
    for name in given.keys() - PARAMETERS.keys():
        if near := difflib.get_close_matches(name, names, 1, 0.85):
            raise RuntimeError(f"{path}: there is no parameter {name}; write {names[near[0]]}")


def _value(name: str, text: str) -> Any:
    """Return an argument as ROS takes it: names stay text, and a list holds only floats."""
    default = PARAMETERS.get(name, "")
    if isinstance(default, list):
        cells = text.strip("[] ").replace(".inf", "inf").replace(",", " ").split()
        try:
            return [float(cell) for cell in cells]
        except ValueError as error:
            raise RuntimeError(f"{name} cannot be {text!r}; give a list of numbers") from error
    value = text if default == "" else yaml.safe_load(text)
    return ParameterValue(value, value_type=str) if isinstance(value, str) else value


def _node(context: LaunchContext) -> list[Node]:
    given = dict(context.launch_configurations)
    for role, parameter in SELECTORS.items():  # A source may be written as `train` takes it.
        given[f"{role}_topic"], _, selector = given[f"{role}_topic"].partition(":")
        given[parameter] = selector or given[parameter]
    config, namespace = Path(given["config"]).expanduser(), given["namespace"]
    above = "" if namespace.startswith("/") else given.get("ros_namespace", "")
    _check_config(config, re.sub("/+", "/", f"/{above}/{namespace}/{NAME}"))
    node = Node(
        package=NAME,
        executable=f"{NAME}_node",
        namespace=namespace,
        parameters=[
            str(config),
            {name: _value(name, given[name]) for name in ("model", *PARAMETERS) if given[name]},
        ],
        remappings=[(f"input/{role}", given[f"{role}_topic"]) for role in ROLES],
        output="screen",
    )
    if not yaml.safe_load(given["rviz"]):
        return [node]
    layout = ["--display-config", str(CONFIG.with_suffix(".rviz"))]
    return [node, Node(package="rviz2", executable="rviz2", namespace=namespace, arguments=layout)]


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments and the node."""
    overrides = dict.fromkeys(PARAMETERS, ("", "Overrides the config"))
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in (ARGUMENTS | overrides).items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_node)])

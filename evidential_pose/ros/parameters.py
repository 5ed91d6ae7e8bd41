"""Takeover settings as ROS parameters."""

from collections.abc import Iterable
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from evidential_pose.errors import SettingsError
from evidential_pose.settings import TakeoverSettings, Tolerance

ValueT = TypeVar("ValueT", str, bool)


def declare_fixed(node: Node, name: str, default: ValueT, description: str) -> ValueT:
    """Declare a parameter that is read once, at start."""
    descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
    return type(default)(node.declare_parameter(name, default, descriptor).value)


def declare_settings(node: Node) -> TakeoverSettings:
    """Declare every setting. Types are dynamic, so that `1` serves where `1.0` is meant."""
    defaults = TakeoverSettings()
    declared = [
        node.declare_parameter(
            name,
            list(value) if isinstance(value, tuple) else value,
            ParameterDescriptor(description=description, dynamic_typing=True),
        )
        for name, value, description in defaults.flatten()
    ]
    return with_parameters(defaults, declared)


def with_parameters(
    settings: TakeoverSettings, parameters: Iterable[Parameter]
) -> TakeoverSettings:
    """Return the settings as changed by those parameters that belong to them."""
    names = {name for name, _, _ in settings.flatten()}
    return settings.updated({p.name: _plain(p.value) for p in parameters if p.name in names})


def asked_tolerance(settings: TakeoverSettings, messages: Iterable[Any]) -> Tolerance:
    """Return the tolerance in force, as changed by Parameter messages named `tolerance.NAME`."""
    parameters = map(Parameter.from_parameter_msg, messages)
    return settings.tolerance.updated(
        {p.name.removeprefix("tolerance."): _plain(p.value) for p in parameters}
    )


def asked_seconds(messages: Iterable[Any]) -> float:
    """Return the value of the one Parameter message, which is named `seconds`."""
    values = {p.name: p.value for p in map(Parameter.from_parameter_msg, messages)}
    if list(values) != ["seconds"] or not isinstance(values["seconds"], int | float):
        raise SettingsError("give one number, named seconds")
    return float(values["seconds"])


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value

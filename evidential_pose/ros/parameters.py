"""Takeover settings as ROS parameters."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from rclpy.parameter import Parameter

from evidential_pose.errors import SettingsError
from evidential_pose.messages.decoders import split_source
from evidential_pose.settings import TakeoverSettings

ValueT = TypeVar("ValueT", str, bool)


def declare_fixed(node: Node, name: str, default: ValueT, description: str) -> ValueT:
    """Declare a parameter that is read once, at start."""
    descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
    value = _plain(node.declare_parameter(name, default, descriptor).value)
    if isinstance(default, str):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if value not in (False, True):
        raise SettingsError(f"{name} cannot be {value!r}; give true or false")
    return bool(value)


class Source(NamedTuple):
    """Where an input comes from."""

    topic: str
    """Its full name."""
    selector: str
    is_named: bool
    """Whether a parameter or a remap has set it."""


def declare_source(node: Node, role: str) -> Source:
    """Declare `ROLE_topic`, which may be written as `train` takes it."""
    default, name = f"input/{role}", f"{role}_topic"
    given, selector = split_source(declare_fixed(node, name, "", f"In place of {default}."))
    try:
        topic = node.resolve_topic_name(given or default)
    except (RuntimeError, ValueError, NameValidationException) as error:
        raise SettingsError(f"{name} cannot be {given!r}, which is no topic's name") from error
    is_remapped = topic != node.resolve_topic_name(default, only_expand=True)
    return Source(topic, selector, bool(given) or is_remapped)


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


def asked(messages: Iterable[Any]) -> dict[str, Any]:
    """Return the values of a request's Parameter messages, by name."""
    try:
        return {p.name: _plain(p.value) for p in map(Parameter.from_parameter_msg, messages)}
    except (TypeError, ValueError) as error:
        raise SettingsError(f"a parameter cannot be read: {error}") from error


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value

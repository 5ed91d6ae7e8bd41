"""The YAML that `ros2 topic echo` and `rostopic echo` print, as the rows of a table."""

from collections.abc import Iterator
from typing import Any

import yaml

from evidential_pose.errors import RecordingError

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
"""It builds only text, lists and mappings, so numbers are left to the table."""


def _fields(message: dict[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for name, value in message.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{path}{name}.")
        elif isinstance(value, list) and any(isinstance(one, dict) for one in value):
            raise RecordingError(f"its {name} are a list; record the topic with `ros2 bag record`")
        elif isinstance(value, str) and not name.endswith("frame_id"):
            yield path + name, value.replace(".nan", "nan").replace(".inf", "inf")


def echoed_rows(lines: list[tuple[int, str]], notes: list[str]) -> list[tuple[int, str]]:
    """Return a header row of field paths, and a row for each message, under its first line."""
    rows, names, start = [], list[str](), 0
    for end in (index for index, (_, line) in enumerate(lines) if line.rstrip() == "---"):
        number, text, start = lines[start][0], [line for _, line in lines[start:end]], end + 1
        try:
            fields = dict(_fields(yaml.load("\n".join(text), _LOADER) or {}))
        except (yaml.YAMLError, AttributeError) as error:
            raise RecordingError(f"line {number}: this message is no YAML; delete it") from error
        if fields:
            names = names or list(fields)
            rows.append((number, ";".join(fields.get(name, "") for name in names)))
    if lines[start:]:
        notes.append(f"the message from line {lines[start][0]} has no closing --- and is left out")
    return [(0, ";".join(names)), *rows]

"""What a header row says: which columns hold the time and each body's pose, and in what units."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from evidential_pose.errors import RecordingError

SECONDS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS |= {"µs": 10**6, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
"""How many of each make one."""
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "inch": 0.0254, "ft": 0.3048}
METRES |= {
    f"{prefix}met{end}": size
    for prefix, size in (("", 1.0), ("centi", 0.01), ("milli", 0.001))
    for end in ("er", "re", "ers", "res")
}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}
UNITS = {*SECONDS, *METRES, *RADIANS}
PLAIN = "t x y z qx qy qz qw"
_TIME = re.compile("(t|time|stamp|timestamp|zeit)(s|secs?)?|secs?|seconds")
_FRACTIONS = {"nsec", "nsecs", "nanosec"}
_COUNTS = {"frame", "index", "idx", "id", "seq", "n", "no", "nr", ""}
_PARTS = {
    **dict.fromkeys(("p", "t", "pos", "position", "trans", "translation", "tvec"), "position"),
    **dict.fromkeys(("q", "quat", "quaternion", "o", "ori", "orientation"), "rotation"),
    **dict.fromkeys(("r", "rot", "rotation"), "rotation"),
    **dict.fromkeys(("rv", "rvec", "rotvec"), "vector"),
}
_ROTATIONS = (
    ("rotation", tuple("xyzw")),
    *(("matrix", tuple(map("".join, product(digits, digits)))) for digits in ("012", "123")),
    ("vector", tuple("xyz")),
)
"""The ways to give one. `rx ry rz` alone is none: as many robots mean Euler angles by it as not."""
_ENTRY = re.compile(r"(?:(.*) )?(?:r|rot|rotation) ?(\d) ?(\d)")
_AXIS = re.compile(f"(?:(.*?) )??(?:({'|'.join(_PARTS)}) ?)?([xyzw])")
_TAIL = re.compile(rf"[\W_]*(?<![a-z])({'|'.join(_PARTS)})?[\W_]*x\s*([\[(].*)?$", re.I)
"""What follows a body's name in the name of its first column."""


class Column(NamedTuple):
    """A header cell, as lower-case words and a unit."""

    place: int
    text: str
    words: str
    unit: str


class Body(NamedTuple):
    """The columns of one pose."""

    name: str
    position: list[Column]
    rotation: list[Column]
    """A quaternion's x, y, z and w, a matrix row by row, or a rotation vector."""

    @property
    def title(self) -> str:
        """The name as the file spells it."""
        return _TAIL.sub("", self.position[0].text)


def parse(index: int, text: str) -> Column:
    """Read a cell such as `pose.position.x`, `p_RS_R_x [m]` or `time_ms`."""
    bracket = re.search(r"[\[(](.*?)[\])]", text)
    bare = re.sub(r"[\[(].*?[\])]|_RS(_R)?(?=_)", " ", text)  # EuRoC names its frames so.
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower())
    unit = bracket[1].strip().lower() if bracket else ""
    if not unit and len(words) > 1 and words[-1] in UNITS - {"sec", "secs"}:
        unit = words.pop()
    if len(words) > 1 and words[-2] in tuple("xyzw") and words[-1] in _PARTS:
        words[-2:] = words[:-3:-1]
    return Column(index, text, " ".join(words), unit)


def axes_in(columns: Sequence[Column]) -> int:
    """Count the cells that name an axis."""
    return sum(bool(_AXIS.fullmatch(column.words)) for column in columns)


def _readings_of_repeats(columns: Sequence[Column]) -> Iterator[Body]:
    """For `x y z w x y z`: yield each way to take four neighbours as the quaternion."""
    for start in range(len(columns) - 3):
        run, rest = columns[start : start + 4], [*columns[:start], *columns[start + 4 :]]
        if "".join(column.words for column in run) in ("xyzw", "wxyz"):
            yield Body(
                "", *(sorted(part, key=lambda c: "xyzw".index(c.words)) for part in (rest, run))
            )


def bodies_in(columns: Sequence[Column]) -> list[Body]:
    """Return the poses that a header names. Several readings of one have the same name."""
    bare = [column for column in columns if column.words in tuple("xyzw")]
    if sorted(column.words for column in bare) == [*"wxxyyzz"]:
        return list(_readings_of_repeats(bare))
    found: dict[tuple[str, str], dict[str, Column]] = defaultdict(dict)
    for column in columns:
        if match := _AXIS.fullmatch(column.words):
            part = _PARTS[match[2]] if match[2] else "rotation" if match[3] == "w" else "position"
            axis = match[3]
        elif match := _ENTRY.fullmatch(column.words):
            part, axis = "matrix", match[2] + match[3]
        if match and found[part, match[1] or ""].setdefault(axis, column) is not column:
            raise RecordingError(f"two columns are {column.text!r}; give each its own name")
    positions, rotations = (
        {
            name: [group[axis] for axis in axes]
            for part, axes in reversed(ways)
            for (kind, name), group in found.items()
            if kind == part and group.keys() >= set(axes)
        }
        for ways in ((("position", tuple("xyz")),), _ROTATIONS)
    )
    if len(positions) == len(rotations) == 1:
        rotations = dict(zip(positions, rotations.values(), strict=True))
    return [
        Body(name, one, rotations[name]) for name, one in positions.items() if name in rotations
    ]


def chosen(bodies: Sequence[Body], selector: str, file: str) -> list[Body]:
    """Return the readings of the one body that is there, or that the selector's words name."""
    wanted = parse(0, selector).words
    named = [body for body in bodies if f" {wanted} " in f" {body.name} " or not wanted]
    exact = [
        body for body in named if wanted and re.fullmatch(f"{wanted}( pose| {wanted})*", body.name)
    ]
    if len({body.name for body in exact or named}) != 1:
        names, example = ", ".join(body.title for body in bodies), f"{file}:{bodies[0].title}"
        raise RecordingError(
            f"its bodies are {names or 'unnamed'}; choose one, as in `{example.rstrip(':')}`"
        )
    return exact or named


def time_columns(columns: Sequence[Column], body: str = "") -> list[Column]:
    """Return the time's column, then any of nanoseconds. A header stamp goes before a log time."""

    def rank(column: Column) -> int:
        owner, stamp, rest = column.words.partition("header stamp")
        if stamp and rest.strip() in ("", "sec", "secs"):
            return 2 if not body or f"{body} ".startswith(owner) else 0
        return int(bool(_TIME.fullmatch(column.words.replace(" ", ""))))

    best = max(columns, key=rank, default=None)
    if best is None or not rank(best):
        return []
    stem = re.sub("secs?$", "", best.words)
    return [best, *(c for c in columns if c.words.removeprefix(stem) in _FRACTIONS)][:2]


def leftover_time(columns: Sequence[Column], body: Body) -> list[Column]:
    """Return the first column if the pose is all else, whatever language its name is in."""
    rest = [c for c in columns if c not in (*body.position, *body.rotation)]
    if rest != list(columns[:1]) or rest[0].words in _COUNTS:
        raise RecordingError("no column is named as the time; name it `t`, or `t[ns]`")
    return rest


def factor(column: Column, units: dict[str, float] | dict[str, int]) -> float:
    """Return the column's unit as a number."""
    if column.unit in ("", "-"):
        return 1
    if column.unit not in units:
        raise RecordingError(f"the unit of {column.text!r} is none of {', '.join(list(units)[:7])}")
    return units[column.unit]

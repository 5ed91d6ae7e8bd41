"""The layouts in which programs save poses."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import MAX_STAMP_NS
from evidential_pose.recordings.text import columns as named
from evidential_pose.recordings.text.columns import PLAIN, Column
from evidential_pose.recordings.text.table import Table, read_lines

NANOSECONDS_FROM = 1e17
"""No clock reaches this in any coarser unit."""
_SHARED = re.compile("^__time|/", re.I)
W_FIRST = "t x y z qw qx qy qz"
MATRIX = "r11 r12 r13 r21 r22 r23 r31 r32 r33"
_RATE = re.compile(r"[1-9]\d*([.,]\d+)?")
_UR = re.compile(r"(.*tcp)_pose_([0-5])", re.I)
_QUALISYS = "x[mm],y[mm],z[mm],,,,,r11,r21,r31,r12,r22,r32,r13,r23,r33"
"""Euler angles and a residual stand before the matrix, which is by columns."""


class Format(NamedTuple):
    """One row of `FORMATS`."""

    name: str
    matches: Callable[[Table], object]
    header: Callable[[Table], list[str]] | str = lambda table: table.header
    """Names for its columns, as a header row would give them."""
    stamps: Callable[[Table], Ints] | None = None
    """Gives them where no column is the time."""
    body: str = ""
    """The one to take of several, unless another is named."""
    is_assumed: bool = False
    """Nothing in the file says where the quaternion's w is."""
    is_shared: bool = False
    """A row that has none of a body's cells belongs to another."""
    refusal: str = ""


def _row(table: Table, first: str) -> int | None:
    starts = (cells[0] if cells else "" for cells in table.above)
    return next((index for index, cell in enumerate(starts) if cell.lower() == first.lower()), None)


def _padded(table: Table, row: int) -> list[str]:
    return [*(table.above[row] if 0 <= row < len(table.above) else ()), *[""] * table.widest]


def _is_vicon(table: Table) -> bool:
    row = _row(table, "Frame")
    return row is not None and _padded(table, row)[1].lower() == "sub frame"


def _vicon_header(table: Table) -> list[str]:
    """Each body's name stands over the first of its columns, and the units under them."""
    row, header, body = _row(table, "Frame") or 0, ["", ""], ""
    is_helical = not re.search(r"\brw\b", table.head)
    rows = (_padded(table, row + shift)[2:] for shift in (-1, 0, 1))
    for title, axis, unit in zip(*rows, strict=False):
        if "euler" in title.lower():
            raise RecordingError(f"{title!r} has Euler angles; export helical ones, or quaternions")
        if axis.upper().startswith("T") and unit not in named.METRES:
            raise RecordingError("the row under `Frame` must give each column's unit")
        body = re.sub(r"^Global Angle( \(.*?\))? ", "", title) or body
        axis = re.sub("^r", "rv" if is_helical else "r", axis.lower())
        header.append(f"{body} {axis} [{unit}]" if axis else "")
    return header


def _vicon_stamps(table: Table) -> Ints:
    rates = [cells[0] for cells in table.above if _RATE.fullmatch(cells[0])]
    if not rates:
        raise RecordingError("the frame rate is missing from its second line")
    frames = table.numbers([0], times=True)[:, 0]
    return to_stamps((frames - 1) / float(rates[-1].replace(",", ".")))


def _motive_header(table: Table) -> list[str]:
    """Its first row has settings. Then come each column's kind, body, id, part and axis."""
    top, row = _row(table, "Format Version") or 0, _row(table, "Frame") or 0
    settings = dict(zip(table.above[top][::2], table.above[top][1::2], strict=False))
    if (kind := settings.get("Rotation Type", "Quaternion")) != "Quaternion":
        raise RecordingError(f"its Rotation Type is {kind}; export it with Quaternion")
    units = {"Position": settings.get("Length Units", "m"), "Rotation": ""}
    rows = (_padded(table, index)[2:] for index in (top + 1, top + 2, row - 1, row))
    return ["", "t"] + [
        f"{body} {part} {axis} [{units[part]}]" if part in units and "Marker" not in kind else ""
        for kind, body, part, axis in zip(*rows, strict=False)
    ]


def _setting(table: Table, name: str) -> list[str]:
    row = _row(table, name)
    return [] if row is None else list(filter(None, table.above[row][1:]))


def _qualisys_header(table: Table) -> list[str]:
    """The frame and the time may come first, and an empty cell may follow each body."""
    has_time = _row(table, "Frame") is not None or (
        "rot[0]" not in table.head and table.first[0].isdigit()
    )
    header, names = ["", "t"] * has_time, _QUALISYS.split(",")
    gap = [""] * (not any(table.first[len(header) + len(names) :][:1]))
    for body in _setting(table, "BODY_NAMES"):
        header += [name and f"{body} {name}" for name in names] + gap
    return header


def _qualisys_stamps(table: Table) -> Ints:
    rate = "".join(_setting(table, "FREQUENCY")).replace(",", ".")
    if _setting(table, "NO_OF_FRAMES") != [str(len(table))] or not _RATE.fullmatch(rate):
        raise RecordingError(
            f"its {len(table)} rows have no time, and NO_OF_FRAMES and FREQUENCY do not give it; "
            "export it with time data"
        )
    return to_stamps(np.arange(len(table), dtype=np.longdouble) / float(rate))


def _ur_header(table: Table) -> list[str]:
    axes = "x", "y", "z", "rvx", "rvy", "rvz"
    return [_UR.sub(lambda name: f"{name[1]} {axes[int(name[2])]}", cell) for cell in table.header]


def _is_echo(table: Table, *widths: int) -> bool:
    """Seconds and nanoseconds come first, and then the name of a frame."""
    first = table.first
    return (
        _is_bare(table, *widths)
        and all(re.fullmatch(r"\d+([.,]0+)?", cell) for cell in first[:2])
        and not re.match(r"[-+.\d]", first[2])
    )


def _is_bare(table: Table, *widths: int) -> bool:
    return not table.header and table.width in widths


def _in_nanoseconds(table: Table) -> bool:
    return bool(table.numbers([0], times=True)[0, 0] > NANOSECONDS_FROM)


FORMATS = (
    Format(
        "BOP results",
        lambda table: "scene_id" in table.head and "obj_id" in table.head,
        header="",
        refusal=f"BOP results have no stamps; save one object's poses as `{PLAIN}`",
    ),
    Format("Vicon", _is_vicon, _vicon_header, _vicon_stamps),
    Format("Qualisys", lambda t: _setting(t, "BODY_NAMES"), _qualisys_header, _qualisys_stamps),
    Format("Universal Robots", lambda t: any(map(_UR.match, t.header)), _ur_header, body="actual"),
    Format("Motive", lambda table: _row(table, "Format Version") is not None, _motive_header),
    Format("PlotJuggler", lambda table: any(map(_SHARED.search, table.header)), is_shared=True),
    Format("a header row", lambda table: table.header),
    Format("echo of a pose", lambda t: _is_echo(t, 10, 46), "sec nanosec - x y z qx qy qz qw"),
    Format("echo with a child", lambda t: _is_echo(t, 11, 89), "sec nanosec - - x y z qx qy qz qw"),
    Format(
        "KITTI",
        lambda table: _is_bare(table, 12),
        "r11 r12 r13 x r21 r22 r23 y r31 r32 r33 z",
        lambda t: stamps_beside(t.path.with_name("times.txt"), np.arange(len(t)), 10, t.notes),
    ),
    Format("EuRoC", lambda table: _is_bare(table, 17), W_FIRST),
    Format("VINS", lambda table: _is_bare(table, 11) and _in_nanoseconds(table), W_FIRST),
    Format(
        "VINS or ORB-SLAM",
        lambda table: _is_bare(table, 8) and table.separator == "," and _in_nanoseconds(table),
        PLAIN,
        is_assumed=True,
        refusal=f"the quaternion's order is not known; add the header row `{W_FIRST}` if w is "
        f"first, as VINS writes it, or else `{PLAIN}`",
    ),
    Format("TUM", lambda table: _is_bare(table, 8), PLAIN, is_assumed=True),
)
"""The first that matches is taken."""


def format_of(table: Table) -> Format:
    """Return the file's format."""
    for one in FORMATS:
        if one.matches(table):
            return one
    raise RecordingError(
        f"it has {table.width} columns, not TUM's 8, KITTI's 12 or EuRoC's 17; "
        f"add a header row of {table.width} names: `{PLAIN}` where those stand, else `other`"
    )


def to_stamps(seconds: NDArray[np.longdouble]) -> Ints:
    """Return whole nanoseconds."""
    if not (largest := np.abs(seconds).max()) < MAX_STAMP_NS // NS_PER_SECOND:
        raise RecordingError(
            f"{float(largest):g} is not a time in seconds; add a header row that gives the "
            "unit and the order, such as `t[us] x y z qx qy qz qw`"
        )
    return np.asarray(np.rint(seconds * NS_PER_SECOND), np.int64)


def stamps_beside(times: Path, frames: NDArray[Any], rate: int, notes: list[str]) -> Ints:
    """Return the stamps in a file of seconds, or else those of frame numbers at a rate (Hz)."""
    if not times.exists():
        notes.append(f"there is no {times} with a time on each line, so {rate} Hz is assumed")
        return to_stamps(frames.astype(np.longdouble) / rate)
    try:
        seconds = np.array([line.strip() for _, line in read_lines(times, notes)], np.longdouble)
    except ValueError as error:
        raise RecordingError("times.txt must hold one number of seconds on each line") from error
    if len(seconds) != len(frames):
        raise RecordingError(f"it has {len(frames)} poses, but times.txt has {len(seconds)} times")
    return to_stamps(seconds)


def layout(table: Table, form: Format) -> tuple[list[Column], list[named.Body]]:
    """Return the file's columns, and the bodies that they name."""
    if not form.header:
        raise RecordingError(form.refusal)
    header = form.header.split() if isinstance(form.header, str) else form.header(table)
    columns = [named.parse(index, text) for index, text in enumerate(header)]
    if not (bodies := named.bodies_in(columns)):
        raise RecordingError(
            f"its header ({', '.join(filter(None, header[:12]))}) does not name a position and a "
            f"rotation; name the columns as in `{PLAIN}`, in any order, with `rvx rvy rvz` for a "
            f"rotation vector or `{MATRIX}` for a matrix; convert Euler angles first"
        )
    return columns, bodies

"""The layouts in which poses, features and lists of images are saved, read into series."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.limits import LOOP_NS, MAX_FEATURES, MAX_STAMP_NS
from evidential_pose.messages.decoders import split_source
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.text import columns as named
from evidential_pose.recordings.text.columns import PLAIN, Column
from evidential_pose.recordings.text.table import COMMENT, Table, read_lines

NANOSECONDS_FROM = 1e17
"""No clock reaches this in any coarser unit."""
_SHARED = re.compile("^__time|/", re.I)
W_FIRST = "t x y z qw qx qy qz"
MATRIX = "r11 r12 r13 r21 r22 r23 r31 r32 r33"
_IMAGE_LINE = re.compile(
    r'[\s"]*(?P<time>\d+(\.\d+|,\d+(?![\d,]))?(e[-+]?\d+)?)"?[\s,;|]+"?'
    r'(?P<file>(?![\s,]|[\d.]+[,\s])[^";|\t]+\.(png|jpe?g))"?[\s,;]*',
    re.I | re.ASCII,
)
"""A second number before the file is refused: it may be a column, or more of the time."""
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


def read_stamps(table: Table, columns: list[Column]) -> Ints:
    """Return the stamps from a column of times, and perhaps one of nanoseconds."""
    times = table.numbers([column.place for column in columns], times=True)
    return to_stamps(_seconds(times[:, 0], columns[0]) + times[:, 1:].sum(1) / NS_PER_SECOND)


def _seconds(times: NDArray[np.longdouble], column: Column) -> NDArray[np.longdouble]:
    is_fine = not column.unit and times.min() > NANOSECONDS_FROM
    return times / np.longdouble(NS_PER_SECOND if is_fine else named.factor(column, named.SECONDS))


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


def body_titles(table: Table) -> list[str]:
    """Return the bodies among which a user has to choose."""
    form = format_of(table)
    return [] if form.body else list({b.name: b.title for b in layout(table, form)[1]}.values())


def series_of(name: str, stamps_ns: Ints, values: NDArray[Any], kind: str = POSE_STAMPED) -> Series:
    """Give rows arrivals that never fall: each pass of a looping log follows the one before."""
    passes = np.cumsum(np.diff(stamps_ns, prepend=stamps_ns[0]) < -LOOP_NS).clip(max=1000)
    return Series(name, kind, np.maximum.accumulate(stamps_ns + passes * 10**15), stamps_ns, values)


def read_image_list(path: Path, name: str, notes: list[str]) -> Series:
    """Return the files of `t path` lines."""
    rows, time = [], named.parse(0, "t")
    for number, line in read_lines(path, notes):
        if match := _IMAGE_LINE.fullmatch(line):
            rows.append((match["time"].replace(",", "."), match["file"].replace("\\", "/")))
        elif not COMMENT.match(line.lstrip()) and (
            rows or re.search(r"\.(png|jpe?g)\b", line, re.I)
        ):
            raise RecordingError(f"line {number}: expected seconds, then a PNG or JPEG file")
        elif not rows:  # A header row may give the time's unit.
            first = re.split(r"[,;|]|(?<=[\w\])])\s+(?=[^\s\[(])", line)[0]
            time = next(iter(named.time_columns([named.parse(0, first)])), time)
    if not rows:
        raise RecordingError("it has no line of seconds and a PNG or JPEG file")
    times, files = zip(*rows, strict=True)
    stamps = to_stamps(_seconds(np.array(times, np.longdouble), time))
    return series_of(name, stamps, np.array([path.parent / file for file in files]), IMAGE)


def read_features(table: Table, name: str) -> Series:
    """Return every column of numbers but the time's."""
    columns = [named.parse(index, text) for index, text in enumerate(table.header)]
    if not (times := named.time_columns(columns)):
        raise RecordingError("it needs a header row with a column `t`, in seconds")
    columns = [column for column in columns if column not in times]
    if len(columns) > MAX_FEATURES:
        raise RecordingError(f"it has {len(columns)} features; keep at most {MAX_FEATURES}")
    for column in [column for column in columns if table.is_text(column.place)]:
        table.notes.append(f"the column {column.text!r} has no numbers and is left out")
        columns.remove(column)
    stamps, values = read_stamps(table, times), table.numbers([c.place for c in columns])
    series = series_of(name, stamps, values, FLOAT64_ARRAY)
    return replace(series, columns=tuple(column.text for column in columns))


def read_poses(table: Table, name: str) -> Series:
    """Return the (n, 7) poses of the body that `FILE:BODY` names, or of the only one."""
    form, selector = format_of(table), split_source(name)[1]
    columns, bodies = layout(table, form)
    bodies = named.chosen(bodies, selector or form.body * (len(bodies) > 1), table.path.name)
    readings = [(body, _poses(table, body)) for body in bodies]
    if len(readings) > 1:
        readings = [one for one in readings if poses.is_pose(one[1]).mean() > 0.5]
    if len(readings) != 1:
        raise RecordingError(f"x, y and z stand twice in its header; name them as in `{PLAIN}`")
    [(body, values)] = readings
    if form.is_shared:
        own = np.asarray(~np.isnan(values).all(1))
        table, values = table.of_rows(own), values[own]
    times = named.time_columns(columns, body.name)
    if form.stamps and not times:
        stamps = form.stamps(table)
    else:
        stamps = read_stamps(table, times or named.leftover_time(columns, body))
    series = series_of(name, stamps, values)
    return replace(series, is_order_assumed=form.is_assumed, refusal=form.refusal)


def _poses(table: Table, body: named.Body) -> Floats:
    values = table.numbers([column.place for column in (*body.position, *body.rotation)])
    values[:, :3] *= [named.factor(column, named.METRES) for column in body.position]
    if len(body.rotation) == 4:
        return values
    if len(body.rotation) == 9:
        return matrix_poses(values[:, :3], values[:, 3:].reshape(-1, 3, 3))
    values[:, 3:] *= [named.factor(column, named.RADIANS) for column in body.rotation]
    return poses.moved(poses.IDENTITY, values)


def matrix_poses(positions: Floats, matrices: Floats) -> Floats:
    """Return (n, 7) poses. One whose 3x3 matrix is no rotation becomes zeros."""
    rotations = np.nan_to_num(matrices).clip(-2, 2)
    sound = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max((1, 2)) < 0.01
    sound &= np.linalg.det(rotations) > 0
    if rotations.any() and not sound.any():
        raise RecordingError("no matrix in it is a rotation; if it has none, add a header row")
    values = np.zeros((len(matrices), 7))
    values[sound] = poses.from_matrices(positions[sound], rotations[sound])
    return values

"""The layouts in which poses are saved, and how each becomes stamps and poses."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.limits import MAX_STAMP_NS
from evidential_pose.recordings.text import columns as named
from evidential_pose.recordings.text.columns import PLAIN, Column
from evidential_pose.recordings.text.table import Table, read_lines

NANOSECONDS_FROM = 1e17
"""No clock reaches this in any coarser unit."""
_SHARED = re.compile("^__time|/", re.I)
W_FIRST = "t x y z qw qx qy qz"


class Track(NamedTuple):
    """What a file holds of one body."""

    stamps_ns: Ints
    poses: Floats


class Format(NamedTuple):
    """One row of `FORMATS`."""

    name: str
    matches: Callable[[Table], object]
    header: Callable[[Table], list[str]] | str = ""
    """Names for its columns, as a header row would give them."""
    rotation_axes: str = "xyzw"
    """Three make a rotation vector."""
    rate: Callable[[Table], float] | None = None
    """Where the time is a count of frames, from 1."""
    is_assumed: bool = False
    """Nothing in the file says where the quaternion's w is."""
    is_shared: bool = False
    """A row that has none of a body's cells belongs to another."""
    refusal: str = ""


def _row(table: Table, first: str) -> int | None:
    starts = (cells[0] if cells else "" for cells in table.above)
    return next((index for index, cell in enumerate(starts) if cell.lower() == first.lower()), None)


def _padded(table: Table, row: int) -> list[str]:
    return (
        [*table.above[row], *[""] * table.widest]
        if 0 <= row < len(table.above)
        else [""] * table.widest
    )


def _is_vicon(table: Table) -> bool:
    return (row := _row(table, "Frame")) is not None and _padded(table, row)[
        1
    ].lower() == "sub frame"


def _vicon_header(table: Table) -> list[str]:
    """Each body's name stands over the first of its columns, and the units under them."""
    row, header, body = _row(table, "Frame") or 0, ["t", ""], ""
    rows = (_padded(table, row + shift)[2:] for shift in (-1, 0, 1))
    for title, axis, unit in zip(*rows, strict=False):
        if "euler" in title.lower():
            raise RecordingError(f"{title!r} has Euler angles; export helical ones, or quaternions")
        if axis.upper().startswith("T") and unit not in named.METRES:
            raise RecordingError("the row under `Frame` must give each column's unit")
        body = re.sub(r"^Global Angle( \(.*?\))? ", "", title) or body
        header.append(f"{body} {axis} [{unit}]" if axis else "")
    return header


def _vicon_rate(table: Table) -> float:
    rates = [cells[0] for cells in table.above if re.fullmatch(r"[1-9]\d*([.,]\d+)?", cells[0])]
    if not rates:
        raise RecordingError("the frame rate is missing from its second line")
    return float(rates[-1].replace(",", "."))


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


def _is_bare(table: Table, *widths: int) -> bool:
    return not table.header and table.width in widths


def _in_nanoseconds(table: Table) -> bool:
    return bool(table.first_number > NANOSECONDS_FROM)


BOP = Format(
    "BOP results",
    lambda table: "scene_id" in table.head and "obj_id" in table.head,
    refusal=f"these are BOP results, which have no stamps; save one object's poses as `{PLAIN}`",
)
KITTI = Format("KITTI", lambda table: _is_bare(table, 12))
FORMATS = (
    BOP,
    Format(
        "Vicon",
        lambda t: _is_vicon(t) and re.search(r"\brw\b", t.head),
        _vicon_header,
        rate=_vicon_rate,
    ),
    Format("Vicon, helical", _is_vicon, _vicon_header, "xyz", _vicon_rate),
    Format("Motive", lambda table: _row(table, "Format Version") is not None, _motive_header),
    Format(
        "PlotJuggler",
        lambda t: any(map(_SHARED.search, t.header)),
        lambda t: t.header,
        is_shared=True,
    ),
    Format("a header row", lambda table: table.header, lambda table: table.header),
    KITTI,
    Format("EuRoC", lambda table: _is_bare(table, 17), W_FIRST),
    Format("VINS", lambda table: _is_bare(table, 11) and _in_nanoseconds(table), W_FIRST),
    Format(
        "VINS or ORB-SLAM",
        lambda table: _is_bare(table, 8) and _in_nanoseconds(table) and table.separator == ",",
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
        f"name them in a header row: {PLAIN}"
    )


def to_stamps(seconds: NDArray[np.longdouble]) -> Ints:
    """Return whole nanoseconds."""
    if not (largest := np.abs(seconds).max()) < MAX_STAMP_NS // NS_PER_SECOND:
        raise RecordingError(
            f"{float(largest):g} is not a time in seconds; add a header row that gives the "
            "unit and the order, such as `t[us] x y z qx qy qz qw`"
        )
    return np.asarray(np.rint(seconds * NS_PER_SECOND), np.int64)


def read_stamps(table: Table, columns: list[Column], rate: float | None = None) -> Ints:
    """Return the stamps from a column of times, and perhaps one of nanoseconds."""
    times = table.numbers([column.place for column in columns], times=True)
    if rate:
        return to_stamps((times[:, 0] - 1) / rate)
    is_fine = not columns[0].unit and times[:, 0].min() > NANOSECONDS_FROM
    per_second = NS_PER_SECOND if is_fine else named.factor(columns[0], named.SECONDS)
    return to_stamps(times[:, 0] / per_second + times[:, 1:].sum(1) / NS_PER_SECOND)


def read_track(table: Table, form: Format, selector: str) -> Track:
    """Return the poses of the body that the selector names, or of the only one."""
    if form is KITTI:
        return _kitti(table)
    header = form.header.split() if isinstance(form.header, str) else form.header(table)
    columns = [named.parse(index, text) for index, text in enumerate(header)]
    if not (bodies := named.bodies_in(columns, form.rotation_axes)):
        raise RecordingError(
            f"its header ({', '.join(filter(None, header[:12]))}) does not name a position and a "
            f"quaternion; name the columns as in `{PLAIN}`, in any order"
        )
    readings = {k: (b, _poses(table, b)) for k, b in enumerate(named.chosen(bodies, selector))}
    if len(readings) > 1:
        readings = {k: one for k, one in readings.items() if poses.is_pose(one[1]).mean() > 0.5}
    if len(readings) != 1:
        raise RecordingError(f"x, y and z stand twice in its header; name them as in `{PLAIN}`")
    [(body, values)] = readings.values()
    if form.is_shared:
        own = np.asarray(~np.isnan(values).all(1))
        table, values = table.of_rows(own), values[own]
    times = named.time_columns(columns, body.name) or named.leftover_time(columns, body)
    return Track(read_stamps(table, times, form.rate(table) if form.rate else None), values)


def _poses(table: Table, body: named.Body) -> Floats:
    values = table.numbers([column.place for column in (*body.position, *body.rotation)])
    values[:, :3] *= [named.factor(column, named.METRES) for column in body.position]
    if len(body.rotation) == 4:
        return values
    values[:, 3:] *= [named.factor(column, named.RADIANS) for column in body.rotation]
    return poses.moved(poses.IDENTITY, values)


def _kitti(table: Table) -> Track:
    """Rows of a 3x4 matrix. One that is no rotation becomes zeros."""
    matrices = table.numbers(range(12)).reshape(-1, 3, 4)
    rotations = np.nan_to_num(matrices[..., :3]).clip(-2, 2)
    sound = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max((1, 2)) < 0.01
    sound &= np.linalg.det(rotations) > 0
    if not sound.any():
        raise RecordingError("it has KITTI's 12 columns but no rotation; add a header row")
    values = np.zeros((len(matrices), 7))
    values[sound] = poses.from_matrices(matrices[sound, :, 3], rotations[sound])
    return Track(_kitti_stamps(table.path.with_name("times.txt"), len(values), table.notes), values)


def _kitti_stamps(times: Path, count: int, notes: list[str]) -> Ints:
    if not times.exists():
        notes.append("it has no times.txt beside it, so 10 Hz is assumed")
        return np.arange(count) * (NS_PER_SECOND // 10)
    try:
        seconds = np.array([line.strip() for _, line in read_lines(times, notes)], np.longdouble)
    except ValueError as error:
        raise RecordingError("times.txt must hold one number of seconds on each line") from error
    if len(seconds) != count:
        raise RecordingError(f"it has {count} poses, but times.txt has {len(seconds)} times")
    return to_stamps(seconds)

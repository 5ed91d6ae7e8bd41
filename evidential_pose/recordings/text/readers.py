"""Read poses, features and lists of images from text files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.limits import LOOP_NS, MAX_FEATURES
from evidential_pose.messages.decoders import split_source
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.text import columns as named
from evidential_pose.recordings.text.columns import PLAIN, Column
from evidential_pose.recordings.text.formats import NANOSECONDS_FROM, format_of, layout, to_stamps
from evidential_pose.recordings.text.table import COMMENT, Table, read_lines

_IMAGE_LINE = re.compile(
    r'[\s"]*(?P<time>\d+(\.\d+|,\d+(?![\d,]))?(e[-+]?\d+)?)"?[\s,;|]+"?'
    r'(?P<file>(?![\s,]|[\d.]+[,\s])[^";|\t]+\.(png|jpe?g))"?[\s,;]*',
    re.I | re.ASCII,
)
"""A second number before the file is refused: it may be a column, or more of the time."""


def _stamps(table: Table, columns: list[Column]) -> Ints:
    """Return the stamps from a column of times, and perhaps one of nanoseconds."""
    times = table.numbers([column.place for column in columns], times=True)
    return to_stamps(_seconds(times[:, 0], columns[0]) + times[:, 1:].sum(1) / NS_PER_SECOND)


def _seconds(times: NDArray[np.longdouble], column: Column) -> NDArray[np.longdouble]:
    is_fine = not column.unit and times.min() > NANOSECONDS_FROM
    return times / np.longdouble(NS_PER_SECOND if is_fine else named.factor(column, named.SECONDS))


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
    stamps, values = _stamps(table, times), table.numbers([c.place for c in columns])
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
        stamps = _stamps(table, times or named.leftover_time(columns, body))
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

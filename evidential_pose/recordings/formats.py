"""Which columns of a table hold the time and the pose: TUM, EuRoC, KITTI, or as a header says."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.geometry import poses
from evidential_pose.recordings.table import Table, plain_name

KITTI_COLUMNS, EUROC_COLUMNS = 12, 17
LATEST_SECOND = 2**31
"""A ROS stamp holds no more."""
_TIME = re.compile(r"(t|time|stamp|timestamp|fieldheaderstamp)(s|sec|ms|us|ns)?")
_UNIT = re.compile(r"(?<![a-z])(ms|us|ns)(?![a-z])")
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": NS_PER_SECOND}
_POSITION = "(|t|p|prsr|pos|.*position|.*translation)"
_QUATERNION = "(q|qrs|quat|.*orientation|.*rotation)"
_POSE = [_POSITION + axis for axis in "xyz"] + [_QUATERNION + axis for axis in "xyzw"]


def _find(header: list[str], pattern: str | re.Pattern[str]) -> int | None:
    names = map(plain_name, header)
    return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def time_column(header: list[str]) -> int | None:
    """Return the column that holds the time. A header stamp goes before a log time."""
    return _find(header, "fieldheaderstamp") or _find(header, _TIME)


def to_stamps(path: Path, seconds: NDArray[np.longdouble]) -> Ints:
    """Return whole nanoseconds."""
    if not (largest := np.abs(seconds).max()) < LATEST_SECOND:
        raise RecordingError(
            f"{path}: {float(largest):g} is not a time in seconds; add a header row that gives the "
            "unit and the order, such as `t[ns] x y z qx qy qz qw`"
        )
    return np.asarray(np.rint(seconds * NS_PER_SECOND), np.int64)


def read_stamps(table: Table, header: list[str]) -> Ints:
    """Return the stamps. The unit is seconds, unless the header or EuRoC's layout says so."""
    column = time_column(header) or 0
    times = table.numbers([column], times=True)[:, 0]
    unit = _UNIT.search(header[column].lower()) if header else None
    per_second = _PER_SECOND[unit[1]] if unit else 1
    if not unit and times.min() > 1e17 and (header or table.width == EUROC_COLUMNS):
        per_second = NS_PER_SECOND
    return to_stamps(table.path, times / per_second)


def read_poses(table: Table, header: list[str]) -> Floats:
    """Return (n, 7) poses."""
    named = [index for pattern in _POSE if (index := _find(header, pattern)) is not None]
    if len(named) == 7:
        return table.numbers(named)
    if table.width == EUROC_COLUMNS and not header:
        return table.numbers([1, 2, 3, 5, 6, 7, 4])
    if table.width != 8 or time_column(header) or named not in ([], [1, 2, 3]):
        raise RecordingError(
            f"{table.path} has {table.width} columns, not TUM's 8, KITTI's 12 or EuRoC's 17 in "
            "their order; name them in a header row: t x y z qx qy qz qw"
        )
    return table.numbers(range(1, 8))


def kitti_poses(table: Table) -> Floats:
    """Return (n, 7) poses from rows of a 3x4 matrix. A row that is no rotation becomes zeros."""
    matrices = table.numbers(range(KITTI_COLUMNS)).reshape(-1, 3, 4)
    turns = np.nan_to_num(matrices[..., :3]).clip(-2, 2)
    sound = np.abs(turns @ turns.swapaxes(1, 2) - np.eye(3)).max((1, 2)) < 0.01
    sound &= np.linalg.det(turns) > 0
    if not sound.any():
        raise RecordingError(
            f"{table.path} has KITTI's 12 columns but no rotation; add a header row"
        )
    result = np.zeros((len(matrices), 7))
    result[sound] = poses.from_matrices(matrices[sound, :, 3], turns[sound])
    return result

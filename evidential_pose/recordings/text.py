"""A recording as a folder of text files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.inputs.description import FLOAT64_ARRAY, POSE_STAMPED
from evidential_pose.inputs.stream import LOOP_NS
from evidential_pose.recordings.table import Table, read_table
from evidential_pose.recordings.track import Track

DEFAULT_FILES = {"pose": "estimate.tum", "features": "features.csv", "reference": "reference.tum"}
TIME_NAMES = ("t", "time", "stamp", "timestamp")
POSE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw")
LATEST_SECOND = 2**31
"""A ROS stamp holds no more."""


class TextFolder:
    """Offers the files of a folder as tracks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self._files = {file.name.lower(): file for file in path.iterdir() if file.is_file()}

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the file that serves a role unless another is named."""
        return DEFAULT_FILES[role] if self.has(DEFAULT_FILES[role]) else None

    def has(self, name: str) -> bool:
        """Say whether there is such a file."""
        return name.lower() in self._files or (self.path / name).is_file()

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        return f"its files are {', '.join(sorted(self._files)[:12]) or 'none'}"

    def read(self, names: Mapping[str, str]) -> dict[str, Track]:
        """Read a track for each role."""
        return {role: self._track(role, name) for role, name in names.items()}

    def _track(self, role: str, name: str) -> Track:
        path = self.path / name if (self.path / name).is_file() else self._files[name.lower()]
        table = read_table(path)
        stamps = _stamps(path, table.first)
        # Each pass of a looping log arrives after the one before it.
        drops = np.diff(stamps, prepend=stamps[0]) < -LOOP_NS
        passes = np.cumsum(drops) if drops.sum() < 1000 else 0
        arrivals = np.maximum.accumulate(stamps + passes * 10**15)
        if role != "features":
            return Track(name, POSE_STAMPED, arrivals, stamps, _poses(path, table))
        if not table.header or _bare(table.header[0]) not in TIME_NAMES:
            raise RecordingError(f"{path} needs a header row whose first column is `t`, in seconds")
        return Track(name, FLOAT64_ARRAY, arrivals, stamps, table.rest, tuple(table.header[1:]))


def _bare(name: str) -> str:
    """Return a column's name without case or unit."""
    return name.lower().replace("(", " ").replace("[", " ").strip().partition(" ")[0]


def _stamps(path: Path, seconds: NDArray[np.longdouble]) -> Ints:
    if (largest := np.abs(seconds).max()) >= LATEST_SECOND:
        raise RecordingError(
            f"{path}: {float(largest):g} is not a time in seconds; convert the times"
        )
    return np.asarray(np.rint(seconds * NS_PER_SECOND), np.int64)


def _poses(path: Path, table: Table) -> Floats:
    names = [_bare(name).replace("_", "") for name in table.header[1:]]
    names = [name[1] if name in ("tx", "ty", "tz", "px", "py", "pz") else name for name in names]
    if set(POSE_NAMES) <= set(names):
        return table.rest[:, [names.index(name) for name in POSE_NAMES]]
    if table.rest.shape[1] != 7:
        raise RecordingError(
            f"{path} has {table.rest.shape[1] + 1} columns; a TUM file has 8: t x y z qx qy qz qw"
        )
    return table.rest

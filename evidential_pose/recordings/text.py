"""A recording as a folder of text files."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import LOOP_NS, MAX_FEATURES
from evidential_pose.messages.parts import Part
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.recordings.formats import (
    KITTI_COLUMNS,
    kitti_poses,
    read_poses,
    read_stamps,
    time_column,
    to_stamps,
)
from evidential_pose.recordings.intrinsics import FILE, read_intrinsics
from evidential_pose.recordings.series import ImageSeriesBuilder, Series
from evidential_pose.recordings.table import Table, read_lines
from evidential_pose.runtime.images import ImageFormat, Intrinsics, decode
from evidential_pose.runtime.reasons import Kind, Reason

DEFAULT_FILES = {
    "pose": "estimate.tum",
    "features": "features.csv",
    "image": "images.txt",
    "reference": "reference.tum",
    "camera": "camera.tum",
}
_IMAGE_NAME = re.compile(r"\.(png|jpe?g)\b", re.I)
_IMAGE_LINE = re.compile(
    r'"?(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"?[\s,;]+"?(.+\.(?:png|jpe?g))"?[\s,;]*', re.I
)


class TextFolder:
    """Offers the files of a folder as streams."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self._files = {file.name.lower(): file for file in path.iterdir() if file.is_file()}

    def close(self) -> None:
        """Nothing stays open."""

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the file that serves a role unless another is named."""
        return DEFAULT_FILES[role] if self.has(DEFAULT_FILES[role]) else None

    def has(self, name: str) -> bool:
        """Say whether there is such a file."""
        return name.lower() in self._files or (self.path / name).is_file()

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        return f"its files are {', '.join(sorted(self._files)[:12]) or 'none'}"

    def read(self, names: Mapping[str, str], image_size: ImageFormat | int) -> dict[str, Series]:
        """Read a series for each role."""
        return {
            role: self._images(name, image_size) if role == "image" else self._series(role, name)
            for role, name in names.items()
        }

    def intrinsics(self, images: str) -> Intrinsics | None:
        """Return those of the camera, if the folder has them."""
        return read_intrinsics(self._file(FILE)) if self.has(FILE) else None

    def _file(self, name: str) -> Path:
        return self.path / name if (self.path / name).is_file() else self._files[name.lower()]

    def image_files(self, name: str) -> tuple[Ints, list[Path]]:
        """Return the stamps and the files of a list of `t path` lines."""
        path, rows = self._file(name), []
        for number, line in read_lines(path):
            if match := _IMAGE_LINE.fullmatch(line.strip()):
                rows.append((match[1].replace(",", "."), match[2].replace("\\", "/")))
            elif not line.lstrip().startswith("#") and (rows or _IMAGE_NAME.search(line)):
                raise RecordingError(
                    f"{path}, line {number}: expected seconds, then a PNG or JPEG file"
                )
        if not rows:
            raise RecordingError(f"{path} has no line of seconds and a PNG or JPEG file")
        seconds, files = zip(*rows, strict=True)
        return to_stamps(path, np.array(seconds, np.longdouble)), [path.parent / f for f in files]

    def _images(self, name: str, size: ImageFormat | int) -> Series:
        stamps, files = self.image_files(name)
        builder = ImageSeriesBuilder(name, IMAGE, size, lambda row: decode(files[row].read_bytes()))
        for arrival, stamp, file in zip(
            _arrivals(stamps).tolist(), stamps.tolist(), files, strict=True
        ):
            try:
                part = Part(stamp, decode(file.read_bytes()))
            except OSError:
                part = Part(
                    stamp, None, fault=Reason(Kind.INVALID, f"cannot read the image {file}")
                )
            builder.add(arrival, part)
        return builder.build()

    def _kitti_stamps(self, path: Path, count: int) -> Ints:
        times = path.with_name("times.txt")
        if not times.exists():
            self.notes.append(f"{path.name} has no times.txt beside it, so 10 Hz is assumed")
            return np.arange(count) * (NS_PER_SECOND // 10)
        lines = read_lines(times)
        try:
            seconds = np.array([line.strip() for _, line in lines], np.longdouble)
        except ValueError as error:
            raise RecordingError(f"{times} must hold one number of seconds on each line") from error
        if len(seconds) != count:
            raise RecordingError(
                f"{times} has {len(seconds)} times, but {path.name} has {count} poses"
            )
        return to_stamps(times, seconds)

    def _series(self, role: str, name: str) -> Series:
        path = self._file(name)
        table = Table(path)
        header = next((h for h in table.headers if time_column(h) is not None), [])
        if role != "features" and not header and table.width == KITTI_COLUMNS:
            values = kitti_poses(table)
            stamps = self._kitti_stamps(path, len(values))
            return Series(name, POSE_STAMPED, stamps, stamps, values)
        stamps = read_stamps(table, header)
        arrivals = _arrivals(stamps)
        if role != "features":
            return Series(name, POSE_STAMPED, arrivals, stamps, read_poses(table, header))
        if not header:
            raise RecordingError(f"{path} needs a header row with a column `t`, in seconds")
        columns = sorted(set(range(len(header))) - {time_column(header)})
        if len(columns) > MAX_FEATURES:
            raise RecordingError(f"{path} has {len(columns)} features; keep at most {MAX_FEATURES}")
        for index in list(filter(table.is_text, columns)):
            self.notes.append(
                f"the column {header[index]!r} of {name} has no numbers and is left out"
            )
            columns.remove(index)
        names = tuple(header[index] for index in columns)
        return Series(name, FLOAT64_ARRAY, arrivals, stamps, table.numbers(columns), names)


def _arrivals(stamps: Ints) -> Ints:
    """Return times that never fall: each pass of a looping log follows the one before."""
    passes = np.cumsum(np.diff(stamps, prepend=stamps[0]) < -LOOP_NS).clip(max=1000)
    return np.maximum.accumulate(stamps + passes * 10**15)

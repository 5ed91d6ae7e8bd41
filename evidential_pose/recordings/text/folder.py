"""A recording as a folder of text files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidential_pose.arrays import Ints
from evidential_pose.errors import RecordingError
from evidential_pose.limits import LOOP_NS, MAX_FEATURES
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.parts import Part
from evidential_pose.model.images import ImageFormat, Lens, decode
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.reasons import Kind, Reason
from evidential_pose.recordings.series import ImageSeriesBuilder, Series
from evidential_pose.recordings.text.columns import parse, time_columns
from evidential_pose.recordings.text.formats import (
    format_of,
    layout,
    read_stamps,
    read_track,
    to_stamps,
)
from evidential_pose.recordings.text.intrinsics import FILE, read_lens
from evidential_pose.recordings.text.matrices import matrix_files, read_matrices
from evidential_pose.recordings.text.table import Table, read_lines

DEFAULT_FILES = {
    "pose": "estimate.tum",
    "features": "features.csv",
    "image": "images.txt",
    "reference": "reference.tum",
    "camera": "camera.tum",
    "depth": "depth.txt",
}
_IMAGE_NAME = re.compile(r"\.(png|jpe?g)\b", re.I)
_IMAGE_LINE = re.compile(
    r'"?(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"?[\s,;]+"?(.+\.(?:png|jpe?g))"?[\s,;]*', re.I
)


def is_source(path: Path) -> bool:
    """Say whether a path is a file, or a folder of matrices."""
    return path.is_file() or bool(matrix_files(path))


class TextFolder:
    """Offers the files of a folder as streams."""

    def __init__(self, path: Path) -> None:
        """A path that is one file offers that as the poses."""
        self.path, self.folder = path, path if path.is_dir() else path.parent
        self.notes: list[str] = []
        self._defaults = DEFAULT_FILES if path.is_dir() else {"pose": path.name}
        self._files = {file.name.lower(): file for file in self.folder.iterdir() if file.is_file()}
        if path.is_dir() and not self.has(DEFAULT_FILES["pose"]):
            self._defaults = DEFAULT_FILES | {"pose": "ob_in_cam" if self.has("ob_in_cam") else "."}

    def close(self) -> None:
        """Nothing stays open."""

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the file that serves a role unless another is named."""
        name = self._defaults.get(role)
        return name if name and self.has(name) else None

    def has(self, name: str) -> bool:
        """Say whether there is such a file."""
        name = split_source(name)[0]
        return name.lower() in self._files or is_source(self.folder / name)

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        return f"its files are {', '.join(sorted(self._files)[:12]) or 'none'}"

    def read(self, names: Mapping[str, str], image_size: ImageFormat | int) -> dict[str, Series]:
        """Read a series for each role."""
        return {
            role: self._images(name, image_size) if role == "image" else self._series(role, name)
            for role, name in names.items()
        }

    def bodies(self, name: str) -> list[str]:
        """Return a source for each body of a file of poses, unless none has to be named."""
        with self._reading(name) as path:
            if path.is_dir() or (form := format_of(table := Table(path))).body:
                return [name]
            titles = {body.name: body.title for body in layout(table, form)[1]}
        return [f"{name}:{title}" for title in titles.values()] if len(titles) > 1 else [name]

    def lens(self, images: str) -> Lens | None:
        """Return the camera's intrinsics, if the folder has them."""
        return read_lens(self._file(FILE)) if self.has(FILE) else None

    def _file(self, name: str) -> Path:
        name = split_source(name)[0]
        return self.folder / name if (self.folder / name).exists() else self._files[name.lower()]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Name the file in any failure."""
        try:
            yield self._file(name)
        except RecordingError as error:
            raise RecordingError(f"{self._file(name)}: {error}") from error
        except MemoryError:
            raise RecordingError(f"{self._file(name)} does not fit in memory; split it") from None

    def image_files(self, name: str) -> tuple[Ints, list[Path]]:
        """Return the stamps and the files of a list of `t path` lines."""
        with self._reading(name) as path:
            rows = []
            for number, line in read_lines(path, self.notes):
                if match := _IMAGE_LINE.fullmatch(line.strip()):
                    rows.append((match[1].replace(",", "."), match[2].replace("\\", "/")))
                elif not line.lstrip().startswith("#") and (rows or _IMAGE_NAME.search(line)):
                    raise RecordingError(
                        f"line {number}: expected seconds, then a PNG or JPEG file"
                    )
            if not rows:
                raise RecordingError("it has no line of seconds and a PNG or JPEG file")
            seconds, files = zip(*rows, strict=True)
            return to_stamps(np.array(seconds, np.longdouble)), [path.parent / f for f in files]

    def _images(self, name: str, size: ImageFormat | int) -> Series:
        stamps, files = self.image_files(name)
        builder = ImageSeriesBuilder(name, IMAGE, size, lambda row: decode(files[row].read_bytes()))
        for arrival, stamp, file in zip(
            arrival_times(stamps).tolist(), stamps.tolist(), files, strict=True
        ):
            builder.add(arrival, read_image(stamp, file))
        return builder.build()

    def _series(self, role: str, name: str) -> Series:
        with self._reading(name) as path:
            if path.is_dir():
                stamps, values = read_matrices(path, self.notes)
                return Series(name, POSE_STAMPED, arrival_times(stamps), stamps, values)
            table = Table(path)
            series = _features(table, name) if role == "features" else _poses(table, name)
        self.notes += [f"{path.name}: {note}" for note in table.notes]
        return series


def read_image(stamp_ns: int, file: Path) -> Part:
    """Return the pixels of a PNG or JPEG file, or else the fault."""
    try:
        return Part(stamp_ns, decode(file.read_bytes()))
    except OSError:
        return Part(stamp_ns, None, fault=Reason(Kind.INVALID, f"cannot read the image {file}"))


def _poses(table: Table, name: str) -> Series:
    form = format_of(table)
    stamps, values = read_track(table, form, split_source(name)[1])
    series = Series(name, POSE_STAMPED, arrival_times(stamps), stamps, values)
    return replace(series, is_order_assumed=form.is_assumed, refusal=form.refusal)


def _features(table: Table, name: str) -> Series:
    columns = [parse(index, text) for index, text in enumerate(table.header)]
    if not (times := time_columns(columns)):
        raise RecordingError("it needs a header row with a column `t`, in seconds")
    columns = [column for column in columns if column not in times]
    if len(columns) > MAX_FEATURES:
        raise RecordingError(f"it has {len(columns)} features; keep at most {MAX_FEATURES}")
    for column in [column for column in columns if table.is_text(column.place)]:
        table.notes.append(f"the column {column.text!r} has no numbers and is left out")
        columns.remove(column)
    stamps, values = read_stamps(table, times), table.numbers([c.place for c in columns])
    names = tuple(column.text for column in columns)
    return Series(name, FLOAT64_ARRAY, arrival_times(stamps), stamps, values, names)


def arrival_times(stamps: Ints) -> Ints:
    """Return times that never fall: each pass of a looping log follows the one before."""
    passes = np.cumsum(np.diff(stamps, prepend=stamps[0]) < -LOOP_NS).clip(max=1000)
    return np.maximum.accumulate(stamps + passes * 10**15)

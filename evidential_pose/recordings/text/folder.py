"""A recording as a folder of text files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path

from evidential_pose.errors import RecordingError
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.depth import Shot
from evidential_pose.messages.parts import Part
from evidential_pose.model.images import Lens, decode
from evidential_pose.reasons import Kind, Reason
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.text import readers
from evidential_pose.recordings.text.intrinsics import FILE, read_lens
from evidential_pose.recordings.text.matrices import matrix_files, read_matrices
from evidential_pose.recordings.text.table import Table

DEFAULT_FILES = {
    "pose": "estimate.tum",
    "features": "features.csv",
    "image": "images.txt",
    "reference": "reference.tum",
    "camera": "camera.tum",
    "depth": "depth.txt",
}


class TextFolder:
    """Offers the files of a folder as streams. A path that is one file offers that as the poses."""

    def __init__(self, path: Path, notes: list[str] | None = None) -> None:
        self.path, self.folder, self.files = path, path if path.is_dir() else path.parent, self
        self.notes = [] if notes is None else notes

    def close(self) -> None:
        """Nothing stays open."""

    @cached_property
    def _listed(self) -> dict[str, Path]:
        return {file.name.lower(): file for file in self.folder.glob("*") if file.is_file()}

    def candidates(self, role: str) -> list[str]:
        """Return the files that serve a role unless another is named."""
        if not self.path.is_dir():
            return [self.path.name] * (role == "pose")
        return list(filter(self.has, [DEFAULT_FILES[role], *["ob_in_cam", "."] * (role == "pose")]))

    def default(self, role: str, taken: Mapping[str, str]) -> str | None:
        """Return the first of them."""
        return next(iter(self.candidates(role)), None)

    def find(self, name: str, *, is_own: bool = False) -> Path | None:
        """Return a source's file or folder of matrices: here, or from the working directory."""
        name = split_source(name)[0]
        places = [self.folder / name, self._listed.get(name.lower())]
        places += [] if is_own else [Path(name).expanduser() if name[:2] == "~/" else Path(name)]
        return next((p for p in places if p and (p.is_file() or matrix_files(p))), None)

    def has(self, name: str) -> bool:
        """Say whether the folder has such a source."""
        return bool(self.find(name, is_own=True))

    def choices(self, role: str) -> str:
        """Describe what could serve a role."""
        return f"its files are {', '.join(sorted(self._listed)[:12]) or 'none'}"

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Name the file in any failure."""
        path = self.find(name) or self.folder / name
        try:
            yield path
        except RecordingError as error:
            raise RecordingError(f"{path}: {error}") from error
        except MemoryError:
            raise RecordingError(f"{path} does not fit in memory; split it") from None

    def read(self, names: Mapping[str, str]) -> dict[str, Series]:
        """Read a series of numbers for each role."""
        return {role: self.series(role, name) for role, name in names.items()}

    def series(self, role: str, name: str) -> Series:
        """Read features, or else poses."""
        with self._reading(name) as path:
            if path.is_dir():
                return read_matrices(path, name, self.notes)
            read = readers.read_features if role == "features" else readers.read_poses
            series = read(table := Table(path), name)
        self.notes += [f"{path.name}: {note}" for note in table.notes]
        return series

    def bodies(self, name: str) -> list[str]:
        """Return a source for each body of a file of poses, unless none has to be named."""
        with self._reading(name) as path:
            titles = [] if path.is_dir() else readers.body_titles(Table(path))
        return [f"{name}:{title}" for title in titles] if len(titles) > 1 else [name]

    def lens(self, images: str) -> Lens | None:
        """Return the camera's intrinsics, if the folder has them."""
        return read_lens(path) if (path := self.find(FILE, is_own=True)) else None

    def image_files(self, name: str) -> Series:
        """Return a list of `t path` lines, with the files as its values."""
        with self._reading(name) as path:
            return readers.read_image_list(path, name, self.notes)

    def shots(self, name: str) -> Iterator[tuple[int, Shot]]:
        """Yield such a list's images with their times of arrival."""
        files, read = self.image_files(name), lru_cache(1)(_read_image)
        rows = zip(files.arrivals_ns.tolist(), files.times_ns.tolist(), files.values, strict=True)
        return ((at, Shot(stamp, "", partial(read, stamp, file))) for at, stamp, file in rows)


def _read_image(stamp_ns: int, file: Path) -> Part:
    try:
        return Part(stamp_ns, decode(file.read_bytes()))
    except OSError:
        return Part(stamp_ns, None, fault=Reason(Kind.INVALID, f"cannot read the image {file}"))

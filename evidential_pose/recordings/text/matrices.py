"""A folder with a 4x4 matrix in each file, as FoundationPose writes."""

import re
from pathlib import Path

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import RecordingError
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.text.formats import stamps_beside, to_stamps
from evidential_pose.recordings.text.readers import matrix_poses, series_of
from evidential_pose.recordings.text.table import Table

RATE = 30
LARGEST = 2000
"""Bytes. A file with more holds no single matrix."""
LONG_STEP = 2e6
"""Names that lie further apart are nanoseconds, on any clock."""
_NUMBERED = re.compile(r"(?!\.).*?(\d+(\.\d+)?)\D*\.txt", re.I)


def matrix_files(folder: Path) -> list[tuple[np.longdouble, Path]]:
    """Return the files, each after the last number in its name, if it is such a folder."""
    names = ((_NUMBERED.fullmatch(file.name), file) for file in folder.glob("*"))
    files = sorted((np.longdouble(match[1]), file) for match, file in names if match)
    return files if files and files[0][1].stat().st_size < LARGEST else []


def _matrix(file: Path) -> Floats:
    try:
        table = Table(file)
        if table.width != 4 or len(table) not in (3, 4):
            raise RecordingError("it holds no 4x4 matrix; move it out of the folder")
        matrix = table.numbers(range(4))
        if (np.abs(matrix[3:, :3]) > 1e-6).any() and np.isfinite(matrix).all():
            raise RecordingError("its last row is not 0 0 0 1; save the matrix row by row")
    except RecordingError as error:
        raise RecordingError(f"{file.name}: {error}") from error
    return matrix[:3]


def read_matrices(folder: Path, name: str, notes: list[str]) -> Series:
    """Return the (n, 7) poses. A file's name is a time, or else a count of frames."""
    names, files = zip(*matrix_files(folder), strict=True)
    numbers, matrices = np.array(names), np.array(list(map(_matrix, files)))
    values, steps = matrix_poses(matrices[..., 3], matrices[..., :3]), np.diff(numbers)
    if not steps.all():
        twins = " and ".join(file.name for file in files[int(steps.argmin()) :][:2])
        raise RecordingError(f"{twins} have one number; keep each object in a folder of its own")
    if len(steps) and np.median(steps) > LONG_STEP:
        stamps = to_stamps(numbers / NS_PER_SECOND)
    elif numbers[0] > 1e9 or (numbers % 1).any():  # Since 1970, ten digits are the seconds.
        stamps = to_stamps(numbers / 1000 ** max((len(str(int(numbers[0]))) - 10) // 3, 0))
    else:
        stamps = stamps_beside(folder / "times.txt", numbers - numbers[0], RATE, notes)
    return series_of(name, stamps, values)

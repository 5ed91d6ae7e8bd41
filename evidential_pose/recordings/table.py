"""A table of numbers in a text file, as programs, people and spreadsheets save it."""

import csv
import re
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Floats
from evidential_pose.errors import RecordingError

_STARTS_WITH_NUMBER = re.compile(
    r"""["']?[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?["']?\s*($|[,;|\s])"""
)
_EMPTY_CELL = re.compile(r"(?<=,)\s*(?=,|$)")


class Table(NamedTuple):
    """The first column is kept in extended precision: float64 cannot hold epoch nanoseconds."""

    header: list[str]
    first: NDArray[np.longdouble]
    rest: Floats


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the numbered lines that hold anything."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError as error:
        raise RecordingError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from error
    return [
        (number, line.strip()) for number, line in enumerate(lines, 1) if line.strip(' \t,;|\xa0"')
    ]


def read_table(path: Path) -> Table:
    """Read rows of numbers. Titles, comments and blank rows are skipped; an empty cell is NaN."""
    lines = read_lines(path)
    start = next((i for i, (_, line) in enumerate(lines) if _is_row(line)), None)
    if start is None:
        raise RecordingError(f"{path} has no row that starts with a time in seconds")
    rows = [(number, line) for number, line in lines[start:] if not line.startswith("#")]
    separator = _separator(rows[0][1])
    above = [_cells(line.lstrip("#% "), separator) for _, line in lines[:start]]
    texts = [_plain(line, separator) for _, line in rows]
    width = len(texts[0].rstrip(",").split(","))
    header = next((cells for cells in reversed(above) if len(cells) >= width), [])
    width = max(width, len(header)) if texts[0].count(",") + 1 >= len(header) else width
    for (number, line), cells in zip(lines, above, strict=False):
        if not line.startswith("#") and 2 * sum("." in c and _is_number(c) for c in cells) >= width:
            raise RecordingError(f"{path}, line {number}: {cells[0]!r} is not a time in seconds")
    try:
        return _parse(texts, header[:width], width)
    except ValueError:
        pass
    # Empty cells, trailing separators and repeated headers are rare, so they take a second pass.
    kept = [
        i for i, (_, line) in enumerate(rows) if _is_row(line) or _cells(line, separator) != header
    ]
    texts = [_EMPTY_CELL.sub("nan", _trim(texts[i], width)) for i in kept]
    try:
        return _parse(texts, header[:width], width)
    except ValueError:
        _blame(path, [rows[i][0] for i in kept], texts, width)


def _is_row(line: str) -> bool:
    """Tell a row from a title that happens to start with a number."""
    if not _STARTS_WITH_NUMBER.match(line):
        return False
    cells = [cell for cell in _plain(line, _separator(line)).split(",") if cell.strip()]
    return len(cells) > 1 and 2 * sum(map(_is_number, cells)) > len(cells)


def _is_number(text: str) -> bool:
    try:
        np.float64(text.replace("_", "?").encode("ascii"))
    except ValueError:
        return False
    return True


def _separator(line: str) -> str:
    """Return the separator; a space stands for any run of white space."""
    for mark in ";|":
        if mark in line:
            return mark
    if re.search(r"[\w.\"] +[-+\w.\"]", line) and "\t" not in line:
        return " "
    return next((mark for mark in "\t," if mark in line), " ")


def _plain(line: str, separator: str) -> str:
    """Return the row with commas between cells and points in numbers."""
    line = line.partition("#")[0].replace("\u2212", "-")
    if separator == "," and '"' not in line:
        return line
    if separator == " ":
        return ",".join(line.replace('"', "").replace(",", ".").split())
    if separator == ",":  # "1,234" may be a thousand or about one, so it is left to fail.
        return ",".join(cell.replace(",", "\u201a") for cell in next(csv.reader([line])))
    return line.replace('"', "").replace(",", ".").replace(separator, ",")


def _cells(line: str, separator: str) -> list[str]:
    cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator), [])
    cells = [cell.strip().strip('"') for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _trim(text: str, width: int) -> str:
    cells = text.split(",")
    return text if "".join(cells[width:]).strip() else ",".join(cells[:width])


def _parse(texts: list[str], header: list[str], width: int) -> Table:
    layout = np.dtype([("first", np.longdouble), ("rest", np.float64, (width - 1,))])
    rows = np.loadtxt(texts, layout, delimiter=",", ndmin=1)
    if not np.isfinite(rows["first"]).all():
        raise ValueError
    return Table(header, rows["first"], np.ascontiguousarray(rows["rest"]))


def _blame(path: Path, numbers: list[int], texts: list[str], width: int) -> NoReturn:
    for number, text in zip(numbers, texts, strict=True):
        cells = [cell.strip() for cell in text.split(",")]
        wrong = [cell.replace("\u201a", ",") for cell in cells if not _is_number(cell)]
        if wrong or not np.isfinite(float(cells[0])):
            problem = f"{(wrong or cells)[0]!r} is not a plain number such as 1234.5"
        elif len(cells) != width:
            problem = f"{len(cells)} columns, where the first row has {width}"
        else:
            continue
        raise RecordingError(f"{path}, line {number}: {problem}; correct or delete the line")
    raise RecordingError(f"{path} is not a table of numbers")

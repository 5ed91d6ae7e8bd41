"""A table of numbers in a text file, as programs, people and spreadsheets save it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.errors import RecordingError

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")
"""A spreadsheet's #N/A or #REF! is a broken cell, not a comment."""
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the numbered lines that hold anything."""
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\u2212", "-").splitlines()
    except UnicodeError as error:
        raise RecordingError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from error
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t,;|\xa0"')]


def plain_name(name: str) -> str:
    """Return a column's name without its case, unit or punctuation."""
    return re.sub(r"\[.*\]|\(.*\)|[\W_]", "", name).casefold()


def _separator(line: str) -> str | None:
    """Return the line's separator; None stands for any run of white space."""
    for mark in ";|":
        if mark in line:
            return mark
    words = re.sub(r"\s*,\s+", ",", line).split()
    if len(words) == 1 or line.count(",") > len(words):
        return ","
    return "\t" if "\t" in line and "\t\t" not in line and " " not in line else None


class Table:
    """Rows of numbers under optional titles and headers. Blank rows and comments are skipped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = read_lines(path)
        for start, (_, line) in enumerate(lines):  # noqa: B007
            text = _COMMENT.sub("", line)
            self._separator = _separator(text)
            first = self._cells(text)
            filled = [cell for cell in first if cell]
            numbers = sum(map(self._is_meant_as_number, filled))
            if numbers > 1 and 2 * numbers >= len(filled):
                break
        else:
            raise RecordingError(f"{path} has no row of plain numbers")
        self.width = max(index for index, cell in enumerate(first) if cell) + 1
        above = [self._cells(line.lstrip("#% \t")) for _, line in lines[:start]]
        self.headers = [names for cells in above if len(names := _trimmed(cells)) >= self.width]
        """The rows above the numbers that are wide enough to name the columns."""
        repeated = {line for _, line in lines[:start]}
        rows = (
            (number, _COMMENT.sub("", line) if "#" in line else line)
            for number, line in lines[start:]
            if line not in repeated
        )
        self._rows = [row for row in rows if row[1].strip()]

    def is_text(self, column: int) -> bool:
        """Say whether a column holds not one number."""
        cells = ((self._cells(line) + [""] * (column + 1))[column] for _, line in self._rows)
        return not any(map(self._is_meant_as_number, cells))

    def numbers(self, columns: Sequence[int], *, times: bool = False) -> NDArray[Any]:
        """Return the columns. An empty cell is NaN.

        `times` must be finite, and come in extended precision: float64 drops epoch nanoseconds.
        """
        kind = np.longdouble if times else np.float64
        lines = [line for _, line in self._rows]
        try:
            if len(set(map(self._count, lines))) == 1:
                found = np.loadtxt(
                    lines, kind, comments=None, delimiter=self._separator, usecols=columns, ndmin=2
                )
                if not times or np.isfinite(found).all():
                    return found
        except ValueError:
            pass  # Quotes, decimal commas, empty cells and faults take the slow way.
        return np.array([self._checked(*row, columns, times) for row in self._rows], kind)

    def _count(self, line: str) -> int:
        return line.count(self._separator) if self._separator else len(line.split())

    def _cells(self, line: str) -> list[str]:
        if self._separator is None:
            return line.replace('"', "").split()
        return [
            cell.strip()
            for cell in next(
                csv.reader([line], delimiter=self._separator, skipinitialspace=True), []
            )
        ]

    def _pointed(self, cell: str) -> str:
        # Between commas, "1,234" may be a thousand or about one, so it is left to fail.
        return cell if self._separator == "," else cell.replace(",", ".")

    def _is_number(self, cell: str) -> bool:
        return bool(_NUMBER.fullmatch(self._pointed(cell)))

    def _is_meant_as_number(self, cell: str) -> bool:
        """Also accept (1.5), 1.5- and 15%, so that they are reported instead of skipped."""
        return self._is_number(cell) or bool(re.fullmatch(r"\W?[\d.,]*\d\W?", cell))

    def _checked(self, number: int, line: str, columns: Sequence[int], times: bool) -> list[str]:
        cells, where = self._cells(line), f"{self.path}, line {number}"
        widest = max([self.width, *map(len, self.headers)])
        if len(cells) < max(self.width, *(column + 1 for column in columns)) or any(cells[widest:]):
            raise RecordingError(f"{where}: {len(cells)} columns, not {widest}; mend or delete it")
        chosen = [cells[column] or ("" if times else "nan") for column in columns]
        for cell in chosen:
            if not self._is_number(cell) or (times and "n" in cell.lower()):
                wanted = "a time in seconds" if times else "a plain number such as 1234.5"
                raise RecordingError(f"{where}: {cell!r} is not {wanted}; mend or delete it")
        return list(map(self._pointed, chosen))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]

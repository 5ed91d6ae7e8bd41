"""A table of numbers in a text file, as programs, people and spreadsheets save it."""

import copy
import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Bools
from evidential_pose.errors import RecordingError
from evidential_pose.limits import MAX_TEXT_BYTES
from evidential_pose.recordings.text.columns import UNITS, axes_in, parse, time_columns
from evidential_pose.recordings.text.echo import echoed_rows

HEAD_LINES = 16
"""Motion capture's header ends within so many lines."""
_LAST_OF_HEAD = re.compile(r'"?Frame"?[,;\t|] ?"?(Sub|Time)|"?[A-Z]+_[A-Z]+|.*Rot\[8]', re.I)
_CHATTER = re.compile(r"A message was lost!!!|\s+total count|WARNING: ")
"""What `ros2 topic echo` says between messages."""
_MISSING = re.compile(r"|na|n/a|null|none|-?nan\(ind\)", re.I)
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")
"""A spreadsheet's #N/A or #REF! is a broken cell, not a comment."""
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)


def read_lines(path: Path, notes: list[str]) -> list[tuple[int, str]]:
    """Return the numbered lines that hold anything."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise RecordingError(f"it is over the limit of {MAX_TEXT_BYTES >> 30} GiB; split it")
        text = path.read_text(encoding="utf-8-sig").replace("\u2212", "-")
    except UnicodeError as error:
        raise RecordingError("it is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise RecordingError(f"cannot read it: {error.strerror}") from error
    if text.endswith("\0\0"):  # A loss of power leaves this, and may cut the last line short.
        whole = text.rstrip("\0").rpartition("\n")[0]
        notes.append(f"it was cut short, and its last {len(text) - len(whole) - 1} bytes are lost")
        text = whole
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise RecordingError(f"line {line} has NUL bytes; delete them, or save it as UTF-8")
    lines = enumerate(text.splitlines(), 1)
    return [(n, s) for n, s in lines if s.strip(' \t,;|\xa0"') and not _CHATTER.match(s)]


def _separators(line: str, is_tabbed: bool) -> list[str | None]:
    """Return what may separate the line's cells; None stands for any run of white space."""
    marks, words = [mark for mark in ";|" if mark in line], re.sub(r"\s*,\s+", ",", line).split()
    if len(words) == 1 or '","' in line or line.count(",") > len(words):
        return [*marks, ","]
    is_tabbed |= "\t\t" not in line and " " not in line
    return [*marks, "\t" if is_tabbed and "\t" in line else None]


class Table:
    """Rows of numbers under optional titles and headers. Blank rows and comments are skipped."""

    def __init__(self, path: Path) -> None:
        self.path, self.notes = path, list[str]()
        lines = read_lines(path, self.notes)
        if any(line.startswith("header:") for _, line in lines[:HEAD_LINES]):
            lines = echoed_rows(lines, self.notes)
        elif any("NO_OF_BODIES" in line for _, line in lines[:HEAD_LINES]):
            lines = [line for line in lines if not line[1].lstrip('"').startswith("EVENT")]
        head = [line for _, line in lines[:HEAD_LINES]]
        self.head = "\n".join(head).lower()
        ends = [k + 1 for k, line in enumerate(head) if _LAST_OF_HEAD.match(line)]
        ends = ends if re.search("sub frame|format version|no_of_bodies", self.head) else []
        self._is_ragged = bool(ends)
        """Vicon leaves out the cells of a body that it has lost."""
        start, self.first = self._first_row(lines, max(ends, default=0))
        self.width = len(_trimmed(self.first))
        while start and self._is_gap(lines[start - 1][1]):
            start -= 1
        self.above = [self._cells(line.lstrip("#%")) or [""] for _, line in lines[:start]]
        self.header, start = ([], start) if ends else self._header([t for _, t in lines[:start]])
        """The columns' names, with any units from a row under them."""
        heads = [self.header, *[self.first, *self.above[1:]] * self._is_ragged]
        self.widest = max(self.width, *map(len, heads))
        repeated = {line for _, line in lines[:start]}
        rows = ((n, COMMENT.sub("", line)) for n, line in lines[start:] if line not in repeated)
        self._rows = [row for row in rows if row[1].strip()]

    def __len__(self) -> int:
        return len(self._rows)

    def _first_row(self, lines: list[tuple[int, str]], start: int) -> tuple[int, list[str]]:
        for index in range(start, len(lines)):
            text = COMMENT.sub("", lines[index][1])
            # Two tabs are an empty cell if the header has as many, and else they only align.
            is_tabbed = start or (index and text.count("\t") == lines[index - 1][1].count("\t"))
            for separator in _separators(text, bool(is_tabbed)):
                self.separator = separator
                filled = [cell for cell in self._cells(text) if not _MISSING.fullmatch(cell)]
                numbers = sum(map(self._is_meant_as_number, filled))
                if numbers > 1 and 2 * numbers >= len(filled):
                    return index, self._cells(text)
        raise RecordingError("it has no row of plain numbers")

    def _is_gap(self, line: str) -> bool:
        """Say whether a line has a time and nothing else."""
        first, *rest = self._cells(line) or [""]
        is_wide = len(rest) + 1 >= self.width
        return is_wide and self._is_number(first) and all(map(_MISSING.fullmatch, rest))

    def _header(self, lines: list[str]) -> tuple[list[str], int]:
        """Return the last line that names the columns, and where the rows under it begin.

        Any other line is a title or a comment.
        """
        units, start = list[str](), len(lines)
        for index, line in reversed(list(enumerate(lines))):
            text = re.sub(r"\s+(?=[\[(])", "", line.lstrip("#% \t"))
            cells = _trimmed(self._cells(text))
            bare = [cell.strip("[]()-").lower() for cell in cells]
            if cells and UNITS.issuperset(filter(None, bare)):
                units = bare
                continue
            is_whole = self.separator and len(cells) >= self.width and not COMMENT.match(line)
            has_time = bool(time_columns([parse(0, cell) for cell in cells]))
            if is_whole and not has_time and any(map(self._is_meant_as_number, cells)):
                start = index if start == index + 1 else start  # A broken row, to be reported.
                continue
            if len(cells) < self.width:  # A header that was typed in may have its own separator.
                cells = _trimmed(re.split(r'"?[\s,;]+"?', text.strip('"')))
            columns = [parse(place, cell) for place, cell in enumerate(cells)]
            is_named = axes_in(columns) >= 3 or (has_time and len(cells) == self.width)
            if len(cells) >= self.width and (is_named or is_whole):
                pairs = zip(cells, units + [""] * len(cells), strict=False)
                return [f"{cell}[{unit}]" if unit else cell for cell, unit in pairs], start
            if axes_in(columns) >= 6:
                raise RecordingError(f"its header has {len(cells)} names for {self.width} columns")
        return [], len(lines)

    def of_rows(self, kept: Bools) -> "Table":
        """Return the table with only some of its rows."""
        table = copy.copy(self)
        table._rows = [row for row, is_kept in zip(self._rows, kept, strict=True) if is_kept]
        if not table._rows:
            raise RecordingError("no row has that body's pose")
        return table

    def is_text(self, column: int) -> bool:
        """Say whether a column holds not one number."""
        cells = ((self._cells(line) + [""] * (column + 1))[column] for _, line in self._rows)
        return not any(map(self._is_meant_as_number, cells))

    def numbers(self, columns: Sequence[int], *, times: bool = False) -> NDArray[Any]:
        """Return the columns. An empty cell is NaN.

        `times` must be finite, and come in extended precision: float64 drops epoch nanoseconds.
        """
        kind, lines = np.longdouble if times else np.float64, [line for _, line in self._rows]
        mark, options = self.separator, dict[str, Any](quotechar='"', comments=None, ndmin=2)
        with suppress(ValueError):  # Decimal commas, empty cells and faults take the slow way.
            found = np.loadtxt(lines, kind, delimiter=mark, usecols=columns, **options)
            counts = {line.count(mark) if mark else len(line.split()) for line in lines}
            if len(counts) == 1 and (not times or np.isfinite(found).all()):
                return found
        return np.array([self._checked(*row, columns, times) for row in self._rows], kind)

    def _cells(self, line: str) -> list[str]:
        if self.separator is None:
            return line.replace('"', "").split()
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    def _pointed(self, cell: str) -> str:
        # Between commas, "1,234" may be a thousand or about one, so it is left to fail.
        return cell if self.separator == "," else cell.replace(",", ".")

    def _is_number(self, cell: str) -> bool:
        return bool(_NUMBER.fullmatch(self._pointed(cell)))

    def _is_meant_as_number(self, cell: str) -> bool:
        """Also accept (1.5), 1.5- and 15%, so that they are reported instead of skipped."""
        return self._is_number(cell) or bool(re.fullmatch(r"\W?[\d.,]*\d\W?", cell))

    def _checked(self, number: int, line: str, columns: Sequence[int], times: bool) -> list[str]:
        cells, where, mend = self._cells(line), f"line {number}", "mend or delete it"
        cells += [""] * (self.widest - len(cells)) * self._is_ragged
        if len(cells) < max(self.width, max(columns) + 1) or any(cells[self.widest :]):
            raise RecordingError(f"{where}: {len(cells)} columns, not {self.widest}; {mend}")
        marked = (
            "".join(filter(self._is_number, cells)) if self.separator != "," and "." in line else ""
        )
        if "," in marked and "." in marked:  # Either may stand between thousands.
            raise RecordingError(f"{where}: its numbers have both points and commas; use one")
        chosen = [cells[column] for column in columns]
        chosen = ["nan" if _MISSING.fullmatch(cell) and not times else cell for cell in chosen]
        for cell in chosen:
            if not self._is_number(cell) or (times and "n" in cell.lower()):
                wanted = "a time in seconds" if times else "a plain number such as 1234.5"
                raise RecordingError(f"{where}: {cell!r} is not {wanted}; {mend}")
        return list(map(self._pointed, chosen))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]

"""Copy what is whole out of a storage file that was cut short, for instance by a power loss."""

import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

MCAP_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")
_CHUNK, _DATA_END = 6, 15
_CHUNK_HEAD = 40
"""Bytes in a chunk record before its content, when it is not compressed."""


def is_cut_mcap(path: Path) -> bool:
    """Say whether an MCAP file starts properly but has no end."""
    with path.open("rb") as file:
        start = file.read(8)
        file.seek(max(8, path.stat().st_size - 8))
        return start == MCAP_MAGIC and file.read() != MCAP_MAGIC


def _whole_records(file: BinaryIO, end: int) -> Iterator[bytes]:
    while len(head := file.read(_RECORD.size)) == _RECORD.size:
        kind, size = _RECORD.unpack(head)
        if kind in (0, _DATA_END):
            break
        if size <= end - file.tell():
            yield head + file.read(size)
        elif kind != _CHUNK or file.read(_CHUNK_HEAD)[28:32] != bytes(4):
            break  # Otherwise the loop goes on into the cut chunk, whose records are plain.


def salvage_mcap(path: Path, copy: Path) -> str:
    """Write the whole records with a bare footer, and say what was lost."""
    size = path.stat().st_size
    with path.open("rb") as file, copy.open("wb") as output:
        output.write(file.read(8))
        kept = 8
        for record in _whole_records(file, size):
            output.write(record)
            kept = file.tell()
        output.write(_RECORD.pack(2, 20) + bytes(20) + MCAP_MAGIC)
    return f"{path.name} was cut short: its last {size - kept} of {size} bytes are lost"


def is_unfinished_database(path: Path) -> bool:
    """Say whether an SQLite file is shorter than its header says, or has a journal to apply."""
    with path.open("rb") as file:
        head = file.read(32)
    if len(head) < 32 or not head.startswith(b"SQLite"):
        return False
    page, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:], "big")
    journal = path.with_name(f"{path.name}-wal")
    return path.stat().st_size < page * pages or (journal.exists() and journal.stat().st_size > 0)


def salvage_database(path: Path, copy: Path) -> str:
    """Write a sound database of the rows that can be reached, and say what was found."""
    work = copy.with_suffix(".work")
    for suffix in ("", "-wal"):
        if (source := path.with_name(path.name + suffix)).exists():
            shutil.copyfile(source, work.with_name(work.name + suffix))
    with closing(sqlite3.connect(work)) as old, closing(sqlite3.connect(copy)) as new:
        old.execute("PRAGMA writable_schema = ON")  # Without it, a short file is refused outright.
        tables = old.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
        for name, definition in tables:
            if name in ("schema", "topics", "message_definitions", "messages"):
                new.execute(definition)
                with suppress(sqlite3.DatabaseError):
                    for row in old.execute(f"SELECT * FROM {name}"):
                        new.execute(f"INSERT INTO {name} VALUES ({','.join('?' * len(row))})", row)
        new.commit()
        (count,) = new.execute("SELECT count(*) FROM messages").fetchone()
    return f"{path.name} was not closed properly: {count} messages are whole, any later are lost"

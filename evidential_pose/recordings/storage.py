"""The files of a bag as one stream of raw messages.

A ROS 2 bag is opened file by file. Its metadata only says which files there are: where the two
disagree on a type or a QoS profile, reading through the metadata yields no message.
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Container, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from rosbags import rosbag1, rosbag2

from evidential_pose.errors import EvidentialPoseError, RecordingError
from evidential_pose.recordings import salvage
from evidential_pose.recordings.definitions import Topic, deserialiser

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STORAGE_FILE = re.compile(r".*\.(mcap|db3|bag)(\.zstd)?")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def storage_files(path: Path) -> list[Path]:
    """Return the storage files in a folder, with _2 before _10."""
    files = [f for f in path.iterdir() if _STORAGE_FILE.fullmatch(f.name) and f.is_file()]
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))


class Storage:
    """An open bag. Temporary copies last until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_ros1 = path, False
        self.notes: list[str] = []
        self.topics: dict[str, Topic] = {}
        self._stack = ExitStack()
        self._readers: list[rosbag1.Reader | rosbag2.Reader] = []
        try:
            with self.errors():
                self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the files."""
        self._stack.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Name the bag in any failure; damage raises from zstd, SQLite and struct alike."""
        try:
            yield
        except EvidentialPoseError:
            raise
        except Exception as error:
            remedy = "run `rosbag reindex`" if self.is_ros1 else "copy it again"
            raise RecordingError(
                f"cannot read {self.path} as a bag ({' '.join(str(error).split())}); "
                f"name a ROS bag, or {remedy} if it is one"
            ) from error

    def _open(self) -> None:
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        files, expected = self._listed() if self.path.is_dir() else ([self.path], None)
        self.is_ros1 = files[0].suffix == ".bag"
        for number, file in enumerate(files):
            try:
                reader: Any = rosbag1.Reader if self.is_ros1 else rosbag2.Reader
                readable = self._readable(file, scratch / str(number))
                self._readers.append(self._stack.enter_context(reader(readable)))
            except Exception:
                if number < len(files) - 1 or not self._readers:
                    raise
                size = file.stat().st_size
                self.notes.append(f"{file.name} cannot be read: all its {size} bytes are lost")
        counts: Counter[str] = Counter()
        for connection in (c for reader in self._readers for c in reader.connections):
            counts[name := connection.topic] += connection.msgcount
            kind = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", connection.msgtype)
            self.topics[name] = Topic(kind, counts[name], connection.msgdef, self.is_ros1)
        if expected not in (None, counts.total()):
            self.notes.append(
                f"metadata.yaml counts {expected} messages, the files hold {counts.total()}"
            )

    def _listed(self) -> tuple[list[Path], int | None]:
        metadata = self.path / "metadata.yaml"
        content = yaml.safe_load(metadata.read_bytes()) if metadata.exists() else None
        if not content:
            files = storage_files(self.path)
            if len({re.sub(r"_\d+\.", ".", f.name).removesuffix(".zstd") for f in files}) > 1:
                raise RecordingError(f"{self.path} holds several bags; name each of its files")
            numbers = [int(n[1]) for f in files if (n := re.search(r"_(\d{1,5})\.", f.name))]
            self.notes += [
                f"its files go from number {a} to {b}, so what lay between them is missing"
                for a, b in pairwise(numbers)
                if b > a + 1
            ]
            return files, None
        content = content["rosbag2_bagfile_information"]
        files = [self.path / Path(name).name for name in content["relative_file_paths"]]
        self.notes += [f"{file.name} is missing" for file in files if not file.exists()]
        present = [file for file in files if file.exists()]
        return present or storage_files(self.path), content["message_count"]

    def _readable(self, file: Path, scratch: Path) -> Path:
        """Return the file, or a copy that is decompressed or mended."""
        scratch.mkdir()
        if file.suffix == ".zstd":
            with zstd.open(file) as packed, (scratch / file.stem).open("wb") as plain:
                shutil.copyfileobj(packed, plain)
            file = scratch / file.stem
        copy = scratch / f"sound{file.suffix}"
        if file.suffix == ".mcap" and salvage.is_cut_mcap(file):
            self.notes.append(salvage.salvage_mcap(file, copy))
        elif file.suffix == ".db3" and salvage.is_unfinished_database(file):
            self.notes.append(salvage.salvage_database(file, copy))
        else:  # rosbags puts the name into a URI unquoted, so that # or ? would cut it off.
            copy.symlink_to(file.resolve())
        return copy

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Yield (topic, log time, bytes) for these topics alone."""
        with self.errors():
            for reader in self._readers:
                wanted = [c for c in reader.connections if c.topic in topics]
                # A scan of MCAP is faster than its index, and holds one chunk at a time.
                read = getattr(getattr(reader, "storage", None), "messages_scan", reader.messages)
                for connection, time_ns, data in read(wanted) if wanted else ():
                    packed = not self.is_ros1 and data[:4] == _ZSTD_MAGIC
                    yield connection.topic, time_ns, zstd.decompress(data) if packed else data

    def decoded(self, topics: Collection[str], raw: Container[str] = ()) -> Iterator[Any]:
        """Yield (topic, log time, message) for these topics alone. The `raw` ones stay bytes."""
        readers = {t: bytes if t in raw else deserialiser(self.topics[t]) for t in topics}
        with self.errors():
            for topic, time_ns, data in self.messages(topics):
                yield topic, time_ns, readers[topic](data)

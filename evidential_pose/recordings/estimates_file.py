"""Save estimates as CSV, or as a bag of the node's topics."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import OutputError
from evidential_pose.estimates import Estimate, Estimates
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.messages import cdr
from evidential_pose.messages.markers import MARKER_ARRAY, serialise_markers
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.settings import Tolerance

NODE = "/evidential_pose/"
MARKER_PERIOD_NS = 100_000_000
"""As often as the node draws them."""
ROWS = 512
"""Written at once."""
MATRICES = ("cov", "aleatoric", "epistemic")
COLUMNS = (
    *("t", "x", "y", "z", "qx", "qy", "qz", "qw", "risk", "takeover", "reason"),
    *(f"{name}_{index}" for name in MATRICES for index in range(36)),
)
TWIST_COLUMNS = ("vx", "vy", "vz", "wx", "wy", "wz", *(f"twist_cov_{index}" for index in range(36)))
DEPTH_COLUMNS = ("confirmed", "contradicted", "supported", "hidden", "seen_through")


def check_suffix(path: PathLike) -> str:
    """Return the output's format."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".mcap"):
        raise OutputError(f"cannot tell the format of {path}; end its name in .csv or .mcap")
    return suffix


def save_estimates(
    estimates: Estimates | Iterable[Estimates],
    path: PathLike,
    tolerance: Tolerance | None = None,
    has_depth: bool = False,
) -> None:
    """Write a .csv, or an .mcap whose markers show the tolerance. An old file is replaced whole."""
    chunks = [estimates] if isinstance(estimates, Estimates) else estimates
    if check_suffix(path) == ".mcap":
        kinds = OUTPUT_TYPES | {"action": cdr.STRING, "markers": MARKER_ARRAY}
        types = {NODE + name: kind for name, kind in kinds.items()}
        latched = [f"{NODE}takeover", f"{NODE}action"]
        write_mcap(
            path, types, _messages(chain.from_iterable(chunks), tolerance or Tolerance()), latched
        )
        return
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for chunk in chunks:
            has_twist = any(name is not None for name in chunk.twist_frame_ids[:1])
            if not file.tell():
                header = COLUMNS + TWIST_COLUMNS * has_twist + DEPTH_COLUMNS * has_depth
                file.write(",".join(header).encode() + b"\n")
            for start in range(0, len(chunk.risk), ROWS):
                file.write(_csv_lines(chunk, slice(start, start + ROWS), has_twist, has_depth))


def _messages(
    estimates: Iterable[Estimate], tolerance: Tolerance
) -> Iterator[tuple[str, int, bytes]]:
    action, slot, last = "", None, None
    for estimate in estimates:
        messages, last = dict(serialise(estimate)), last if estimate.pose is None else estimate
        if estimate.action != action:
            messages["action"] = cdr.string(estimate.action)
        if estimate.action != action or slot != estimate.stamp_ns // MARKER_PERIOD_NS:
            now = {name: getattr(estimate, name) for name in ("stamp_ns", "reason", "action")}
            messages["markers"] = serialise_markers((last or estimate)._replace(**now), tolerance)
        action, slot = estimate.action, estimate.stamp_ns // MARKER_PERIOD_NS
        for name, data in messages.items():
            yield NODE + name, estimate.stamp_ns, data


def _cells(*columns: NDArray[Any]) -> list[bytes]:
    """JSON has the shortest text that reads back exactly, and is written far faster than repr."""
    table = np.hstack([values.reshape(len(values), -1) for values in columns])
    rows = [orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] for row in table]
    for row in np.flatnonzero(np.isnan(table).any(1)):
        rows[row] = rows[row].replace(b"null", b"")
    return rows


def _csv_lines(chunk: Estimates, rows: slice, has_twist: bool, has_depth: bool) -> bytes:
    matrices = [chunk.covariance, chunk.aleatoric, chunk.epistemic]
    matrices += [chunk.twists, chunk.twist_covariance] * has_twist
    columns = [
        [
            b"%s%d.%09d" % (b"-" * (stamp_ns < 0), *divmod(abs(stamp_ns), NS_PER_SECOND))
            for stamp_ns in chunk.stamps_ns[rows].tolist()
        ],
        _cells(chunk.poses[rows], chunk.risk[rows]),
        [b'1,"%s"' % r.replace('"', '""').encode() if r else b"0," for r in chunk.reasons[rows]],
        _cells(*(values[rows] for values in matrices)),
    ]
    if has_depth:
        columns.append(_cells(np.c_[chunk.is_confirmed[rows], chunk.is_contradicted[rows]] * 1))
        columns.append(_cells(chunk.depth_shares[rows]))
    return b"\n".join([*map(b",".join, zip(*columns, strict=True)), b""])

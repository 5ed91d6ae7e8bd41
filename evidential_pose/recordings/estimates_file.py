"""Save estimates as CSV, or as a bag of the node's topics."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import orjson

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import OutputError
from evidential_pose.estimates import Estimate
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.messages import cdr
from evidential_pose.messages.markers import MARKER_ARRAY, serialise_markers
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.settings import Tolerance

NODE = "/evidential_pose/"
MARKER_PERIOD_NS = 100_000_000
"""As often as the node draws them."""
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
    estimates: Iterable[Estimate],
    path: PathLike,
    tolerance: Tolerance | None = None,
    has_depth: bool = False,
) -> None:
    """Write a .csv, or an .mcap whose markers show the tolerance. An old file is replaced whole."""
    if check_suffix(path) == ".mcap":
        kinds = OUTPUT_TYPES | {"action": cdr.STRING, "markers": MARKER_ARRAY}
        types = {NODE + name: kind for name, kind in kinds.items()}
        latched = [f"{NODE}takeover", f"{NODE}action"]
        write_mcap(path, types, _messages(estimates, tolerance or Tolerance()), latched)
        return
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.writelines(_csv_lines(estimates, has_depth))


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


def _cells(arrays: object) -> bytes:
    """JSON has the shortest text that reads back exactly, and is written far faster than repr."""
    return orjson.dumps(arrays, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY).translate(
        None, b"[]"
    )


def _csv_lines(estimates: Iterable[Estimate], has_depth: bool) -> Iterator[bytes]:
    rest = iter(estimates)
    first = list(islice(rest, 1))
    has_twist = any(estimate.twist_frame_id is not None for estimate in first)
    yield ",".join(COLUMNS + TWIST_COLUMNS * has_twist + DEPTH_COLUMNS * has_depth).encode() + b"\n"
    for estimate in chain(first, rest):
        seconds, nanoseconds = divmod(abs(estimate.stamp_ns), NS_PER_SECOND)
        pose, matrices = b"," * 6, b"," * (107 + len(TWIST_COLUMNS) * has_twist)
        if estimate.pose is not None:
            parts = [estimate.covariance, estimate.aleatoric, estimate.epistemic]
            parts += [estimate.twist, estimate.twist_covariance] * has_twist
            pose, matrices = _cells(estimate.pose), _cells(parts)
        if has_depth:
            shares = b",," if estimate.depth_shares is None else _cells(estimate.depth_shares)
            matrices += b",%d,%d,%s" % (estimate.is_confirmed, estimate.is_contradicted, shares)
        reason = estimate.reason and '"' + estimate.reason.replace('"', '""') + '"'
        sign = b"-" if estimate.stamp_ns < 0 else b""
        yield b"%s%d.%09d,%s,%r,%d,%s,%s\n" % (
            *(sign, seconds, nanoseconds, pose),
            *(estimate.risk, estimate.takeover, reason.encode(), matrices),
        )

"""The model file: a NumPy archive that holds no pickle. docs/model-format.md describes it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evidential_pose.arrays import Arrays
from evidential_pose.errors import ModelError
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.limits import MAX_MODEL_BYTES
from evidential_pose.model import untrained
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.declared import stored_name
from evidential_pose.model.holdout import NO_HOLDOUT, Holdout, Picks
from evidential_pose.model.manifest import FORMAT_VERSION, Manifest
from evidential_pose.model.migration import migrated
from evidential_pose.settings import LineupSettings


@dataclass(frozen=True)
class Model:
    """A trained model."""

    manifest: Manifest
    graph: bytes
    calibration: Calibration
    """Format 1 has its own inside the graph, and a neutral one here."""
    holdout: Holdout
    picks: Picks | None = None
    """Formats 1 and 2 have none, nor has odometry."""
    depth_graph: bytes = b""
    """The head for poses that depth confirms, where training found that it helps."""

    def was_trained_on(self, fingerprint: str, lineup: LineupSettings) -> bool:
        """Say whether the model has seen any of this span of a recording."""
        starts, ends = zip(self.manifest.lineup.span, lineup.span, strict=True)
        return fingerprint in self.manifest.summary.recordings and max(starts) < min(ends)

    def fingerprint(self) -> str:
        """Identify the model by its content."""
        parts = self.graph, self.holdout.errors.tobytes()
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]

    def _stored_manifest(self) -> bytes:
        return self.manifest.model_dump_json(indent=1, by_alias=True).encode()

    def save(self, path: PathLike) -> None:
        """Write the model; an existing file is replaced only by a complete one."""
        if not self.graph:
            raise ModelError(f"there is nothing to save; name the model as `{untrained.NAME}`")
        arrays: dict[str, Any] = {
            "manifest": np.frombuffer(self._stored_manifest(), np.uint8),
            "graph": np.frombuffer(self.graph, np.uint8),
            **{
                f"calibration/{stored_name(name)}": value
                for name, value in self.calibration._asdict().items()
            },
            **{f"holdout/{name}": value for name, value in self.holdout._asdict().items()},
        }
        if self.depth_graph:
            arrays["depth_graph"] = np.frombuffer(self.depth_graph, np.uint8)
        if self.picks:
            columns = self.picks._asdict() | self.picks.frames._asdict()
            arrays |= {f"picks/{name}": v for name, v in columns.items() if name != "frames"}
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **arrays)


def untrained_model() -> Model:
    """Return the model that has no graph and no held-out errors."""
    return Model(untrained.untrained_manifest(), b"", Calibration.neutral(6), NO_HOLDOUT)


def load_model(path: PathLike) -> Model:
    """Read a model file, checking every part against its checksum; or return `untrained`."""
    if str(path) == untrained.NAME:
        return untrained_model()
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise ModelError(
            f"cannot read the model {path}: {error.strerror}; `evidential-pose train` writes one"
        ) from error
    try:
        with file:
            return _read(np.lib.npyio.NpzFile(file, allow_pickle=False), path)
    except ModelError:
        raise
    # Damage raises from zip, zlib, NumPy's header parser and JSON alike.
    except Exception as error:
        raise ModelError(
            f"{path} is damaged or is not a model file; copy it again or train anew"
        ) from error


def _read(archive: "np.lib.npyio.NpzFile", path: PathLike) -> Model:
    assert archive.zip is not None
    if sum(part.file_size for part in archive.zip.infolist()) > MAX_MODEL_BYTES:
        raise ModelError(f"{path} unpacks to more than {MAX_MODEL_BYTES >> 20} MiB; it is no model")
    if archive.zip.testzip():
        raise ValueError("a checksum is wrong")
    manifest = json.loads(archive["manifest"].tobytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"{path} has the newer model format {manifest['format_version']}, and this release "
            f"reads up to {FORMAT_VERSION}; upgrade evidential_pose"
        )
    holdout, picks = _holdout(archive, "holdout"), None
    if "picks/groups" in archive:
        frames = _holdout(archive, "picks")
        found = _arrays(archive, "picks", dict.fromkeys(Picks._fields[1:], frames.groups.shape))
        numbers, every = (found[name].astype(np.int64) for name in ("numbers", "every"))
        picks = Picks(frames, numbers, found["seconds"], every)
    calibration, graph = Calibration.neutral(6), archive["graph"].tobytes()
    if "architecture" not in manifest:  # As format 1 wrote it, it has no calibration.
        shapes = {name: values.shape for name, values in calibration._asdict().items()}
        calibration = Calibration(**_arrays(archive, "calibration", shapes))
    if manifest["format_version"] < FORMAT_VERSION:
        manifest, holdout = migrated(manifest, holdout)
    depth_graph = archive["depth_graph"].tobytes() if "depth_graph" in archive else b""
    return Model(Manifest.model_validate(manifest), graph, calibration, holdout, picks, depth_graph)


def _holdout(archive: Any, group: str) -> Holdout:
    count = len(archive[f"{group}/groups"])
    shapes = {"poses": (count, 7), "errors": (count, 6), "covariances": (count, 6, 6)}
    found = _arrays(archive, group, shapes | {"groups": (count,), "stride": ()})
    holdout = Holdout(
        found["poses"],
        found["errors"],
        found["covariances"],
        found["groups"].astype(np.int64),
        float(found["stride"]),
    )
    np.linalg.cholesky(holdout.covariances)
    if not count or holdout.stride < 1:
        raise ValueError("the holdout has no rows, or more than there were frames")
    return holdout


def _arrays(archive: Any, group: str, shapes: dict[str, tuple[int, ...]]) -> Arrays:
    """Kernels check no bounds, so every shape is checked here."""
    found = {
        name: np.array(archive[f"{group}/{stored_name(name)}"], np.float64, order="C")
        for name in shapes
    }
    if not all(v.shape == shapes[name] and np.isfinite(v).all() for name, v in found.items()):
        raise ValueError(f"the {group} has a wrong shape, or is not finite")
    return found

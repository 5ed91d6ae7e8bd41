"""The model file: a NumPy archive that holds no pickle. docs/model-format.md describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from evidential_pose.arrays import Floats, Ints
from evidential_pose.errors import ModelError
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.inputs.description import InputDescription
from evidential_pose.limits import MAX_FEATURES, MAX_MODEL_BYTES
from evidential_pose.settings import LineupSettings, ThesisSettings

FORMAT_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Architecture(_Record):
    """What it takes to rebuild the torch module for the weights."""

    takes_pose: bool
    features: int = Field(ge=0, le=MAX_FEATURES)
    width: int = Field(gt=0, le=1024)
    depth: int = Field(gt=0, le=8)
    dropout: float = Field(ge=0, lt=1)
    image: tuple[int, int, int] | None = None
    free_axis: tuple[float, ...] | None = None
    thesis: ThesisSettings | None = None


class Predictive(_Record):
    """The Student-t that the out-of-fold errors followed, relative to the published covariance."""

    dof: float = Field(ge=0.5, le=1e4)
    scale: float = Field(ge=1e-30, le=1e30)


GAUSSIAN = Predictive(dof=1e4, scale=1)


class Summary(_Record):
    """What training saw and chose."""

    frames: int
    recordings: dict[str, str]
    """The name of each training recording, by the fingerprint of its content."""
    choice: str
    caveats: tuple[str, ...] = ()
    """What the reference could not show."""
    constant_covariance: tuple[float, ...] = Field(min_length=36, max_length=36)
    """The second moment of the training errors: the baseline that a careful user would set."""


class Manifest(_Record):
    """Everything in the file that is not an array."""

    format_version: int = FORMAT_VERSION
    inputs: InputDescription
    lineup: LineupSettings
    architecture: Architecture
    predictive: Predictive
    novelty_limit: float = Field(gt=0)
    summary: Summary

    @model_validator(mode="after")
    def _parts_agree(self) -> "Manifest":
        inputs, shape = self.inputs, self.architecture
        image = inputs.image.shape if inputs.image else None
        described = ("pose" in inputs.types, len(inputs.feature_names), image)
        roles = {"pose": shape.takes_pose, "features": shape.features, "image": shape.image}
        if described != (shape.takes_pose, shape.features, shape.image) or set(inputs.types) != set(
            filter(roles.get, roles)
        ):
            raise ValueError("the inputs do not fit the architecture")
        inputs.symmetry()
        return self


class Holdout(NamedTuple):
    """Out-of-fold results along the object's axes, from which a risk threshold is set."""

    poses: Floats
    errors: Floats
    covariances: Floats
    groups: Ints
    stride: float = 1.0
    """Training frames for each row."""


@dataclass(frozen=True)
class Model:
    """A trained model."""

    manifest: Manifest
    graph: bytes
    weights: dict[str, NDArray[Any]]
    holdout: Holdout

    def save(self, path: PathLike) -> None:
        """Write the model; an existing file is replaced only by a complete one."""
        arrays: dict[str, Any] = {
            "manifest": np.frombuffer(self.manifest.model_dump_json(indent=1).encode(), np.uint8),
            "graph": np.frombuffer(self.graph, np.uint8),
            "weight_names": np.array(list(self.weights)),
            **{f"weights/{name}": value for name, value in self.weights.items()},
            **{f"holdout/{name}": value for name, value in self.holdout._asdict().items()},
        }
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **arrays)


def load_model(path: PathLike) -> Model:
    """Read a model file. Every part is checked against its checksum."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise ModelError(
            f"cannot read the model {path}: {error.strerror}; `evidential-pose train` writes one"
        ) from error
    try:
        with file:
            return _read(np.lib.npyio.NpzFile(file, allow_pickle=False), path)
    except ModelError:
        raise
    except (
        Exception
    ) as error:  # Damage raises from zip, zlib, NumPy's header parser and JSON alike.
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
    weights = {name: archive[f"weights/{name}"] for name in archive["weight_names"].tolist()}
    holdout = Holdout._make(archive[f"holdout/{name}"] for name in Holdout._fields)
    count = len(holdout.groups)
    if [np.shape(np.asarray(part)) for part in holdout] != [
        (count, 7),
        (count, 6),
        (count, 6, 6),
        (count,),
        (),
    ] or not count:
        raise ValueError("the holdout's shapes are wrong")
    if not all(
        np.isfinite(values).all() for values in (*holdout, np.linalg.cholesky(holdout.covariances))
    ):
        raise ValueError("the holdout is not finite")
    if holdout.stride < 1:
        raise ValueError("the holdout has more rows than there were frames")
    return Model(Manifest.model_validate(manifest), archive["graph"].tobytes(), weights, holdout)

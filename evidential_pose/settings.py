"""Each setting is declared once, here, for Python, YAML, the command line and ROS parameters."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.files import PathLike
from evidential_pose.frames import pose_fault
from evidential_pose.geometry.symmetry import Symmetry, SymmetryGroup
from evidential_pose.limits import MAX_IMAGE_SIDE

Device = Literal["auto", "cpu", "cuda"]
Motion = Literal["auto", "still", "moving"]
PoseOf = Literal["auto", "object", "robot"]
Positive = Annotated[float, Field(gt=0)]
SettingsT = TypeVar("SettingsT", bound="Settings")


class Settings(BaseModel):
    """An immutable group of settings. A bad value raises SettingsError."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError(_explain(type(self), error)) from None

    def flatten(self, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
        """Yield each setting's dotted name, value and description."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Settings):
                yield from value.flatten(f"{prefix}{name}.")
            else:
                yield prefix + name, value, field.description or ""

    def updated(self: SettingsT, changes: Mapping[str, Any]) -> SettingsT:
        """Return a copy with the settings of these dotted names changed."""
        values = self.model_dump()
        for dotted, value in changes.items():
            *groups, name = dotted.split(".")
            inner = values
            for group in groups:
                if not isinstance(inner := inner.setdefault(group, {}), dict):
                    raise SettingsError(f"there is no setting {dotted}; give {group} as a whole")
            inner[name] = value
        return type(self)(**values)


def _explain(kind: type[Settings], error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(part for part in first["loc"] if isinstance(part, str))
    if first["type"] == "extra_forbidden":
        return f"there is no setting {name}; the settings are {', '.join(kind.model_fields)}"
    return f"{name} cannot be {first['input']!r}: {first['msg'].removeprefix('Value error, ')}"


def _matrix(values: tuple[float, ...]) -> Floats:
    return np.diag(values) if len(values) == 6 else np.reshape(values, (6, 6))


class Tolerance(Settings):
    """How far off a grasp may be, and how often."""

    half_widths: tuple[Annotated[float, Field(ge=1e-9)], ...] = Field(
        default=(0.05,) * 3 + (0.26,) * 3, min_length=6, max_length=6
    )
    """Plus or minus along the grasp frame's x, y, z (m) and about them (rad); inf frees an axis."""
    grasp_pose: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
    """The grasp frame relative to the object: x, y, z, qx, qy, qz, qw."""
    max_risk: float = Field(default=0.05, gt=0, lt=1)
    """The share of accepted frames that may miss the tolerance."""
    fixed_covariance: tuple[float, ...] = (0.0,) * 6
    """The parent frame's own error, such as hand-eye error: 6 variances or 36 entries."""

    def fixed_matrix(self) -> Floats | None:
        """Return the fixed covariance, or None if it is zero."""
        return _matrix(self.fixed_covariance) if any(self.fixed_covariance) else None

    @field_validator("fixed_covariance")
    @classmethod
    def _is_a_covariance(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) not in (6, 36) or not all(abs(value) < 1e6 for value in values):
            raise ValueError("give 6 variances, or a 6x6 matrix row by row")
        matrix = _matrix(values)
        if not np.allclose(matrix, matrix.T, atol=1e-12) or np.linalg.eigvalsh(matrix)[0] < -1e-12:
            raise ValueError("it is not symmetric and positive semidefinite")
        return values

    @field_validator("grasp_pose")
    @classmethod
    def _is_a_pose(cls, pose: tuple[float, ...]) -> tuple[float, ...]:
        if fault := pose_fault(pose):
            raise ValueError(fault.detail)
        return pose


class TakeoverSettings(Settings):
    """When a human is asked to take over."""

    tolerance: Tolerance = Field(default_factory=Tolerance)
    motion: Motion = "auto"
    """Whether the part rests in the fixed frame: still or moving; auto is what training saw."""
    pose_of: PoseOf = "auto"
    """Whose poses these are: object or robot; auto is training's, or else by the message."""
    max_position_std: Positive = math.inf
    """Take over when the standard deviation along any direction exceeds this (m)."""
    max_rotation_std: Positive = math.inf
    """Take over when the standard deviation about any axis exceeds this (rad)."""
    bias_allowance: tuple[Annotated[float, Field(ge=0, le=10)], ...] = Field(
        default=(0.006, 0.025, 0.035), min_length=3, max_length=3
    )
    """For `untrained`: its bias's std across and along the ray (shares of range), and in rad."""
    depth_bias: float = Field(default=0.005, gt=0, lt=1)
    """With a mesh: the std of the depth sensor's steady error, as a share of the range."""
    input_timeout: Positive | Literal["auto"] = "auto"
    """Take over after this long without input (s); auto is 3 of the model's periods, or 0.5."""
    max_age: Positive | Literal["auto"] = "auto"
    """Take over when a stamp is older than this on arrival (s); auto is the timeout plus 0.5."""
    patience: float = Field(default=5.0, ge=0)
    """For this long a passing cause, or silence, means look again, and then call a person (s)."""
    recovery_frames: int = Field(default=3, ge=1, le=1000)
    """Good estimates in a row that it takes to bring the flag down."""
    fusion_horizon: int = Field(default=60, ge=1, le=100_000)
    """A filter that remembers so many messages of ~/pose_fusion stays consistent."""
    latch: bool = False
    """Keep a takeover up until it is acknowledged."""


class ThesisSettings(Settings):
    """The thesis's method. It is here for comparison: its uncertainty is not reliable."""

    uncertainty: Literal["per_dimension", "single"] = "per_dimension"
    """One for each straight axis and one for the rotation, or one for everything."""
    distance: Literal["geodesic", "cosine", "absolute_cosine"] = "geodesic"
    """For angles, directions and rotations. Only the geodesic gives variances in rad^2."""
    regulariser: float = Field(default=0.01, ge=0, lt=math.inf)
    """The weight of the evidence regulariser."""
    rotation_regulariser: float = Field(default=0.01, ge=0, lt=math.inf)
    """The same for an uncertainty that belongs to a rotation alone."""
    rotation_weight: float = Field(default=0.1, gt=0, lt=math.inf)
    """The rotation's weight in a single distance between poses."""
    learning_rate: float = Field(default=5e-4, gt=0, le=1)
    """Adam's step size."""
    steps: int = Field(default=1000, gt=0)
    """Adam's steps."""
    batch: int = Field(default=256, gt=0, le=100_000)
    """Rows in each step."""


class LineupSettings(Settings):
    """How the reference is put beside the estimate."""

    max_reference_gap: float = Field(default=0.25, gt=0, lt=1e6)
    """The reference is not interpolated across a longer gap (s)."""
    clock_offset: float = Field(default=0.0, gt=-(2**31), lt=2**31)
    """Added to the reference's stamps (s)."""
    span: tuple[float, float] = (0.0, 1e10)
    """Only frames between these times count (s from each recording's start)."""
    align: tuple[Literal["clock", "scale", "world", "body", "drift", "auto", "none"], ...] = ()
    """What to fit per recording and remove; auto is whatever is found, none skips the checks."""


class TrainingSettings(Settings):
    """The defaults need no tuning."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same seed, data and machine give the same model."""
    effort: float = Field(default=1.0, gt=0, le=100)
    """Scales the number of training steps."""
    lineup: LineupSettings = Field(default_factory=LineupSettings)
    relative: bool = False
    """The poses drift, as odometry's do: learn the error of the motion between them."""
    motion: Motion = "auto"
    """Whether the part rests in the fixed frame: still or moving; auto asks the reference."""
    pose_of: PoseOf = "auto"
    """Whose poses these are: object or robot; auto asks the messages, then the whole reference."""
    own_covariance: bool = True
    """Take the covariance in the estimator's messages as an input, where it varies."""
    image_size: Annotated[int, Field(ge=8, le=MAX_IMAGE_SIDE)] | Literal["auto"] = "auto"
    """The longer side of what the network sees (pixels); auto is 64, or 224 for a backbone."""
    crop_size: float = Field(default=0.2, gt=0, lt=math.inf)
    """The side of the square around the estimate that a backbone sees (m)."""
    tune_backbone: bool = False
    """Train the backbone too, on a quarter of the frames, which then serve nothing else."""
    method: Literal["default", "thesis"] = "default"
    """Which head and loss to train."""
    thesis: ThesisSettings = Field(default_factory=ThesisSettings)
    symmetries: tuple[Symmetry, ...] = ()
    """Each has an `axis` through the object's origin, and an `order`: 0 means any angle."""

    def image_side(self, has_backbone: bool) -> int:
        """Return `image_size` in pixels."""
        return (224 if has_backbone else 64) if self.image_size == "auto" else self.image_size

    @field_validator("symmetries")
    @classmethod
    def _make_a_group(cls, symmetries: tuple[Symmetry, ...]) -> tuple[Symmetry, ...]:
        SymmetryGroup(symmetries)
        return symmetries


def load_settings(kind: type[SettingsT], path: PathLike) -> SettingsT:
    """Read settings from a YAML file."""
    try:
        values = yaml.safe_load(Path(path).read_bytes())
        if not isinstance(values, dict | None):
            raise SettingsError("expected lines of the form `name: value`")
        return kind(**{str(name): value for name, value in (values or {}).items()})
    except (OSError, yaml.YAMLError, SettingsError) as error:
        raise SettingsError(f"{path}: {' '.join(str(error).split())}") from error

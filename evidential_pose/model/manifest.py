"""Everything in a model file that is not an array."""

from enum import Enum
from itertools import pairwise

from pydantic import Field, model_validator

from evidential_pose.limits import MAX_FEATURES
from evidential_pose.model.declared import Declared, Positive
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.monitoring import Monitoring
from evidential_pose.model.odometry import MotionLimits
from evidential_pose.model.tracking import Tracking
from evidential_pose.settings import LineupSettings

FORMAT_VERSION = 3


class MissHead(Declared):
    """Log odds of a miss = offset + slope * those of the Student-t, at some covariance sizes."""

    sizes: tuple[float, ...] = Field(min_length=2, max_length=64)
    offsets: tuple[float, ...]
    slopes: tuple[Positive, ...]

    @model_validator(mode="after")
    def _is_a_table(self) -> "MissHead":
        rising = all(a < b for a, b in pairwise(self.sizes))
        if not rising or not len(self.sizes) == len(self.offsets) == len(self.slopes):
            raise ValueError("give an offset and a slope for each of the rising sizes")
        return self


class Predictive(Declared):
    """The Student-t that the out-of-fold errors followed, relative to the published covariance."""

    dof: float = Field(ge=0.5, le=1e4)
    scale: float = Field(ge=1e-30, le=1e30)
    head: MissHead | None = None


GAUSSIAN = Predictive(dof=1e4, scale=1)


class Caveat(Enum):
    """What a reference could not show, and a model therefore does not know."""

    STILL = "still"
    FITTED = "fitted"
    DRIFT = "drift"
    UNTRAINED = "untrained"


DRIFT_MEMORY = 5.0
"""Seconds over which drift is averaged, when it is removed."""
CAVEATS = {
    Caveat.STILL: "the reference is the still object's own mean pose, so a constant bias cannot "
    "be seen this way",
    Caveat.FITTED: "an offset was fitted to each recording, which also hides the estimator's bias",
    Caveat.UNTRAINED: "the model is untrained, so nothing has verified its covariance or its flag",
    Caveat.DRIFT: f"the covariance covers only errors faster than {DRIFT_MEMORY:g} s, not drift",
}


class Summary(Declared):
    """What training saw and chose."""

    frames: int
    recordings: dict[str, str]
    """The name of each training recording, by the fingerprint of its content."""
    choice: str
    caveats: tuple[Caveat, ...] = ()
    constant_covariance: tuple[float, ...] = Field(min_length=36, max_length=36)
    """The second moment of the training errors: the baseline that a careful user would set."""


class Manifest(Declared):
    """docs/model-format.md describes it."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    inputs: InputDescription
    lineup: LineupSettings
    tracking: Tracking | None = None
    """For a model that corrects a pose."""
    odometry: MotionLimits | None = None
    """For one of odometry."""
    fusion_gains: tuple[Positive, ...] = Field(default=(), max_length=32)
    """Factors on the covariance of `~/pose_fusion`, for a filter's memory of 1, 2, 4... frames."""
    graph_inputs: tuple[str, ...]
    predictive: Predictive
    novelty_limit: float = Field(gt=0)
    monitoring: Monitoring
    summary: Summary

    @property
    def is_format_1(self) -> bool:
        """Whether the graph is of the first format, and holds its own history and calibration."""
        return self.graph_inputs == ("rows",)

    @model_validator(mode="after")
    def _parts_agree(self) -> "Manifest":
        inputs, tracking = self.inputs, self.tracking
        pose = inputs.takes_pose if self.is_format_1 else tracking or self.odometry
        roles = {"pose": pose, "features": inputs.feature_names, "image": inputs.image}
        if set(inputs.types) != set(filter(roles.get, roles)) or not inputs.types:
            raise ValueError("the inputs do not fit their description")
        if inputs.is_relative != bool(self.odometry) or (tracking and self.odometry):
            raise ValueError("a model of odometry has its limits, and no track")
        if inputs.crop and not (tracking and inputs.image):
            raise ValueError("a crop needs a pose and an image")
        if len(inputs.feature_names) > MAX_FEATURES:
            raise ValueError("there are too many features")
        if tracking and tracking.anchor > len(tracking.spans):
            raise ValueError("the anchor is no span")
        inputs.symmetry()
        return self

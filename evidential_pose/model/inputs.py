"""What a model remembers about its input."""

import math

from pydantic import BaseModel, ConfigDict, Field

from evidential_pose.geometry.planar import EVERY_AXIS, PLANE
from evidential_pose.geometry.symmetry import Symmetry, SymmetryGroup
from evidential_pose.model.declared import Declared
from evidential_pose.model.images import Crop, ImageFormat
from evidential_pose.model.reported import ReportedCovariance

POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
IMAGE = "sensor_msgs/msg/Image"
FLOAT64_ARRAY = "std_msgs/msg/Float64MultiArray"


class Sources(BaseModel):
    """Topics or file names; None leaves the choice to the reader."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pose: str | None = None
    features: str | None = None
    image: str | None = None
    reference: str | None = None
    camera: str | None = None
    depth: str | None = Field(default=None, exclude=True)
    """For a mesh. No model remembers it."""


class InputDescription(Declared):
    """The streams that a model was trained on, and what was normal for them."""

    sources: Sources = Sources()
    types: dict[str, str]
    """The message type of each input role: `pose`, `image`, `features`."""
    camera_type: str = ""
    """That of the camera's pose; empty if the model takes none."""
    feature_names: tuple[str, ...] = ()
    """Empty strings where the features had no names."""
    image: ImageFormat | None = None
    backbone: str = ""
    """The name of a pretrained or a user's network in the graph, which takes the raw pixels."""
    crop: Crop | None = None
    frame_id: str = ""
    child_frame_id: str = ""
    period: float = Field(ge=1e-5, le=1e6)
    """Median seconds between frames."""
    longest_gap: float = Field(gt=0)
    """Seconds after which earlier poses are forgotten."""
    far_from_origin: bool = False
    """The truth was never near the origin."""
    frozen_after: int | None = None
    """Like frames in a row that mean a stuck estimator; None where repeats were normal."""
    symmetries: tuple[Symmetry, ...] = ()
    is_untrained: bool = False
    """Nothing was trained on: any pose stream will do, with or without camera and covariance."""
    is_planar: bool = False
    """The poses vary in x, y and yaw alone."""
    is_relative: bool = False
    """The poses drift, so only the motion between them counts."""
    reported: ReportedCovariance | None = None
    """The estimator's own covariance, if the model takes it: for odometry, the twist's."""

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that the estimator measures."""
        return PLANE if self.is_planar else EVERY_AXIS

    @property
    def numbers_per_frame(self) -> int:
        """The features and pixels of one frame, plus one so that it is never zero."""
        return 1 + len(self.feature_names) + (math.prod(self.image.shape) if self.image else 0)

    @property
    def takes_pose(self) -> bool:
        """Whether the model is given a pose, and need not predict one."""
        return "pose" in self.types

    @property
    def takes_camera(self) -> bool:
        """Whether the camera's pose is used where it is given."""
        return bool(self.camera_type) or self.is_untrained

    def without_image(self) -> "InputDescription":
        """Return the description of a model that does as well with no image."""
        types = {role: kind for role, kind in self.types.items() if role != "image"}
        sources = self.sources.model_copy(update={"image": None})
        changes = {"types": types, "sources": sources, "image": None, "backbone": "", "crop": None}
        return self.model_copy(update=changes)

    def symmetry(self) -> SymmetryGroup:
        """Return the object's symmetry."""
        return SymmetryGroup(self.symmetries)

"""What an estimator emits: one frame live, or a recording's worth in columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.limits import MAX_POSITION, QUATERNION_SLACK
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.records import Records


class Frame(NamedTuple):
    """One output of the estimator."""

    stamp_ns: int
    pose: Sequence[float] | None = None
    """x, y, z, qx, qy, qz, qw."""
    features: Sequence[float] | None = None
    frame_id: str = ""
    fault: Reason = NO_REASON
    """Why the frame is unusable, where its source already knows."""
    image: NDArray[Any] | None = None
    """(h, w, 3) uint8 RGB, (h, w) uint8, or (h, w) depth as uint16 mm or float32 m."""
    camera: Sequence[float] | None = None
    """The pose of `frame_id` in a fixed frame, at this stamp."""
    fixed_frame_id: str = ""
    child_frame_id: str = ""
    """Whose pose it is, where the message says."""
    covariance: ArrayLike | None = None
    """The estimator's own, as 36 entries."""
    twist_covariance: ArrayLike | None = None
    """That of its velocity, which a model of odometry takes instead."""
    intrinsics: Sequence[float] | None = None
    """fx, fy, cx, cy as shares of the image's width and height; else the model's."""
    depth: ArrayLike | None = None
    """For the mesh: (h, w) uint16 mm or float32 m along the optical axis, taken at this stamp."""
    camera_matrix: ArrayLike | None = None
    """The depth image's 3x3 intrinsics, in pixels."""
    depth_camera: Sequence[float] | None = None
    """The pose of the depth image's optical frame in `frame_id`, if that is another frame."""
    sent_ns: int = 0
    """For the node: when the estimator sent it, on the monotonic clock."""
    repeated: bool = False
    """Set by the validator: it says nothing that the frames before did not."""


@dataclass(slots=True)
class Frames:
    """Frames as they came, in `Frame`'s order of fields. A stream that they lack is None."""

    stamps_ns: Ints
    poses: Floats | None = None
    features: Floats | None = None
    frame_ids: Sequence[str] | None = None
    faults: Sequence[Reason] | None = None
    images: NDArray[Any] | None = None
    cameras: Floats | None = None
    """A row of NaN where the camera's pose is not known."""
    fixed_frame_ids: Sequence[str] | None = None
    child_frame_ids: Sequence[str] | None = None
    covariances: NDArray[Any] | None = None
    twist_covariances: NDArray[Any] | None = None
    intrinsics: Floats | None = None
    depths: Sequence[ArrayLike | None] | None = None
    """A recording's are read only when they are needed."""
    camera_matrices: Sequence[ArrayLike | None] | None = None
    depth_cameras: Sequence[Sequence[float] | None] | None = None
    embeddings: Records[Any] | None = None
    """In training: what a frozen backbone made of each frame."""

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> "Frames":
        """Return the numbers of frames that have passed one validator."""
        stamps_ns, poses, features, _, _, images, cameras, _, _, covariances, _, lenses, *_ = zip(
            *frames, strict=True
        )
        return cls(
            np.array(stamps_ns, np.int64),
            _column(poses),
            _column(features),
            images=_column(images, None),
            cameras=_column(cameras),
            covariances=_column(covariances),
            intrinsics=_column(lenses),
        )

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def __iter__(self) -> Iterator[Frame]:
        columns = (getattr(self, field.name) for field in fields(self)[1:-1])
        blanks = Frame._field_defaults.values()
        return map(Frame, self.stamps_ns.tolist(), *map(_rows, Frame._fields[1:], columns, blanks))

    def select(self, rows: slice | Bools | Ints) -> "Frames":
        """Return some of the frames."""

        def some(column: Any) -> Any:
            if isinstance(rows, slice) or isinstance(column, np.ndarray):
                return column[rows]
            return [column[row] for row in np.arange(len(self))[rows]]

        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Frames(**{name: some(v) for name, v in columns.items() if v is not None})

    def reported(self, is_relative: bool) -> Floats | None:
        """Return the estimator's own (n, 36) covariances: of its velocity, or else of its pose."""
        found = self.twist_covariances if is_relative else self.covariances
        return None if found is None else np.reshape(found, (-1, 36))

    @property
    def leading_values(self) -> NDArray[Any]:
        """The poses, or else the images, or else the features, with one row for each frame."""
        values = self.pixels() if self.poses is None else self.poses
        values = self.features if values is None else values
        assert values is not None
        return values.reshape(len(values), -1)

    def pixels(self) -> NDArray[Any] | None:
        """Return the images as one array. A recording's large ones are read only now."""
        images = self.images
        return (
            np.array(list(map(np.asarray, images)))
            if images is not None and images.dtype == object
            else images
        )


def _column(values: Sequence[Any], dtype: type | None = float) -> NDArray[Any] | None:
    return None if values[0] is None else np.array(values, dtype)


def _rows(name: str, column: Any, blank: object) -> Iterable[Any]:
    """Return a field of each frame. Vectors become lists, on which Python is quicker."""
    if column is None:
        return repeat(blank)
    if name in ("pose", "features", "camera", "intrinsics"):
        return chain.from_iterable(column[k : k + 64].tolist() for k in range(0, len(column), 64))
    return column  # type: ignore[no-any-return]


def pose_fault(pose: Sequence[float]) -> Reason:
    """Say why seven numbers are not a pose, if they are not."""
    if len(pose) != 7:
        return Reason(Kind.INVALID, f"the pose has {len(pose)} numbers, not 7")
    x, y, z, qx, qy, qz, qw = pose
    length = math.hypot(qx, qy, qz, qw)
    if length == 0:
        return Reason(Kind.LOST, "the quaternion is all zeros")
    if not math.hypot(x, y, z) < MAX_POSITION:
        return Reason(Kind.INVALID, f"the position is {x:g} {y:g} {z:g}")
    if not abs(length - 1) < QUATERNION_SLACK:
        return Reason(Kind.INVALID, f"the quaternion has length {length:g}")
    return NO_REASON

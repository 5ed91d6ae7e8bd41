"""What a predictor returns: one estimate live, or a recording's worth in columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.errors import SettingsError
from evidential_pose.geometry.ellipsoids import congruent
from evidential_pose.geometry.rotations import compose, pose_in, store, write_matrix
from evidential_pose.kernels import kernel
from evidential_pose.reasons import NO_REASON, Action, Reason

Stream = Literal["pose", "fixed", "fusion"]
"""The rows of `~/pose`, `~/pose_fixed` or `~/pose_fusion`."""
STREAMS: tuple[Stream, ...] = get_args(Stream)


def checked_stream(name: str, has_camera: bool = True, is_relative: bool = False) -> Stream:
    """Refuse a name that is no stream, or a stream that the model does not have."""
    if name not in STREAMS:
        raise SettingsError(f"there is no stream {name!r}; choose from {', '.join(STREAMS)}")
    if name == "fixed" and not has_camera:
        raise SettingsError("the fixed stream needs a model that was trained with --camera")
    if name == "fusion" and is_relative:
        raise SettingsError("a drifting pose cannot be fused; fuse the twist of the pose stream")
    return name


@kernel
def _placed(
    cameras: Floats, poses: Floats, aleatoric: Floats, epistemic: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return poses and their two terms in the fixed frame. The cameras count as exact."""
    placed, axes = np.empty(poses.shape), np.zeros((6, 6))
    first, second = np.empty(aleatoric.shape), np.empty(aleatoric.shape)
    for n in range(len(poses)):
        camera = pose_in(cameras[n])
        store(placed[n], compose(camera, pose_in(poses[n])))
        write_matrix(camera[1], axes[:3, :3])
        write_matrix(camera[1], axes[3:, 3:])
        congruent(axes, aleatoric[n], first[n])
        congruent(axes, epistemic[n], second[n])
    return placed, first, second


class Estimate(NamedTuple):
    """One frame's result. A refused input has no pose and no covariances, and a risk of 1."""

    stamp_ns: int
    risk: float
    reason: Reason
    """Why a human should take over, as `kind: detail`; empty if not."""
    frame_id: str = ""
    pose: Floats | None = None
    covariance: Floats | None = None
    """6x6, along the parent frame's axes: exactly aleatoric + epistemic."""
    aleatoric: Floats | None = None
    epistemic: Floats | None = None
    camera: Floats | None = None
    """The pose of `frame_id` in the fixed frame, if the input had one."""
    fixed_frame_id: str = ""
    action: Action = "call_person"
    fusion_pose: Floats | None = None
    """The measurement for a filter; None where it should not be fused."""
    fusion_terms: Floats | None = None
    """Its aleatoric and its epistemic covariance."""
    twist_frame_id: str | None = None
    """None unless the model is one of odometry."""
    twist: Floats | None = None
    """The mean velocity since the input before, along that pose's axes: m/s, then rad/s."""
    twist_covariance: Floats | None = None

    @property
    def takeover(self) -> bool:
        """Whether a human should take over."""
        return bool(self.reason)

    def in_stream(self, stream: Stream) -> "Estimate":
        """Return the estimate as that stream carries it."""
        has_camera = self.pose is None or self.camera is not None
        if (
            checked_stream(stream, has_camera, self.twist_frame_id is not None) == "pose"
            or self.pose is None
        ):
            return self
        bare = Estimate(self.stamp_ns, self.risk, self.reason, self.frame_id, action=self.action)
        if stream == "fixed":
            given: tuple[Any, ...] = self.camera, self.pose, self.aleatoric, self.epistemic
            pose, aleatoric, epistemic = (v[0] for v in _placed(*(part[None] for part in given)))
        elif self.fusion_terms is None:
            return bare
        else:
            pose, (aleatoric, epistemic) = self.fusion_pose, self.fusion_terms
        return bare._replace(
            frame_id=self.fixed_frame_id if stream == "fixed" else self.frame_id,
            pose=pose,
            covariance=aleatoric + epistemic,
            aleatoric=aleatoric,
            epistemic=epistemic,
        )


@dataclass(frozen=True)
class Estimates:
    """The fields of `Estimate` for n frames. What a frame lacks is NaN."""

    stamps_ns: Ints
    risk: Floats
    reasons: list[Reason]
    frame_ids: list[str]
    poses: Floats
    covariance: Floats
    aleatoric: Floats
    epistemic: Floats
    cameras: Floats
    fixed_frame_ids: list[str]
    actions: list[Action]
    fusion_poses: Floats
    fusion_terms: Floats
    twist_frame_ids: list[str | None]
    twists: Floats
    twist_covariance: Floats
    twist_seconds: Floats
    """The time since the input before."""

    @classmethod
    def refused(cls, stamps_ns: Sequence[int] | Ints) -> "Estimates":
        """Return rows with no estimate, to be filled in."""
        count = len(stamps_ns)
        shapes = {
            **dict.fromkeys(("covariance", "aleatoric", "epistemic", "twist_covariance"), (6, 6)),
            **dict.fromkeys(("poses", "cameras", "fusion_poses"), (7,)),
            "fusion_terms": (2, 6, 6),
            "twists": (6,),
            "twist_seconds": (),
        }
        return cls(
            stamps_ns=np.array(stamps_ns, np.int64),
            risk=np.ones(count),
            reasons=[NO_REASON] * count,
            actions=["call_person"] * count,
            frame_ids=[""] * count,
            fixed_frame_ids=[""] * count,
            twist_frame_ids=[None] * count,
            **{name: np.full((count, *shape), np.nan) for name, shape in shapes.items()},
        )

    @classmethod
    def joined(cls, chunks: Iterable["Estimates"], count: int) -> "Estimates":
        """Join chunks of `count` rows in all."""
        whole, start = cls.refused(np.zeros(count, np.int64)), 0
        for chunk in chunks:
            rows = slice(start, start := start + len(chunk.risk))
            for name, values in vars(chunk).items():
                getattr(whole, name)[rows] = values
        return whole

    def __iter__(self) -> Iterator[Estimate]:
        basics = zip(
            self.stamps_ns.tolist(), self.risk.tolist(), self.reasons, self.frame_ids, strict=True
        )
        answered, placed = self.answered.tolist(), np.isfinite(self.cameras[:, 0]).tolist()
        fusible = np.isfinite(self.fusion_poses[:, 0]).tolist()
        for row, (basic, child) in enumerate(zip(basics, self.twist_frame_ids, strict=True)):
            if not answered[row]:
                yield Estimate(*basic, action=self.actions[row], twist_frame_id=child)
                continue
            yield Estimate(
                *basic,
                pose=self.poses[row],
                covariance=self.covariance[row],
                aleatoric=self.aleatoric[row],
                epistemic=self.epistemic[row],
                camera=self.cameras[row] if placed[row] else None,
                fixed_frame_id=self.fixed_frame_ids[row],
                action=self.actions[row],
                fusion_pose=self.fusion_poses[row] if fusible[row] else None,
                fusion_terms=self.fusion_terms[row] if fusible[row] else None,
                twist_frame_id=child,
                twist=None if child is None else self.twists[row],
                twist_covariance=None if child is None else self.twist_covariance[row],
            )

    @property
    def takeover(self) -> Bools:
        """Where a human should take over."""
        return np.fromiter(map(bool, self.reasons), np.bool_, len(self.reasons))

    @property
    def answered(self) -> Bools:
        """Where there is a pose."""
        return np.isfinite(self.poses[:, 0])

    def in_stream(self, stream: Stream) -> "Estimates":
        """Return the estimates as that stream carries them."""
        has_camera = not np.isnan(self.cameras[self.answered]).any()
        if checked_stream(stream, has_camera, not np.isnan(self.twist_seconds).all()) == "pose":
            return self
        poses, (aleatoric, epistemic) = self.fusion_poses, self.fusion_terms.swapaxes(0, 1)
        if stream == "fixed":
            poses, aleatoric, epistemic = _placed(
                self.cameras, self.poses, self.aleatoric, self.epistemic
            )
        return replace(
            self,
            frame_ids=self.fixed_frame_ids if stream == "fixed" else self.frame_ids,
            poses=poses,
            covariance=aleatoric + epistemic,
            aleatoric=aleatoric,
            epistemic=epistemic,
            cameras=np.full_like(self.cameras, np.nan),
            fusion_poses=np.full_like(self.cameras, np.nan),
        )

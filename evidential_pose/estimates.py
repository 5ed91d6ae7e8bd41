"""What a predictor returns: one estimate live, or a recording's worth in columns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.core.prediction import Prediction, blank_predictions
from evidential_pose.errors import SettingsError
from evidential_pose.reasons import NO_REASON, Action, Reason
from evidential_pose.records import Records

Stream = Literal["pose", "fixed", "fusion"]
"""The rows of `~/pose`, `~/pose_fixed` or `~/pose_fusion`."""
STREAMS: tuple[Stream, ...] = get_args(Stream)
_OPTIONAL = ("pose", "camera", "fixed_pose", "fusion_pose", "twist", "depth_shares")
Decision = tuple[int, float, Reason, Action, str, str, "str | None"]
"""One frame's part of the fields of `Estimates`, down to `twist_frame_ids`."""


def checked_stream(name: str, has_camera: bool = True, is_relative: bool = False) -> Stream:
    """Refuse a name that is no stream, or a stream that the model does not have."""
    if name not in STREAMS:
        raise SettingsError(f"there is no stream {name!r}; choose from {', '.join(STREAMS)}")
    if name == "fixed" and not has_camera:
        raise SettingsError("the fixed stream needs a model that was trained with --camera")
    if name == "fusion" and is_relative:
        raise SettingsError("a drifting pose cannot be fused; fuse the twist of the pose stream")
    return name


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
    fixed_pose: Floats | None = None
    fixed_terms: Floats | None = None
    """The aleatoric and the epistemic covariance in the fixed frame."""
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
    depth_shares: Floats | None = None
    """Of the part's near side: what the depth supports, hides and sees through."""
    is_confirmed: bool = False
    """The depth shows the part here, and has refined the pose."""
    is_contradicted: bool = False

    @property
    def takeover(self) -> bool:
        """Whether a human should take over."""
        return bool(self.reason)

    @classmethod
    def of(cls, decision: Decision, predictions: Records[Prediction], row: int = 0) -> "Estimate":
        """Return a decision with its prediction, whose arrays it shares."""
        stamp_ns, risk, reason, action, frame_id, fixed_frame_id, twist_frame_id = decision
        one = np.asarray(predictions)[row, ...]
        pose, camera, fixed, fusion, twist, shares = [
            None if math.isnan((values := one[name]).item(0)) else values for name in _OPTIONAL
        ]
        return cls(
            stamp_ns,
            risk,
            reason,
            frame_id,
            pose,
            None if pose is None else one["covariance"],
            None if pose is None else one["aleatoric"],
            None if pose is None else one["epistemic"],
            camera,
            fixed_frame_id,
            fixed,
            None if fixed is None else one["fixed_terms"],
            action,
            fusion,
            None if fusion is None else one["fusion_terms"],
            twist_frame_id,
            twist,
            None if twist is None else one["twist_covariance"],
            shares,
            one["is_confirmed"].item(),
            one["is_contradicted"].item(),
        )


class _Column:
    """A field of the predictions, as an attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, estimates: "Estimates", _: type) -> NDArray[Any]:
        return estimates.predictions[self._name]


@dataclass(slots=True)
class Estimates:
    """The fields of `Estimate` for n frames. What a frame lacks is NaN."""

    stamps_ns: Ints
    risk: Floats
    reasons: list[Reason]
    actions: list[Action]
    frame_ids: list[str]
    fixed_frame_ids: list[str]
    twist_frame_ids: list[str | None]
    predictions: Records[Prediction]

    poses, covariance = _Column("pose"), _Column("covariance")
    aleatoric, epistemic = _Column("aleatoric"), _Column("epistemic")
    cameras, fusion_poses = _Column("camera"), _Column("fusion_pose")
    fusion_terms = _Column("fusion_terms")
    twists, twist_covariance = _Column("twist"), _Column("twist_covariance")
    twist_seconds = _Column("seconds")
    """The time since the input before."""
    depth_shares = _Column("depth_shares")
    is_confirmed, is_contradicted = _Column("is_confirmed"), _Column("is_contradicted")

    @classmethod
    def of(cls, decisions: Sequence[Decision], predictions: Records[Prediction]) -> "Estimates":
        """Return decisions with their predictions."""
        stamps_ns, risks, *words = map(list, zip(*decisions, strict=True))
        return cls(np.array(stamps_ns, np.int64), np.array(risks), *words, predictions)  # type: ignore[call-arg, arg-type]

    @classmethod
    def refused(cls, stamps_ns: Sequence[int] | Ints) -> "Estimates":
        """Return rows with no estimate, to be filled in."""
        count = len(stamps_ns)
        words: list[Any] = [[word] * count for word in (NO_REASON, "call_person", "", "", None)]
        return cls(np.array(stamps_ns, np.int64), np.ones(count), *words, blank_predictions(count))  # type: ignore[call-arg]

    @classmethod
    def joined(cls, chunks: Iterable["Estimates"], count: int) -> "Estimates":
        """Join chunks of `count` rows in all."""
        whole, start = cls.refused(np.zeros(count, np.int64)), 0
        for chunk in chunks:
            rows = slice(start, start := start + len(chunk.risk))
            for field in fields(cls):
                getattr(whole, field.name)[rows] = getattr(chunk, field.name)
        return whole

    def __iter__(self) -> Iterator[Estimate]:
        return map(self.row, range(len(self.reasons)))

    def row(self, index: int) -> Estimate:
        """Return one frame's."""
        numbers = self.stamps_ns.item(index), self.risk.item(index)
        words = self.reasons[index], self.actions[index], self.frame_ids[index]
        frames = self.fixed_frame_ids[index], self.twist_frame_ids[index]
        return Estimate.of((*numbers, *words, *frames), self.predictions, index)

    @property
    def takeover(self) -> Bools:
        """Where a human should take over."""
        return np.fromiter(map(bool, self.reasons), np.bool_, len(self.reasons))

    @property
    def answered(self) -> Bools:
        """Where there is a pose."""
        return np.asarray(np.isfinite(self.poses[:, 0]))

    def in_stream(self, stream: Stream) -> "Estimates":
        """Return the estimates as that stream carries them."""
        if stream == "pose":
            return self
        has_camera = not np.isnan(self.cameras[self.answered]).any()
        checked_stream(stream, has_camera, is_relative=any(self.twist_seconds > 0))
        carried = blank_predictions(len(self.reasons))
        carried["pose"] = self.predictions[f"{stream}_pose"]
        terms = np.where(
            carried["pose"][:, :1, None, None] < np.inf, self.predictions[f"{stream}_terms"], np.nan
        )
        carried["aleatoric"], carried["epistemic"] = terms.swapaxes(0, 1)
        carried["covariance"] = terms.sum(1)
        for name in ("depth_shares", "is_confirmed", "is_contradicted"):
            carried[name] = self.predictions[name]
        frame_ids = self.fixed_frame_ids if stream == "fixed" else self.frame_ids
        return replace(self, frame_ids=frame_ids, predictions=carried)

"""What a predictor returns: one estimate live, or a recording's worth in columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Bools, Floats, Ints


class Estimate(NamedTuple):
    """One frame's result. A refused input has no pose and no covariances, and a risk of 1."""

    stamp_ns: int
    risk: float
    reason: str
    """Why a human should take over, as `kind: detail`; empty if not."""
    frame_id: str = ""
    pose: Floats | None = None
    covariance: Floats | None = None
    """6x6, along the parent frame's axes: exactly aleatoric + epistemic."""
    aleatoric: Floats | None = None
    epistemic: Floats | None = None

    @property
    def takeover(self) -> bool:
        """Whether a human should take over."""
        return bool(self.reason)


@dataclass(frozen=True)
class Estimates:
    """The fields of `Estimate` for n frames. Refused inputs have NaN poses and covariances."""

    stamps_ns: Ints
    risk: Floats
    reasons: list[str]
    frame_ids: list[str]
    poses: Floats
    covariance: Floats
    aleatoric: Floats
    epistemic: Floats

    @classmethod
    def joined(cls, chunks: Iterable["Estimates"], count: int) -> "Estimates":
        """Join chunks of `count` rows in all."""
        numbers = np.empty(count, np.int64), np.empty(count)
        matrices = (np.empty((count, 6, 6)) for _ in range(3))
        whole = cls(*numbers, [""] * count, [""] * count, np.empty((count, 7)), *matrices)
        start = 0
        for chunk in chunks:
            rows = slice(start, start := start + len(chunk.risk))
            for name, values in vars(chunk).items():
                getattr(whole, name)[rows] = values
        return whole

    def __iter__(self) -> Iterator[Estimate]:
        basics = zip(
            self.stamps_ns.tolist(), self.risk.tolist(), self.reasons, self.frame_ids, strict=True
        )
        arrays = zip(self.poses, self.covariance, self.aleatoric, self.epistemic, strict=True)
        for answered, basic, rest in zip(self.answered.tolist(), basics, arrays, strict=True):
            yield Estimate(*basic, *rest) if answered else Estimate(*basic)

    @property
    def takeover(self) -> Bools:
        """Where a human should take over."""
        return np.fromiter(map(bool, self.reasons), np.bool_, len(self.reasons))

    @property
    def answered(self) -> Bools:
        """Where there is a pose."""
        return np.isfinite(self.poses[:, 0])

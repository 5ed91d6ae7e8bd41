"""A recording once it is read."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.frames import Frames
from evidential_pose.inputs.description import Sources
from evidential_pose.recordings.interpolation import interpolate
from evidential_pose.recordings.track import Track


def feature_keys(names: tuple[str, ...]) -> list[str]:
    """Return the names as they are compared: case, spaces and underscores do not count."""
    return [name.casefold().replace(" ", "").replace("_", "") for name in names]


@dataclass(frozen=True)
class Recording:
    """The estimator's frames, and the truth if it was recorded."""

    path: Path
    frames: Frames
    sources: Sources
    types: dict[str, str]
    """The message type of each input role."""
    feature_names: tuple[str, ...]
    reference: Track | None
    notes: tuple[str, ...] = ()
    """What the user should know about the reading."""

    @property
    def frame_id(self) -> str:
        """The usual parent frame of the poses, or else of the reference; empty for text files."""
        names = (
            self.frames.frame_ids
            if "pose" in self.types
            else self.reference and self.reference.frame_ids
        )
        return next((name for name, _ in Counter(names or ()).most_common() if name), "")

    def fingerprint(self) -> str:
        """Identify the recording by its content, whatever its name or container."""
        values = self.frames.leading_values
        return hashlib.sha256(values.astype(np.float32).tobytes()).hexdigest()[:16]

    def reference_poses(self, max_gap: float) -> Floats:
        """Return the true pose of each frame, or NaN where it is not known."""
        if self.reference is None:
            raise RecordingError(f"{self.path} has no reference pose; name one with --reference")
        values = self.reference.values.copy()
        values[list(self.reference.faults)] = np.nan
        stamps = self.frames.stamps_ns
        truth = interpolate(self.reference.times_ns, values, stamps, max_gap)
        if np.isnan(truth).all():
            raise RecordingError(
                f"{self.path}: no frame has a reference within {max_gap:g} s. The frames span "
                f"{_span(stamps)} and the reference {_span(self.reference.times_ns)}; "
                "check the clocks, and max_reference_gap"
            )
        return truth


def _span(stamps_ns: Ints) -> str:
    return f"{stamps_ns.min() / NS_PER_SECOND:.3f} to {stamps_ns.max() / NS_PER_SECOND:.3f} s"

"""A recording once it is read."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidential_pose.arrays import Bools, Floats
from evidential_pose.frames import Frames
from evidential_pose.model.inputs import Sources
from evidential_pose.recordings.series import Series

STILL = "still:"
"""Before a reference: it is the pose of a moving camera, and the object stands still."""
DEPTH = "depth"
"""As a reference: the poses that the depth confirms."""


def feature_keys(names: tuple[str, ...]) -> list[str]:
    """Return the names as they are compared: case, spaces and underscores do not count."""
    return [name.casefold().replace(" ", "").replace("_", "") for name in names]


def _usual(names: Sequence[str] | None) -> str:
    return next((name for name, _ in Counter(names or ()).most_common() if name), "")


@dataclass(frozen=True)
class Recording:
    """The estimator's frames, and the truth if it was recorded."""

    path: Path
    frames: Frames
    sources: Sources
    types: dict[str, str]
    """The message type of each input role."""
    feature_names: tuple[str, ...]
    reference: Series | None
    notes: tuple[str, ...] = ()
    """What the user should know about the reading."""
    camera_type: str = ""
    unconfirmed: Bools | None = None
    """If the depth is the reference: the frames whose image left their truth open."""
    reference_bias: Floats | None = None
    """And the (6,) variances of that reference's own bias, along the parent's axes."""

    @property
    def frame_id(self) -> str:
        """The usual parent frame of the poses, or else of the reference; empty for text files."""
        return _usual(self.frames.frame_ids) if "pose" in self.types else self.reference_frame_id

    @property
    def reference_frame_id(self) -> str:
        """The usual parent frame of the reference; empty for text files."""
        return _usual(self.reference.frame_ids) if self.reference else ""

    @property
    def is_reference_fixed(self) -> bool:
        """Whether the reference is given in the camera's fixed frame, and not in the poses' own."""
        fixed = {name.lstrip("/") for name in self.frames.fixed_frame_ids or ()}
        ours, theirs = self.frame_id.lstrip("/"), self.reference_frame_id.lstrip("/")
        return bool(ours and theirs) and theirs in fixed - {ours}

    def fingerprint(self) -> str:
        """Identify the recording by its content, whatever its name or container."""
        values = self.frames.leading_values
        return hashlib.sha256(values.astype(np.float32).tobytes()).hexdigest()[:16]

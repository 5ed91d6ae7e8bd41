"""What a network is shown of some frames, and where its answer leads from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.arrays import Arrays
from evidential_pose.frames import Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.inputs import InputDescription
from evidential_pose.records import Floats2, Floats6, Floats7, Matrix6, Records, by_name, zeros

CHUNK_NUMBERS, CHUNK_FRAMES = 2**19, 512
"""A batch of this size stays in the processor's cache."""


class Context:
    """What the stages after the network need to know of a frame."""

    anchor: Floats7  # The pose that the network's step leads from, in the camera's frame.
    axes: Matrix6  # The rotation from the axes of all steps to the camera's.
    given: Floats6  # The step to the input.
    has_input: bool
    noise_gains: Floats2  # Times the reported stds are over training's highest, less one.
    camera: Floats7  # NaN where there is none.
    fault: int
    is_refused: bool


class Features(NamedTuple):
    """A batch on its way to the network."""

    inputs: Arrays
    """All that a graph may take, by name."""
    contexts: Records[Any]
    """Of `Context`, or of a subclass."""


class Tracker:
    """Turns valid frames into features. This one, for a model with no pose input, has no past."""

    def __init__(self, inputs: InputDescription) -> None:
        self._inputs, self._is_untrained = inputs, inputs.is_untrained

    def reset(self) -> None:
        """Forget the past."""

    def add(self, frames: Frames) -> Features:
        """Take the next frames. A single frame's features may be overwritten by the next one's."""
        inputs, contexts = self._follow(frames)
        contexts["camera"] = np.nan if frames.cameras is None else frames.cameras
        inputs = inputs | own_inputs(frames, self._inputs)
        if self._is_untrained and frames.covariances is not None:
            inputs["covariance"] = frames.covariances
        if reported := self._inputs.reported:
            inputs["stated"], gains = reported.read(frames.covariances, contexts["axes"])
            contexts["noise_gains"] = gains - 1
        return Features(inputs, contexts)

    def _follow(self, frames: Frames) -> Features:
        contexts = zeros(Context, len(frames))
        contexts["anchor"], contexts["axes"] = IDENTITY, np.eye(6)
        return Features({}, contexts)


def own_inputs(frames: Frames, trained: InputDescription) -> Arrays:
    """Return the frames' features and images. A backbone's graph cuts and converts its own."""
    inputs: Arrays = {} if frames.features is None else {"features": frames.features}
    if frames.embeddings is not None:
        inputs |= by_name(frames.embeddings)
    if frames.images is None or (images := frames.pixels()) is None:
        return inputs
    pixels = images.reshape(*images.shape[:3], -1)
    if not trained.backbone:
        return inputs | {"image": pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")}
    if trained.crop and frames.poses is not None:
        inputs["box"] = trained.crop.boxes(frames.poses, frames.intrinsics)
    return inputs | {"pixels": pixels}


def chunk_size(trained: InputDescription) -> int:
    """Return how many frames to take through the stages at once."""
    return min(max(CHUNK_NUMBERS // trained.numbers_per_frame, 8), CHUNK_FRAMES)


def tracked(track: Tracker, frames: Frames, size: int) -> Iterator[tuple[slice, Features]]:
    """Yield the features of a new track's frames, in batches of this size."""
    track.reset()
    for start in range(0, len(frames), size):
        yield (rows := slice(start, start + size)), track.add(frames.select(rows))

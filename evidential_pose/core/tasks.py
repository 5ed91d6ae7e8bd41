"""What a model does with its frames. A task shows the network a view, and reads its answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Arrays, Floats, Ints, Records, by_name
from evidential_pose.core.calibration import Terms, apply_calibration
from evidential_pose.core.track.records import PLACE
from evidential_pose.core.track.track import Track
from evidential_pose.errors import ModelError
from evidential_pose.frames import Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.tracking import Tracking
from evidential_pose.reasons import Reason
from evidential_pose.settings import TakeoverSettings

CHUNK_NUMBERS, CHUNK_FRAMES = 2**19, 512
"""A chunk of this size stays in the processor's cache."""
OUTPUTS = {
    "point": (6,),
    **dict.fromkeys(("noise", "evidential", "propagated"), (6, 6)),
    **dict.fromkeys(("novelty", "size", "tail"), (1,)),
}
"""The shapes for one frame. They are checked, because kernels check no bounds."""


class View(NamedTuple):
    """Some frames as the network sees them."""

    inputs: Arrays
    """All that a graph may take, by name."""
    places: Records
    """Where its steps lead from."""
    louder: Floats | None = None
    """(n, 6): how many times the estimator's own stds are over the highest in training."""
    refused: Mapping[int, Reason] = {}
    """Frames that the task has left out of the others."""

    def rows(self) -> Ints:
        """Return which of the frames are in view."""
        return np.delete(np.arange(len(self.places) + len(self.refused)), list(self.refused))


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


class Task(ABC):
    """The stages around the network. It takes screened frames of one object, in order."""

    def __init__(self, inputs: InputDescription) -> None:
        self._inputs, self._symmetry = inputs, inputs.symmetry()
        self.settings = TakeoverSettings()
        self._outputs: Arrays | None = None

    def reset(self) -> None:  # noqa: B027
        """Forget the past."""

    @abstractmethod
    def view(self, frames: Frames) -> View:
        """Take the frames, and return what the network is to see of them."""

    def predict(self, view: View, outputs: Arrays, calibration: Calibration) -> Records:
        """Return predictions from the graph's outputs."""
        if outputs is not self._outputs:  # An engine gives single frames the same arrays each time.
            shapes = {name: (len(view.places), *shape) for name, shape in OUTPUTS.items()}
            if {name: values.shape for name, values in outputs.items()} != shapes:
                raise ModelError("the model's graph does not give the terms of a pose; train anew")
            self._outputs, self._terms = outputs, Terms(**outputs)
        terms = self._terms
        if view.louder is not None:
            terms = replace(
                terms, noise=terms.noise * view.louder[:, None] * view.louder[..., None]
            )
        return apply_calibration(calibration, view.places, terms, self._symmetry.free_axis)

    def _with_own(self, frames: Frames, marks: Arrays, places: Records) -> View:
        """Return the view of these marks, and of all else that the frames bring."""
        inputs = marks | own_inputs(frames, self._inputs)
        if not self._inputs.reported:
            return View(inputs, places)
        inputs["stated"], louder = self._inputs.reported.read(frames.covariances, places["axes"])
        return View(inputs, places, louder)


class Regress(Task):
    """Predicts the pose from features or an image, as a step from the parent frame."""

    def view(self, frames: Frames) -> View:
        places = np.zeros(len(frames), PLACE)
        places["anchor"], places["axes"] = IDENTITY, np.eye(6)
        return View(own_inputs(frames, self._inputs), places)


class Correct(Task):
    """Corrects an estimator's pose by its track."""

    def __init__(self, inputs: InputDescription, tracking: Tracking) -> None:
        super().__init__(inputs)
        self._track = Track(tracking, inputs)

    def reset(self) -> None:
        self._track.reset()

    def view(self, frames: Frames) -> View:
        assert frames.poses is not None
        marks, places = self._track.add(frames.stamps_ns, frames.poses, frames.cameras)
        return self._with_own(frames, marks, places)

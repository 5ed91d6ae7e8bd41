"""Correct an estimator's pose by its track."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from evidential_pose.arrays import Floats
from evidential_pose.core.track.track import Track
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import mask_of
from evidential_pose.learning.augmentation import augmented_copies, grounded
from evidential_pose.learning.crossfit.members import Problem
from evidential_pose.learning.crossfit.optimise import Advance
from evidential_pose.learning.dataset import Run
from evidential_pose.learning.fit_track import fit_tracking
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.head.correction import CONTEXT, Correction
from evidential_pose.learning.head.fit_correction import (
    CORRECTION_SHAPE,
    fit_constant_model,
    fit_correction,
)
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.held_out import FLOORS
from evidential_pose.learning.tasks.base import Examples, Fitted, Training
from evidential_pose.model.tracking import Tracking

OWN = ("features", "magnitudes", "image", "stated", "look")
WINDOW = ("timing", "history", "changes", "range")
TRACK = (*WINDOW, "gaps", "spans")
DESCRIBED = (*TRACK, "aspect", "features", "look", "scene", "image", "stated")
EVERYTHING = {"the track and the viewpoint": (*TRACK, *OWN, "aspect")}
RECENT = {"the recent poses and the viewpoint": (*WINDOW, *OWN, "aspect")}
NO_TRACK = {"features": OWN}
WATCHED = ("features", "image", "scene")
"""What can make an input unfamiliar. The poses' place, motion and noise are the monitor's."""


class CorrectTraining(Training):
    """The network learns from the recordings, and from copies of them augmented."""

    @cached_property
    def _tracking(self) -> Tracking:
        return fit_tracking(self.runs, self.inputs)

    @property
    def _from_the_input(self) -> Tracking:
        return self._tracking.model_copy(update={"anchor": 0, "axes": ("parent", "parent")})

    def fit(self, advance: Advance) -> list[Fitted]:
        return [self._learned(advance), self._constant()]

    def _learned(self, advance: Advance) -> Fitted:
        size = float(np.median(np.linalg.norm(self.baseline()[:, :3], axis=1)))
        copies = augmented_copies(self.runs, size, np.random.default_rng(self.settings.seed))
        if self.inputs.is_planar:
            copies = list(map(grounded, copies))
        examples, steps = self.stepped(self._tracking, [*self.runs, *copies])
        count = sum(int(run.known.sum()) for run in self.runs)
        encoder, problem, network = self._prepared(examples, steps)
        # The first is preferred. Without the camera, long spans serve only an object at rest.
        choices = EVERYTHING | RECENT if self._tracking.follows_camera else RECENT | EVERYTHING
        masks = {name: self.mask(encoder, groups) for name, groups in (choices | NO_TRACK).items()}
        members, choice = fit_correction(
            network, problem, count, masks, self.settings.effort, advance
        )
        translation, rotation = self._tracking.axes
        return Fitted(
            f"{choice}, {translation} axes for translation, {rotation} axes for rotation",
            encoder,
            members,
            examples.first(count),
            problem.select(slice(count)),
            to_step=torch.clone,
            tracking=self._tracking,
            floors=FLOORS,
        )

    def _constant(self) -> Fitted:
        examples, steps = self.stepped(self._from_the_input, self.runs)
        encoder, problem, network = self._prepared(examples, steps)
        return Fitted(
            "a constant covariance",
            encoder,
            fit_constant_model(network, problem),
            examples,
            problem,
            to_step=torch.clone,
            tracking=self._from_the_input,
        )

    def fit_thesis(self, advance: Advance) -> list[Fitted]:
        examples, steps = self.stepped(self._from_the_input, self.runs)
        target = poses.moved(poses.IDENTITY, steps)
        fitted = self.thesis_on(Encoder(examples.inputs, DESCRIBED), examples, target, advance)
        return [fitted._replace(tracking=self._from_the_input)]

    def baseline(self) -> Floats:
        return np.concatenate([run.errors(self.inputs.symmetry())[run.known] for run in self.runs])

    def stepped(self, tracking: Tracking, runs: Sequence[Run]) -> tuple[Examples, Floats]:
        """Return the examples, and the (n, 6) steps from their anchors to the truth."""
        examples = self.examples(Track(tracking, self.inputs), runs)
        anchors, symmetry = examples.contexts["anchor"], self.inputs.symmetry()
        truth = symmetry.nearest(examples.truth, anchors)
        # The error about a free axis is exactly zero, and fitting that would swamp the other five.
        size = np.median(np.linalg.norm(poses.error(truth, anchors)[:, 3:], axis=1))
        spins = np.random.default_rng(0).normal(0, size / 2, (len(truth), 1)) * symmetry.free_axis
        truth = poses.compose(truth, poses.moved(poses.IDENTITY, np.c_[0 * spins, spins]))
        steps = (poses.error(truth, anchors)[:, None] @ examples.contexts["axes"])[:, 0]
        steps *= mask_of(self.inputs.axes)
        return examples._replace(truth=truth), steps.astype(np.float32)

    def _prepared(
        self, examples: Examples, steps: Floats
    ) -> tuple[Encoder, Problem, EvidentialNetwork]:
        encoder = Encoder(examples.inputs, DESCRIBED, CONTEXT)
        sizes = examples.inputs["candidates"].shape[-1], encoder.groups.count("magnitudes")
        network = EvidentialNetwork(
            self.backbone(encoder, CORRECTION_SHAPE), lambda width, _: Correction(width, *sizes)
        ).to(self.device)
        network.evidence.watch(self.mask(encoder, WATCHED))
        network.scale.count_only(self.inputs.axes)
        return encoder, self.problem(encoder, examples, steps), network

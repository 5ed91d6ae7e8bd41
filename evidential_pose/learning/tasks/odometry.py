"""Learn the error of an odometry's motion from one pose to the next."""

from functools import cached_property

import numpy as np
import torch

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import TrainingError
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import sums_of
from evidential_pose.geometry.planar import mask_of
from evidential_pose.learning.constant import MIN_STD, fit_constant
from evidential_pose.learning.crossfit.members import (
    Problem,
    fit_evidence,
    stacked,
    team_of,
    training_rows,
)
from evidential_pose.learning.crossfit.optimise import Advance, Schedule, optimise
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.head.fit_correction import linear_bias
from evidential_pose.learning.head.motion import CONTEXT, MotionNetwork, StepCorrection
from evidential_pose.learning.head.scale import START_DOF
from evidential_pose.learning.tasks.base import Examples, Fitted, Training
from evidential_pose.model.odometry import HORIZON, MotionLimits, frames_in
from evidential_pose.odometry.steps import RECENT, Steps

DESCRIBED = ("pace", "speeds", "changes", "jerks", "by_axis", "features", "stated")
SHAPE, STEPS, BATCH_FRAMES = (64, 2, 0.1), 400, 1024
"""Width, depth and dropout; then the steps, and the frames in each."""
BLUR = 0.3
"""Standard deviations of noise on each input, lest the network tell the recordings apart."""
LEAST_WINDOW = 10
"""Steps. In fewer, the input's own noise would be fitted as a bias that depends on the motion."""
OVERLAP = 5
"""Windows that each frame is in."""
LEVEL, SPEED_MARGIN = 0.995, 1.25
"""Speeds and innovations are ordinary up to this quantile, and speeds by this margin more."""
SIDEWAYS, SLOWEST = 0.1, 0.1
"""Every axis is allowed this share of the fastest of its block, and at least this m/s or rad/s."""


class OdometryTraining(Training):
    """Its examples are steps: the anchor is the estimator's, and the truth is the reference's."""

    @cached_property
    def _motion(self) -> MotionLimits:
        seconds = np.concatenate([np.diff(run.frames.stamps_ns) for run in self.runs])
        seconds = (seconds[:, None] / NS_PER_SECOND).clip(self.inputs.period / 2)
        true = np.concatenate([poses.steps(run.truth) for run in self.runs])
        given = np.concatenate([poses.steps(run.given) for run in self.runs])
        true, given = (poses.error(steps, poses.IDENTITY) / seconds for steps in (true, given))
        changes = np.linalg.norm(np.diff(given, axis=0).reshape(-1, 2, 3), axis=2)
        translation, rotation = (
            np.median(c[c > MIN_STD]) if c.max() > MIN_STD else 1.0 for c in changes.T
        )
        units = float(translation), float(rotation)
        steps, innovations = Steps(self.inputs, MotionLimits(units=units)), []
        for run in self.runs:
            steps.reset()
            contexts = steps.add(run.frames).contexts[1:]
            innovations.append(
                contexts["innovation"] / contexts["seconds"][:, None].clip(self.inputs.period)
            )
        sizes = np.linalg.norm(np.concatenate(innovations).reshape(-1, 2, 3), axis=2)
        largest = np.quantile(sizes, LEVEL, 0).clip(units)
        steady = np.nanquantile(np.abs(sums_of(true, RECENT)) / RECENT, LEVEL, 0).reshape(2, 3)
        least = np.maximum(SIDEWAYS * steady.max(1), SLOWEST)[:, None]
        fastest = SPEED_MARGIN * np.maximum(steady, least) + largest[:, None]
        return MotionLimits(
            units=units, largest_innovation=largest.tolist(), fastest=fastest.ravel().tolist()
        )

    @cached_property
    def _examples(self) -> Examples:
        return self.examples(Steps(self.inputs, self._motion), self.runs)

    @cached_property
    def _errors(self) -> Floats:
        errors = poses.error(self._examples.truth, self._examples.contexts["anchor"])
        return errors * mask_of(self.inputs.axes)

    def baseline(self) -> Floats:
        return sums_of(self._errors, frames_in(HORIZON, self.inputs.period))

    def fit(self, advance: Advance) -> list[Fitted]:
        examples = self._examples
        encoder = Encoder(examples.inputs, DESCRIBED, CONTEXT)
        problem = self.problem(encoder, examples, self._errors.astype(np.float32))
        size = examples.inputs["motion"].shape[1]
        network = MotionNetwork(
            self.backbone(encoder, SHAPE), lambda width, _: StepCorrection(width, size)
        ).to(self.device)
        network.evidence.watch(self.mask(encoder, ["features"]))
        network.scale.count_only(self.inputs.axes)
        network.blur.fill_(BLUR)
        windows = self._windows(problem)
        members, constant = (_started(network, windows) for _ in range(2))
        batch = max(BATCH_FRAMES // windows.x.shape[1], 16)
        schedule = Schedule(round(STEPS * self.settings.effort), batch)
        optimise([members], MotionNetwork.loss, *stacked([windows]), schedule, advance)
        teams = {"a network on the recent motion": members, "a constant covariance": constant}
        for member in constant:
            member.used.copy_(member.evidence.watched[:, 0])
        for team in teams.values():
            fit_evidence(team, problem)
        return [
            Fitted(choice, encoder, team, examples, problem, torch.clone, odometry=self._motion)
            for choice, team in teams.items()
        ]

    def fit_thesis(self, advance: Advance) -> list[Fitted]:
        raise TrainingError("the thesis's method does not serve odometry; leave `method` out")

    def _windows(self, problem: Problem) -> Problem:
        """Return stretches of the horizon's length, each within one fold."""
        count = max(frames_in(HORIZON, self.inputs.period), LEAST_WINDOW)
        starts = torch.arange(max(len(problem.x) - count + 1, 0))[:: max(count // OVERLAP, 1)]
        rows = (starts[:, None] + torch.arange(count)).to(self.device)
        folds = problem.folds[rows]
        windows = problem.select(rows[(folds == folds[:, :1]).all(1)])
        if len(windows.folds[:, 0].unique()) < len(problem.folds.unique()):
            raise TrainingError("odometry is learned from whole seconds of motion; record more")
        return windows._replace(folds=windows.folds[:, 0])


@torch.no_grad()
def _started(network: MotionNetwork, windows: Problem) -> list[MotionNetwork]:
    """Return members that begin at the best linear bias and constant noise of their rows."""
    errors, motion = windows.target.sum(1), windows.context["motion"].sum(1)
    # The sizes are robust: a ridge is only as good as the units that it is applied in.
    units = motion.abs().quantile(0.9, 0) + MIN_STD
    slopes = linear_bias(motion / units, errors, windows.folds) / units[:, None]
    # A translation that goes with the rotation may be the reference's lever arm. It stays noise.
    units[3:6] = torch.inf
    slopes[..., :3] = (linear_bias(motion / units, errors, windows.folds) / units[:, None])[..., :3]
    members = team_of(network, windows)
    for (member, rows), slope in zip(training_rows(members, windows.folds), slopes, strict=True):
        _, factor, dof = fit_constant(errors[rows] - motion[rows] @ slope)
        member.scale.start_from(factor / windows.x.shape[1] ** 0.5, dof, START_DOF)
        member.mean.get_buffer("linear").copy_(slope)
    return members

"""Score a twist by the motion that it adds up to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.metrics import gate, size_of
from evidential_pose.evaluation.scored import joined
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids, sums_of
from evidential_pose.geometry.planar import mask_of
from evidential_pose.model.odometry import HORIZON, frames_in

HORIZONS = (0.2, 1.0, 3.0, 10.0)
"""Seconds."""


class Steps(NamedTuple):
    """Motion along the earlier pose's axes, for the frames that have a twist and a truth."""

    rows: Ints
    true: Floats
    given: Floats
    found: Floats
    covariance: Floats
    reported: Floats
    """The estimator's own covariance; NaN if it has none."""

    def summed(self, count: int) -> "Steps":
        """Return the sums of so many steps, at the row of the last."""
        return Steps(self.rows[count - 1 :], *(sums_of(values, count) for values in self[1:]))


class Journey:
    """The twists of one recording beside its truth."""

    def __init__(self, frames: Frames, estimates: Estimates, truth: Floats) -> None:
        assert frames.poses is not None
        self._estimates, self._known = estimates, np.isfinite(truth[:, 0])
        rows = np.flatnonzero(estimates.answered)
        seconds, order = estimates.twist_seconds[rows], np.argsort(frames.stamps_ns, kind="stable")
        since = frames.stamps_ns[rows] - np.rint(seconds * NS_PER_SECOND).astype(np.int64)
        before = order[np.searchsorted(frames.stamps_ns[order], since)]
        true, given = (
            poses.error(poses.compose(poses.inverse(path[before]), path[rows]), poses.IDENTITY)
            for path in (truth, frames.poses)
        )
        reported, squares = frames.reported(True), seconds[:, None, None] ** 2
        own = np.nan if reported is None else reported[rows].reshape(-1, 6, 6)
        found = estimates.twists[rows] * seconds[:, None]
        covariance = estimates.twist_covariance[rows] * squares
        steps = Steps(rows, true, given, found, covariance, own * squares * np.ones((6, 6)))
        self._steps = Steps._make(values[np.isfinite(true + given).all(1)] for values in steps)
        self._period = float(np.median(seconds)) if len(rows) else HORIZON

    def over(self, seconds: float) -> Steps:
        """Return the motion over the time before each frame."""
        return self._steps.summed(frames_in(seconds, self._period))

    def as_poses(self) -> tuple[Estimates, Frames, Floats]:
        """Return the estimates, input and truth of the horizon's motion, to be scored as poses.

        Each error is laid at the identity, so that its axes stay the robot's own.
        """
        sums, estimates = self.over(HORIZON), self._estimates
        blank = Estimates.refused(estimates.stamps_ns)
        truth, given, reported = blank.poses.copy(), blank.poses.copy(), blank.covariance.copy()
        truth[self._known & ~estimates.answered] = blank.poses[sums.rows] = poses.IDENTITY
        truth[sums.rows] = poses.moved(poses.IDENTITY, sums.true - sums.found)
        given[sums.rows] = poses.moved(poses.IDENTITY, sums.given - sums.found)
        blank.covariance[sums.rows], reported[sums.rows] = sums.covariance, sums.reported
        decided = {name: getattr(estimates, name) for name in ("risk", "reasons", "actions")}
        frames = Frames(estimates.stamps_ns, given, covariances=reported)
        return replace(blank, **decided), frames, truth


def horizons(journeys: Sequence[Journey], axes: Sequence[int]) -> list[dict[str, Any]]:
    """Return the figures of each horizon. The constant is fitted to these very errors."""
    rows = []
    for seconds in HORIZONS:
        sums = joined([journey.over(seconds) for journey in journeys])
        if not len(sums.rows):
            continue
        errors, given = ((sums.true - steps) * mask_of(axes) for steps in (sums.found, sums.given))
        ours = ellipsoids(errors, sums.covariance, axes)
        constant = ellipsoids(given, given.T @ given / len(given) + 1e-12 * np.eye(6), axes)
        sizes = np.median(np.linalg.norm(np.reshape([given, errors], (2, -1, 2, 3)), axis=3), 1)
        rows.append(
            {
                "seconds": seconds,
                "input_error": sizes[0].tolist(),
                "output_error": sizes[1].tolist(),
                "coverage": float((ours.distances <= gate(len(axes))).mean()),
                "sharpness": size_of(*constant) / max(size_of(*ours), 1e-12),
            }
        )
    return rows

"""Estimates beside the truth, frame by frame, without their matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Singles
from evidential_pose.estimates import Estimates
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.geometry.planar import mask_of, only_on, supplied
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.takeover.box import Box

ColumnsT = TypeVar("ColumnsT", bound=tuple[Any, ...])


class Scored(NamedTuple):
    """One row for each frame that has a reference. A refused frame has NaN errors."""

    seconds: Floats
    errors: Singles
    """Along the parent's axes."""
    body_errors: Singles
    input_errors: Singles
    distances: Singles
    """Squared Mahalanobis distances."""
    log_radii: Singles
    """Logs of the ellipsoids' geometric mean radii."""
    own_distances: Singles
    """These two are the same for the input, by the estimator's own covariance."""
    own_log_radii: Singles
    stds: Singles
    term_stds: Singles
    """(n, 2, 2): aleatoric and epistemic, each as the RMS over position and over rotation."""
    risk: Singles
    takeover: Bools
    calls: Bools
    """Where a person is called."""
    missed: Bools
    input_missed: Bools

    def select(self, rows: Bools | slice) -> "Scored":
        """Return the marked rows."""
        return Scored._make(column[rows] for column in self)

    @property
    def answered(self) -> Bools:
        """Where there is an estimate."""
        return np.isfinite(self.distances)


def score_frames(
    estimates: Estimates,
    frames: Frames,
    truth: Floats,
    box: Box,
    symmetry: SymmetryGroup,
    axes: Sequence[int],
) -> Scored:
    """Compare with the truth, on some of the parent's axes."""
    known = np.isfinite(truth[:, 0])
    rows, counted = known & estimates.answered, mask_of(axes)
    truth, output = truth[rows], estimates.poses[rows]
    given = output if frames.poses is None else frames.poses[rows]
    errors, input_errors = (
        poses.error(symmetry.nearest(truth, pose), pose) * counted for pose in (output, given)
    )
    free = symmetry.free_covariance(output)  # It is published as unconstrained, and not scored.
    covariance = only_on(axes, estimates.covariance[rows] - free)
    reported = frames.reported(False)
    reported = np.zeros((len(truth), 36)) if reported is None else reported[rows]
    reported = np.where(supplied(reported)[:, counted].all(1, keepdims=True), reported, np.nan)
    own = ellipsoids(input_errors, reported.reshape(-1, 6, 6), axes)
    body_errors = poses.in_body(errors, output)
    terms = np.stack([estimates.aleatoric[rows] - free, estimates.epistemic[rows]], 1)
    sums = (terms.diagonal(0, 2, 3) * counted).reshape(-1, 2, 2, 3).sum(-1)

    def spread(values: NDArray[np.floating]) -> Singles:
        full = np.full((known.sum(), *values.shape[1:]), np.nan, np.float32)
        full[rows[known]] = values.clip(-1e30, 1e30)
        return full

    def misses(in_body: Floats) -> Bools:
        return spread(box.misses(in_body).astype(np.float32)) > 0

    distances, log_radii = ellipsoids(errors, covariance, axes)
    return Scored(
        seconds=estimates.stamps_ns[known] / NS_PER_SECOND,
        errors=spread(errors),
        body_errors=spread(body_errors),
        input_errors=spread(input_errors),
        distances=spread(distances),
        log_radii=spread(log_radii),
        own_distances=spread(own.distances),
        own_log_radii=spread(own.log_radii),
        stds=spread(np.sqrt(covariance.diagonal(0, 1, 2))),
        term_stds=spread(np.sqrt(sums / counted.reshape(2, 3).sum(1).clip(1))),
        risk=estimates.risk[known].astype(np.float32),
        takeover=estimates.takeover[known],
        calls=(np.array(estimates.actions) == "call_person")[known],
        missed=misses(body_errors),
        input_missed=misses(poses.in_body(input_errors, given)),
    )


def joined(parts: Sequence[ColumnsT]) -> ColumnsT:
    """Join the rows of named tuples of columns."""
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def end_to_end(recordings: Sequence[Scored]) -> Scored:
    """Join recordings on one time axis that starts at zero and never runs backwards."""
    steps = [np.diff(part.seconds, prepend=part.seconds[:1]).clip(0) for part in recordings]
    return joined(recordings)._replace(seconds=np.cumsum(np.concatenate(steps)))

"""Estimates beside the truth, frame by frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose import poses
from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates
from evidential_pose.recordings import Recording


class Scored(NamedTuple):
    """The frames that have both an estimate and a reference. Errors are along the parent's axes."""

    seconds: Floats
    errors: Floats
    input_errors: Floats
    distances: Floats
    """Squared Mahalanobis distances."""
    log_radii: Floats
    """Logs of the ellipsoids' geometric mean radii."""
    stds: Floats
    """(n, 3, 6): total, aleatoric and epistemic."""
    risk: Floats
    takeover: Bools
    missed: Bools
    input_missed: Bools


def ellipsoids(errors: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Return squared Mahalanobis distances and log mean radii."""
    factors = np.linalg.cholesky(covariances)
    white = np.linalg.solve(factors, errors[..., None])
    return (white**2).sum((-1, -2)), np.log(np.diagonal(factors, 0, -2, -1)).mean(-1)


def score_frames(recording: Recording, estimates: Estimates, truth: Floats, box: Floats) -> Scored:
    """Compare with the truth. `box` maps an error along the object's axes to half-widths."""
    known = estimates.answered & np.isfinite(truth[:, 0])
    if not known.any():
        raise RecordingError(
            f"{recording.path}: no frame has both an estimate and a reference; "
            f"the last was refused as {estimates.reasons[-1]!r}"
        )
    truth, output = truth[known], estimates.poses[known]
    given = output if recording.frames.poses is None else recording.frames.poses[known]
    errors, input_errors = poses.error(truth, output), poses.error(truth, given)
    matrices = (estimates.covariance, estimates.aleatoric, estimates.epistemic)
    return Scored(
        (estimates.stamps_ns[known] - estimates.stamps_ns.min()) / NS_PER_SECOND,
        errors,
        input_errors,
        *ellipsoids(errors, estimates.covariance[known]),
        np.sqrt(np.stack([np.diagonal(matrix, 0, 1, 2)[known] for matrix in matrices], 1)),
        estimates.risk[known],
        estimates.takeover[known],
        np.asarray(np.abs(poses.in_body(errors, output) @ box.T).max(1) > 1),
        np.asarray(np.abs(poses.in_body(input_errors, given) @ box.T).max(1) > 1),
    )


def pool(parts: Sequence[Scored]) -> Scored:
    """Join recordings end to end."""
    starts = np.cumsum([0, *(part.seconds.max() for part in parts)])
    shifted = [
        p._replace(seconds=p.seconds + start) for p, start in zip(parts, starts, strict=False)
    ]
    return Scored._make(np.concatenate(columns) for columns in zip(*shifted, strict=True))

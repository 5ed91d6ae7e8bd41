"""Measure how far the errors of `~/pose_fusion` fail to average out. No torch."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from evidential_pose.arrays import Floats
from evidential_pose.core.fusion import Fusion
from evidential_pose.core.prediction import Prediction
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import fused_distances
from evidential_pose.learning.dataset import BLOCK, Run
from evidential_pose.model.manifest import Manifest
from evidential_pose.records import Records

LEVEL = 0.96
"""Of the weighted means. Long ones are few, so the level is a little over the 95% that is meant."""
LEAST_WINDOWS = 12
"""Lengths of which there are fewer separate windows are not measured."""
NEW_RUN = 12.0
"""A gain that still grows at the longest length comes from offsets that last a whole run. A new
run's may well exceed all of a few, so with k runs that part is added this over k times more."""


def fusion_gains(
    manifest: Manifest, runs: Sequence[Run], predictions: Records[Prediction]
) -> tuple[float, ...]:
    """Return the gains, from monitored predictions for the runs' frames that have a truth."""
    fusion, inputs = Fusion(manifest.model_copy(update={"fusion_gains": ()})), manifest.inputs
    lengths = [2**power for power in range(BLOCK.bit_length())]
    found, start = [], 0
    for run in (run.select(run.known) for run in runs):
        part = predictions[start : (start := start + len(run.truth))]
        fusion.reset()
        fusion.weigh(part, 1)
        sent = np.isfinite(part["fusion_pose"][:, 0])
        measured, covariances = part["measured"][sent], part["fusion_terms"].sum(1)[sent]
        errors = poses.error(inputs.symmetry().nearest(run.truth[sent], measured), measured)
        found.append(fused_distances(errors, covariances, inputs.axes, lengths))
    gains = []
    for length, parts in zip(lengths, zip(*found, strict=True), strict=True):
        if len(distances := np.concatenate(parts)) < LEAST_WINDOWS * length:
            break
        gains.append(np.nanquantile(distances, LEVEL) / chdtri(len(inputs.axes), 0.05) + 1e-9)
    counts = np.array([run.known.sum() for run in runs])
    return tuple(_with_margin(gains, counts / counts.sum()).tolist())


def _with_margin(measured: Sequence[float], shares: Floats) -> Floats:
    """Return gains for 1, 2, 4... frames, from runs that hold these shares of the frames."""
    gains = np.maximum.accumulate(measured)  # A filter may forget sooner than it is allowed to.
    if len(gains) < 2:
        return gains
    lengths = 2 ** np.arange(len(gains))
    offsets = lengths * (gains[-1] - gains[-2]) / lengths[-2]
    raised = np.minimum(gains + NEW_RUN * (shares**2).sum() * offsets, lengths)
    return np.asarray(np.maximum(gains, raised))

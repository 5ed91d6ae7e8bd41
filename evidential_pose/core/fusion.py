"""The measurement for a filter that takes each message as independent.

It is the input less its bias. Its error is the output's plus its distance from the output, and
its covariance grows by as much as such errors fail to average out within the filter's memory.
"""

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.prediction import Prediction
from evidential_pose.geometry.ellipsoids import cholesky, squared_distance
from evidential_pose.geometry.rotations import minus, pose_in, store
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Caveat, Manifest
from evidential_pose.records import Records

MEMORY = 16
"""Frames over which the input's scatter about the output is averaged."""
SHRINKAGE = 0.5
"""Of that scatter's correlations, which so few frames show poorly."""
OUTLIER = 30.0
"""A squared distance by that scatter and the output's covariance. Noise is there 1 in 25,000."""


class Fusion:
    """Follows the predictions of one run."""

    def __init__(self, manifest: Manifest) -> None:
        self._gains, self._novelty_limit = manifest.fusion_gains, manifest.novelty_limit
        self._unseen = np.array(manifest.monitoring.unseen_bias)
        self._drifts = Caveat.DRIFT in manifest.summary.caveats
        self._scatter, self._count = np.zeros((6, 6)), np.zeros(1)
        self._horizon = 0

    def reset(self) -> None:
        """Forget the past."""
        self._scatter[:] = self._count[:] = 0

    def gain(self, horizon: int) -> float:
        """Return the factor on the covariance. Beyond what was measured, errors never average."""
        gains = self._gains or (1.0,)
        lengths = 2 ** np.arange(len(gains))
        return float(max(horizon / lengths[-1], 1) * np.interp(horizon, lengths, gains))

    def weigh(self, predictions: Records[Prediction], horizon: int) -> None:
        """Fill in the measurement of each monitored prediction that a filter may fuse."""
        if horizon != self._horizon:
            self._horizon, self._gain = horizon, self.gain(horizon)
            self._lasting = max(horizon - self._gain, 0) * self._unseen
        if not self._drifts:
            state = self._scatter, self._count
            _weigh(*state, self._gain, self._lasting, self._novelty_limit, predictions)


@kernel
def _weigh(
    scatter: Floats,
    count: Floats,
    gain: float,
    lasting: Floats,
    novelty_limit: float,
    predictions: Records[Prediction],
) -> None:
    scratch = np.empty((14, 6))
    total, factor, apart, white = scratch[:6], scratch[6:12], scratch[12], scratch[13]
    for one in predictions:
        if not one.is_usable:
            continue
        store(apart, minus(pose_in(one.pose), pose_in(one.measured)))
        for i in range(6):
            for j in range(6):
                total[i, j] = one.covariance[i, j] + scatter[i, j]
        if not cholesky(total, factor):
            continue
        distance = squared_distance(factor, apart, white)
        is_healthy = not (one.fault or one.weights.any() or one.novelty > novelty_limit)
        if is_healthy and distance < OUTLIER:
            store(one.fusion_pose, pose_in(one.measured))
        count[0] += 1
        rate, share = 1 / min(count[0], MEMORY), OUTLIER / max(distance, OUTLIER)
        for i in range(6):
            for j in range(i + 1):
                product = apart[i] * apart[j]
                counted = share * product * (1.0 if i == j else 1 - SHRINKAGE)
                scatter[i, j] = scatter[j, i] = scatter[i, j] + rate * (counted - scatter[i, j])
                noise = gain * (one.aleatoric[i, j] + scatter[i, j] + product)
                one.fusion_terms[0, i, j] = one.fusion_terms[0, j, i] = noise
                one.fusion_terms[1, i, j] = one.fusion_terms[1, j, i] = gain * one.epistemic[i, j]
            one.fusion_terms[1, i, i] += lasting[i]

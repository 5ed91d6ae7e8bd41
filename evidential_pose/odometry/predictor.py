"""From an odometry's poses to a twist, and to the risk of the last second's motion."""

from collections.abc import Sequence

import numpy as np

from evidential_pose.core.network import Network
from evidential_pose.core.prediction import (
    JUMP,
    NO_PREDICTIONS,
    Prediction,
    is_usable,
    mark_unmeasured,
)
from evidential_pose.frames import Frame
from evidential_pose.geometry.planar import UNMEASURED
from evidential_pose.geometry.rotations import length, minus, pose_in, store, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.model.odometry import HORIZON, frames_in
from evidential_pose.odometry.steps import StepContext, Steps
from evidential_pose.reasons import NO_REASON, Reason
from evidential_pose.records import Floats6, Matrix6, Records, zeros
from evidential_pose.serving import BasePredictor, Served


class Past:
    """A step within the horizon."""

    seconds: float
    sudden: Floats6
    covariance: Matrix6


class OdometryPredictor(BasePredictor):
    """Corrects each step. A step that is no motion of the robot's is refused."""

    _count: int

    def serve(self, frames: Sequence[Frame], stale: Reason = NO_REASON) -> Served:
        checked, valid = self._validator.check(frames)
        predictions = NO_PREDICTIONS
        if valid:
            contexts, predictions = self._predict(valid)
            self._count = _as_twists(self._past, self._count, contexts, predictions)
            mark_unmeasured(predictions, self.model.manifest.inputs.axes)
        return self.supervisor.decide(frames, checked, predictions, stale)

    def _make_stages(self) -> None:
        inputs, limits = self.model.manifest.inputs, self.model.manifest.odometry
        assert limits
        self._track, self._network = Steps(inputs, limits), Network(self.engine)

    def reset(self) -> None:
        super().reset()
        self._past = zeros(Past, frames_in(HORIZON, self.model.manifest.inputs.period))
        self._count = 0


@kernel
def _as_twists(
    past: Records[Past],
    count: int,
    contexts: Records[StepContext],
    predictions: Records[Prediction],
) -> int:
    """Turn predictions of steps into twists. The pose goes on as it came, with no claim.

    Return how many steps `past` has been given by then.
    """
    factor = np.empty((6, 6))
    for row in range(len(contexts)):
        context, one = contexts[row], predictions[row]
        one.fault_size = length(vector_at(context.innovation, 0))
        one.is_usable = not context.is_refused and is_usable(one, factor)
        if not one.is_usable:
            continue
        kept, count = past[count % len(past)], count + 1
        kept.seconds = one.seconds = context.seconds
        store(one.twist, minus(pose_in(one.pose), pose_in(context.anchor)))
        store(one.pose, pose_in(context.input))
        seconds, one.weights[JUMP] = 0.0, 1.0
        for earlier in past:
            seconds += earlier.seconds
        for i in range(6):
            one.twist[i] = (context.step[i] + context.share * one.twist[i]) / context.seconds
            kept.sudden[i] = context.share * context.sudden[i]
            for earlier in past:
                one.offsets[JUMP, i] += earlier.sudden[i]
            for j in range(6):
                kept.covariance[i, j] = context.share * (one.covariance[i, j] + context.extra[i, j])
                for earlier in past:
                    one.in_body[i, j] += earlier.covariance[i, j] * max(HORIZON / seconds, 1.0)
                one.twist_covariance[i, j] = kept.covariance[i, j] / context.seconds**2
                one.aleatoric[i, j] = one.epistemic[i, j] = (i == j) * UNMEASURED / 2
                one.covariance[i, j] = (i == j) * UNMEASURED
    return count

"""The odometry task: from poses to a twist, and to the risk of the last second's motion."""

import numpy as np

from evidential_pose.arrays import Arrays, Record, Records, by_name, records
from evidential_pose.core.prediction import is_usable
from evidential_pose.core.tasks import Task, View
from evidential_pose.core.validate import LATE
from evidential_pose.frames import Frames
from evidential_pose.geometry.planar import UNMEASURED
from evidential_pose.geometry.rotations import NO_ROTATION, minus, pose_in, store
from evidential_pose.kernels import kernel
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.odometry import HORIZON, Motion, frames_in
from evidential_pose.odometry import steps
from evidential_pose.reasons import Kind, Reason

REFUSALS = {
    steps.FIRST: Reason(Kind.STARTING, "a velocity takes two poses"),
    steps.TOO_SOON: LATE,
    steps.FROZE: Reason(Kind.FROZEN, "the pose stopped dead, faster than the robot can brake"),
    steps.DIVERGED: Reason(Kind.DIVERGED, "the velocity is far beyond any in training"),
}


class Odometry(Task):
    """Corrects each step. A step that is no motion of the robot's is refused."""

    def __init__(self, inputs: InputDescription, motion: Motion) -> None:
        super().__init__(inputs)
        self._state = np.zeros(1, steps.STATE)
        for name, value in (dict(motion) | dict(inputs)).items():
            if name in (steps.STATE.names or ()):
                self._state[name] = value
        recent = np.dtype([("seconds", "f8"), ("leap", "f8", 6), ("covariance", "f8", (6, 6))])
        self._recent, self._count = np.zeros(frames_in(HORIZON, inputs.period), recent), 0

    def reset(self) -> None:
        self._state["has_pose"] = False
        self._recent.fill(0)

    def view(self, frames: Frames) -> View:
        assert frames.poses is not None
        marks, places = records(len(frames), steps.MARKS), records(len(frames), steps.STEP)
        steps.follow(self._state, frames.stamps_ns.copy(), frames.poses.copy(), marks, places)
        refused = {row: _refusal(places[row]) for row in places["verdict"].nonzero()[0].tolist()}
        if refused:
            kept = places["verdict"] == steps.MOVES
            frames, marks, places = frames.select(kept), marks[kept], places[kept]
        return self._with_own(frames, by_name(marks), places)._replace(refused=refused)

    def predict(self, view: View, outputs: Arrays, calibration: Calibration) -> Records:
        predictions = super().predict(view, outputs, calibration)
        _as_twists(self._recent, self._count, view.places, predictions)
        self._count += len(predictions)
        return predictions


def _refusal(place: Record) -> Reason:
    metres, radians = np.linalg.norm(place["leap"].reshape(2, 3), axis=1)
    detail = f"the pose leapt by {metres:.3g} m and {radians:.3g} rad, as when odometry is reset"
    return REFUSALS.get(place["verdict"]) or Reason(Kind.JUMP, detail)


@kernel
def _as_twists(recent: Records, count: int, places: Records, predictions: Records) -> None:
    """Turn predictions of steps into twists. The pose goes on as it came, with no claim."""
    factor = np.empty((6, 6))
    for row in range(len(places)):
        place, one = places[row], predictions[row]
        for i in range(6):
            for j in range(6):
                one.covariance[i, j] += place.extra[i, j]
        one.usable = is_usable(one, factor)
        if not one.usable:
            continue
        kept = recent[(count + row) % len(recent)]
        kept.seconds, one.seconds = place.seconds, place.seconds
        store(one.twist, minus(pose_in(one.pose), ((0.0, 0.0, 0.0), NO_ROTATION)))
        store(one.pose, pose_in(place.input))
        seconds = 0.0
        for earlier in recent:
            seconds += earlier.seconds
        for i in range(6):
            one.twist[i] /= place.seconds
            kept.leap[i] = place.sudden[i]
            for earlier in recent:  # The guard measures it by the tolerance.
                one.leap[i] += earlier.leap[i]
            for j in range(6):
                kept.covariance[i, j], total = one.covariance[i, j], 0.0
                for earlier in recent:
                    total += earlier.covariance[i, j]
                one.in_body[i, j] = total * max(HORIZON / seconds, 1.0)
                one.twist_covariance[i, j] = one.covariance[i, j] / place.seconds**2
                one.aleatoric[i, j] = one.epistemic[i, j] = (i == j) * UNMEASURED / 2
                one.covariance[i, j] = (i == j) * UNMEASURED

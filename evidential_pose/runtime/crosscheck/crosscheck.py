"""One object's cross-check. Its memory is allocated once, and never grows."""

import numpy as np

from evidential_pose.arrays import Floats, Ints, Records
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.geometry.rotations import compose, pose_in
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Manifest
from evidential_pose.runtime.crosscheck.doubt import settle
from evidential_pose.runtime.crosscheck.past import follow, restarts
from evidential_pose.runtime.crosscheck.records import MEASURES, STATE
from evidential_pose.runtime.frames import Frames
from evidential_pose.runtime.prediction import is_usable


class CrossCheck:
    """Follows the frames and the predictions of one run. It knows no tolerance."""

    def __init__(self, manifest: Manifest) -> None:
        self._follows_camera = bool(manifest.tracking and manifest.tracking.follows_camera)
        self._symmetry, self._state = manifest.inputs.symmetry(), np.zeros(1, STATE)
        for name, values in (*manifest.normal, ("period", manifest.inputs.period)):
            self._state[name] = values
        self._state["follows_camera"] = self._follows_camera
        self._scratch = np.zeros((15, 7))

    def reset(self) -> None:
        """Forget the past."""
        self._state["seen"] = 0

    def amend(self, frames: Frames, predictions: Records) -> Records:
        """Amend the predictions in place, and return what was measured of each.

        Where the model takes no pose, its own output is followed instead.
        """
        given = predictions["pose"] if frames.poses is None else frames.poses
        cameras = frames.cameras if self._follows_camera else None
        cameras = IDENTITY[None] if cameras is None else cameras
        rows = frames.stamps_ns.copy(), given.copy(), cameras.copy()  # One layout to compile for.
        measures, symmetry = np.zeros(len(frames), MEASURES), self._symmetry
        memory = self._state, self._scratch, symmetry.look_alikes, symmetry.free_axis
        _amend(*memory, *rows, predictions, measures)
        return measures


@kernel
def _amend(
    states: Records,
    scratch: Floats,
    look_alikes: Floats,
    free_axis: Floats,
    stamps_ns: Ints,
    poses: Floats,
    cameras: Floats,
    predictions: Records,
    measures: Records,
) -> None:
    state = states[0]
    for row in range(len(predictions)):
        one, found = predictions[row], measures[row]
        one.usable = is_usable(one, scratch[:6])
        if not one.usable:
            continue
        given, camera = pose_in(poses[row]), pose_in(cameras[row % len(cameras)])
        if one.slip[0] or one.slip[1] or stamps_ns[row] < state.stamps_ns[0]:
            state.seen = 0
        one.restarted = restarts(state, given)
        pose, output = compose(camera, given), compose(camera, pose_in(one.pose))
        follow(
            state, stamps_ns[row], pose, output, camera[1], look_alikes, free_axis, scratch, found
        )
        settle(state, one, found, free_axis, scratch)
        one.usable = is_usable(one, scratch[:6])

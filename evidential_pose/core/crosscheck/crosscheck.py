"""One object's cross-check. Its memory is allocated once, and never grows."""

import numpy as np

from evidential_pose.arrays import Floats, Ints, Record, Records, records
from evidential_pose.core.crosscheck.doubt import settle
from evidential_pose.core.crosscheck.health import (
    HEALTH,
    effect,
    leave_place,
    suspect,
    watch,
)
from evidential_pose.core.crosscheck.leaps import HOP_RATE
from evidential_pose.core.crosscheck.learning import learn
from evidential_pose.core.crosscheck.past import follow, restarts
from evidential_pose.core.crosscheck.records import MEASURES, STATE
from evidential_pose.core.prediction import is_usable
from evidential_pose.frames import Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.geometry.rotations import (
    Pose,
    compose,
    length,
    plus,
    pose_in,
    rotate,
    scaled,
    store,
    vector_at,
)
from evidential_pose.kernels import kernel
from evidential_pose.model.manifest import Manifest

CALM = 4.0
"""An input shows the camera's health while its noise is within this multiple of the usual."""


class CrossCheck:
    """Follows the frames and the predictions of one run. It knows no tolerance."""

    def __init__(self, manifest: Manifest) -> None:
        self._follows_camera = bool(manifest.tracking and manifest.tracking.follows_camera)
        self._symmetry, self._state = manifest.inputs.symmetry(), np.zeros(1, STATE)
        self._declared = dict(manifest.normal) | {
            "period": manifest.inputs.period,
            "follows_camera": self._follows_camera,
            "learns": manifest.inputs.is_untrained,
        }
        self._scratch, self._health = np.zeros((15, 7)), np.zeros(1, HEALTH)
        noise = np.sqrt(manifest.normal.noise)
        self._stds = noise[:2].max(), manifest.tracking.scatter[1] if manifest.tracking else 1.0
        self.start()

    def start(self) -> None:
        """Forget all that the stream has shown."""
        self._state.view(np.uint8).fill(0)
        for name, values in self._declared.items():
            self._state[name] = values
        self.trust_the_camera()

    def trust_the_camera(self) -> None:
        """Forget what the views have shown of its health."""
        self._health.view(np.uint8).fill(0)
        self._health["limit"], self._health["stds"] = self._state["view_limit"], self._stds

    def speeds(self) -> Floats:
        """Return the metres and the radians by which the output has moved of late, in a second."""
        moved = np.linalg.norm(self._state["dragged"].reshape(2, 3), axis=1)
        return np.asarray(moved * max(HOP_RATE, 1 / self._state["seen"][0]) / self._state["period"])

    def stride(self) -> Floats | None:
        """Return the metres and radians that a robot goes between two poses, if these are its."""
        return None if self._state["is_seen"][0] else np.array(self._state["stride"][0])

    def reset(self) -> None:
        """Forget the object's past."""
        self._state["seen"] = 0

    def amend(self, frames: Frames, predictions: Records) -> Records:
        """Amend the predictions in place, and return what was measured of each.

        Where the model takes no pose, its own output is followed instead.
        """
        given = predictions["pose"] if frames.poses is None else frames.poses
        cameras = frames.cameras if self._follows_camera else None
        cameras = IDENTITY[None] if cameras is None else cameras
        rows = frames.stamps_ns.copy(), given.copy(), cameras.copy()  # One layout to compile for.
        measures, symmetry = records(len(predictions), MEASURES), self._symmetry
        memory = (
            self._state,
            self._health,
            self._scratch,
            symmetry.symmetry_rotations,
            symmetry.free_axis,
        )
        _amend(*memory, *rows, predictions, measures)
        return measures


@kernel
def _measure(one: Record) -> None:
    pose = pose_in(one.pose)
    shift, turn = (
        scaled(vector_at(one.departure, 0), -1.0),
        scaled(vector_at(one.departure, 3), -1.0),
    )
    store(one.measured, plus(pose, rotate(pose[1], shift), rotate(pose[1], turn)))


@kernel
def _check_camera(
    state: Record, health: Record, stamp_ns: int, camera: Pose, one: Record, found: Record
) -> None:
    """Fill in how far a fault of the camera moves the object, if the views show one."""
    leap = found.leaps[:3].max() > state.leap_limits[:3].min()
    if state.seen == 1 or found.after_gap or leap:
        leave_place(health)
    is_calm = found.sudden[:3].sum() < CALM * state.noise[:3].sum()
    watch(health, stamp_ns, camera, vector_at(one.measured, 0), is_calm)
    found.disagreement = health.excess
    if health.is_faulty:
        found.camera_bias = length(effect(health))
        one.faults[suspect(health)] = found.camera_bias


@kernel
def _amend(
    states: Records,
    healths: Records,
    scratch: Floats,
    symmetry_rotations: Floats,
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
        _measure(one)
        given, camera = pose_in(poses[row]), pose_in(cameras[row % len(cameras)])
        if one.slip[0] or one.slip[1] or stamps_ns[row] < state.stamps_ns[0]:
            state.seen = 0
        one.restarted = restarts(state, given)
        pose, output = compose(camera, given), compose(camera, pose_in(one.pose))
        follow(
            state,
            stamps_ns[row],
            pose,
            output,
            camera[1],
            symmetry_rotations,
            free_axis,
            scratch,
            found,
        )
        one.in_step = state.seen > 1 and not state.is_seen
        for half in range(2):
            one.in_step &= length(vector_at(found.step, 3 * half)) <= state.stride[half]
        if state.follows_camera:
            _check_camera(state, healths[0], stamps_ns[row], camera, one, found)
        settle(state, one, found, free_axis, scratch)
        if state.learns:
            learn(state, given, found)
        one.usable = is_usable(one, scratch[:6])

"""Refuse what is not a frame that the model can take."""

import math
from collections.abc import Sequence

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.core.repeats import Repeats
from evidential_pose.frames import Frame, Frames, pose_fault
from evidential_pose.limits import LOOP_NS, MAX_FEATURE, MAX_STAMP_NS, NEAR_ORIGIN
from evidential_pose.model.inputs import InputDescription
from evidential_pose.reasons import NO_REASON, Kind, Reason

STUCK_FRAMES, STUCK_SECONDS = 4, 0.15
"""Frames may share a stamp for this long, as they do under a simulated clock that ticks slowly."""
TILTED = 1e-4
"""Of a quaternion. A planar estimator has no roll or pitch at all."""
LONGEST_LENS = 100.0
"""Image sizes. Intrinsics that add up to more are in pixels."""
FURTHEST = 100.0
"""Metres at which a camera finds an object."""
PLACEHOLDER = np.eye(6).ravel().tolist()
"""A covariance that an estimator writes when it has none."""
LATE = Reason(Kind.LATE, "the stamp is older than the last one")


def watched(frame: Frame) -> Sequence[float]:
    """Return the numbers that stay the same when the frame's source is stuck."""
    if frame.pose is not None:
        return frame.pose
    if frame.image is not None:
        return [hash(np.asarray(frame.image).tobytes())]
    return () if frame.features is None else frame.features


class Validator:
    """Checks the frames of one run in order."""

    def __init__(self, trained: InputDescription) -> None:
        self._trained, self._feature_count = trained, len(trained.feature_names)
        self._takes_pose = trained.takes_pose
        self.is_robot = False
        self._has_camera: bool | None = None if trained.is_untrained else bool(trained.camera_type)
        self._stamp_ns: int | None = None
        self._position: Sequence[float] | None = None
        self._child, self._repeats = trained.child_frame_id, Repeats(trained.period)
        self._stuck_after = max(STUCK_FRAMES, STUCK_SECONDS / trained.period)

    def check(self, frames: Sequence[Frame]) -> tuple[list[Frame | Reason], Frames | None]:
        """Return each frame or its refusal, and the frames that passed, in columns."""
        checked = list(map(self, frames))
        passed = [frame for frame in checked if isinstance(frame, Frame)]
        return checked, Frames.of(passed) if passed else None

    def __call__(self, frame: Frame) -> Frame | Reason:
        """Return the streams that the model takes, with the image shrunk, or else the refusal."""
        trained, stamp_ns = self._trained, frame.stamp_ns
        if frame.fault:
            return Reason.of(frame.fault)
        if not -MAX_STAMP_NS <= stamp_ns < MAX_STAMP_NS:
            return Reason(Kind.INVALID, "the stamp is beyond what ROS can hold")
        pose = features = image = camera = covariance = lens = None
        if self._takes_pose:
            pose = frame.pose
            if fault := self._check_pose(frame):
                return fault
        if self._feature_count and (fault := self._check_features(features := frame.features)):
            return fault
        if size := trained.image:
            image = None if frame.image is None else np.asarray(frame.image)
            if fault := size.fault(image):
                return fault
        if self._stamp_ns is not None and 0 < self._stamp_ns - stamp_ns <= LOOP_NS:
            return LATE
        if self._has_camera is None:  # The first frame shows whether this stream has one.
            self._has_camera = frame.camera is not None
        if self._has_camera and (fault := self._check_camera(camera := frame.camera)):
            return fault
        if size and image is not None:
            image = size.shrink(image)
        if trained.crop:
            lens = trained.crop.intrinsics if frame.intrinsics is None else frame.intrinsics
            if len(lens) != 4 or not (min(lens[:2]) > 0 and sum(map(abs, lens)) < LONGEST_LENS):
                return Reason(Kind.INVALID, "give the intrinsics as 4 shares of the image's size")
        if trained.is_untrained or trained.reported:
            given = frame.twist_covariance if trained.is_relative else frame.covariance
            reported = np.zeros(36) if given is None else np.ravel(given)
            if reported.shape != (36,):
                return Reason(Kind.INVALID, f"the covariance has {reported.size} numbers, not 36")
            is_supplied = given is not None and reported.tolist() != PLACEHOLDER
            covariance = reported * float(is_supplied)
        passed = Frame(
            stamp_ns,
            pose,
            features,
            image=image,
            camera=camera,
            covariance=covariance,
            intrinsics=lens,
            depth=frame.depth,
            camera_matrix=frame.camera_matrix,
            depth_camera=frame.depth_camera,
        )
        self._stamp_ns, self._position = stamp_ns, None if pose is None else pose[:3]
        return self._unless_stuck(passed)

    def _unless_stuck(self, frame: Frame) -> Frame | Reason:
        repeats, frozen_after = self._repeats, self._trained.frozen_after
        repeats.add(frame.stamp_ns, watched(frame))
        if repeats.stamps >= self._stuck_after:
            detail = f"the stamps have stopped advancing, at {frame.stamp_ns / NS_PER_SECOND:.3f} s"
            return Reason(Kind.STALE, detail)
        if frozen_after is None or not repeats.values:
            return frame._replace(repeated=True) if repeats.stamps else frame
        if repeats.values + 1 >= frozen_after and not (self.is_robot and repeats.could_stop):
            return Reason(Kind.REPEATING, f"{frozen_after} or more like inputs in a row")
        return frame._replace(repeated=True)

    def _check_pose(self, frame: Frame) -> Reason:
        trained = self._trained
        if frame.pose is None:
            return Reason(Kind.INVALID, "the model needs a pose")
        if fault := pose_fault(frame.pose):
            return fault
        if not any(frame.pose[:3]) and self._is_far_from_origin():
            return Reason(Kind.LOST, "the position is exactly 0")
        if (
            trained.is_untrained
            and "optical" in frame.frame_id
            and not 0 < frame.pose[2] < FURTHEST
        ):
            cause = "as if in millimetres" if frame.pose[2] > 0 else "behind the camera"
            return Reason(Kind.INVALID, f"z is {frame.pose[2]:g} m, {cause}")
        if trained.is_planar and math.hypot(*frame.pose[3:5]) > TILTED:
            return Reason(Kind.INVALID, "the pose is tilted, but the model's estimator was planar")
        if trained.frame_id and frame.frame_id not in ("", trained.frame_id):
            detail = f"frame_id is {frame.frame_id!r}, trained on {trained.frame_id!r}"
            return Reason(Kind.INVALID, detail)
        self._child = self._child or frame.child_frame_id
        if frame.child_frame_id not in ("", self._child):
            since = "trained on" if trained.child_frame_id else "but it was"
            detail = f"child_frame_id is {frame.child_frame_id!r}, {since} {self._child!r}"
            return Reason(Kind.INVALID, detail)
        return NO_REASON

    def _is_far_from_origin(self) -> bool:
        if self._position is None:
            return self._trained.far_from_origin
        return math.hypot(*self._position) > NEAR_ORIGIN

    def _check_features(self, features: Sequence[float] | None) -> Reason:
        features = () if features is None else features
        if len(features) != self._feature_count:
            return Reason(
                Kind.INVALID, f"{len(features)} features, trained on {self._feature_count}"
            )
        if not math.hypot(*features) < MAX_FEATURE:
            return Reason(Kind.INVALID, "a feature is not finite, or absurdly large")
        return NO_REASON

    def _check_camera(self, camera: Sequence[float] | None) -> Reason:
        if camera is None:
            return Reason(Kind.CAMERA, "the model needs the camera's pose")
        if fault := pose_fault(camera):
            return Reason(Kind.CAMERA, f"its pose is not usable ({fault.detail})")
        return NO_REASON

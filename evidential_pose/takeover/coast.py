"""Let an object be hidden for a while, as by the gripper."""

import math

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.errors import SettingsError
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.settings import Tolerance

LONGEST, TRAVEL = 60.0, 0.5
"""Seconds; and the share of the tolerance that the object may travel unseen."""


class Coast:
    """Times are seconds on the stamps' clock."""

    def __init__(self) -> None:
        self._until, self._last_pose, self._speeds = -math.inf, 0.0, np.zeros(2)
        self._latest = 0.0

    def note(self, time: float, speeds: Floats | None = None) -> None:
        """Take a frame's stamp, and if it had a pose the object's metres and radians a second."""
        self._latest = max(time, self._latest) if speeds is None else time
        if speeds is not None:
            self._last_pose, self._speeds = time, speeds

    def grant(self, seconds: float, silence: float, tolerance: Tolerance, cause: Reason) -> Reason:
        """Allow so many seconds more, after a silence of the input. Or say why not."""
        if not 0 <= seconds <= LONGEST:
            raise SettingsError(f"cannot coast for {seconds} s; give 0 to {LONGEST:g}")
        hidden = max(self._latest - self._last_pose, silence) + seconds
        if seconds and cause:
            return cause
        if seconds and not self.stays_near(hidden, tolerance):
            return Reason(Kind.OTHER, "the object does not stand still")
        self._until = self._last_pose + hidden * bool(seconds)
        return NO_REASON

    def stays_near(self, hidden: float, tolerance: Tolerance) -> bool:
        """Say whether the object may be unseen for so long after its last pose, at its speed."""
        room = TRAVEL * np.reshape(tolerance.half_widths, (2, 3)).min(1)
        return bool((self._speeds * hidden <= room).all())

    def covers(self, time: float, tolerance: Tolerance) -> bool:
        """Say whether the object may still be hidden at this time."""
        is_granted = self._last_pose <= time <= self._until + 1e-6
        return is_granted and self.stays_near(time - self._last_pose, tolerance)

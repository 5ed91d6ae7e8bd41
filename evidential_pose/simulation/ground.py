"""A simulated ground robot, with wheel odometry and a localiser that speaks only after motion."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.messages import cdr
from evidential_pose.model.inputs import POSE_STAMPED
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.recordings.playback import play_series
from evidential_pose.recordings.series import Series
from evidential_pose.simulation.box import START_NS

RATE = 10
UPDATE_AFTER = (0.25, 0.2)
"""Metres and radians, as AMCL has them."""
CORRELATION = 0.85
"""Of the localiser's error from one update to the next, about as a particle filter's."""


class Drive(NamedTuple):
    """One simulated drive."""

    stamps_ns: Ints
    truth: Floats
    odometry: Frames
    localiser: Frames
    """Its covariance is exact for each single pose."""

    def save(self, path: PathLike) -> None:
        """Write /odom, /localiser and /truth as an MCAP bag."""
        located: Floats = np.c_[self.localiser.poses, self.localiser.covariances]
        streams = {
            "/odom": (POSE_STAMPED, self.stamps_ns, self.odometry.leading_values),
            "/localiser": (cdr.POSE_WITH_COVARIANCE, self.localiser.stamps_ns, located),
            "/truth": (POSE_STAMPED, self.stamps_ns, self.truth),
        }
        series = {name: Series(name, kind, t, t, v) for name, (kind, t, v) in streams.items()}
        write_mcap(path, *play_series(series, dict.fromkeys(series, "map") | {"/odom": "odom"}))


def simulate_drive(seed: int, seconds: float = 200) -> Drive:
    """Return a drive with stops.

    The wheels are 2% too large and slip on rough patches. The localiser's error changes slowly,
    and is three times as large in some places as in others.
    """
    rng = np.random.default_rng(seed)
    t = np.arange(round(seconds * RATE)) / RATE
    waves = np.sin(t[:, None] * rng.uniform(0.1, 0.3, 4) + rng.uniform(0, 2 * np.pi, 4))
    speed = (0.6 + waves[:, 0]).clip(0, 0.6)
    motion = np.c_[speed, 0 * t, speed * waves[:, 1]] / RATE
    slip = np.where(waves[:, 2] > 0.6, 4, 1) * np.sqrt(speed / RATE)
    noise = slip[:, None] * rng.normal(0, [0.004, 0.002, 0.003], (len(t), 3))
    truth, odometry = _driven(motion + noise), _driven(motion * [1.02, 1, 1.02] + noise * [2, 0, 2])

    way = np.cumsum((np.abs(motion[:, ::2]) / UPDATE_AFTER).max(1))
    rows = np.flatnonzero(np.diff(way // 1, prepend=-1))
    stds = (2 + waves[rows, 3:]) * [0.01, 0.01, 0, 0, 0, 0.005]
    draws = np.sqrt(1 - CORRELATION**2) * rng.standard_normal(stds.shape)
    found = poses.moved(truth[rows], stds * lfilter([1], [1, -CORRELATION], draws, 0))
    stamps_ns = START_NS + np.rint(t * NS_PER_SECOND).astype(np.int64)
    covariances = (stds[..., None] ** 2 * np.eye(6)).reshape(-1, 36)
    localiser = Frames(stamps_ns[rows], found, covariances=covariances)
    return Drive(stamps_ns, truth, Frames(stamps_ns, odometry), localiser)


def _driven(steps: Floats) -> Floats:
    """Return the poses after (n, 3) steps forward, leftward and in yaw."""
    yaw = np.cumsum(steps[:, 2])
    place = np.cumsum((steps[:, 0] + 1j * steps[:, 1]) * np.exp(1j * (yaw - steps[:, 2])))
    return poses.moved(poses.IDENTITY, np.c_[place.real, place.imag, np.zeros((len(yaw), 3)), yaw])

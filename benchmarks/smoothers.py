"""What an engineer would put behind a pose estimator: a median, a Kalman filter, or GTSAM.

Each is causal. It takes (n, 7) poses in one frame, with their (n, 6, 6) noise along that frame's
axes, and returns (n, 7) poses.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import gtsam
import numpy as np
from numba import njit

from evidential_pose.geometry.rotations import minus, plus, pose_in, store, vector_at

GATE, PATIENCE = 100.0, 30
LAG = 20
"""Frames that GTSAM keeps before it marginalises them."""


@njit
def median(given: np.ndarray, noise: np.ndarray, window: int) -> np.ndarray:
    """Take each axis's median over the last poses, about the output before."""
    found, steps, middle = given.copy(), np.empty((window, 6)), np.empty(6)
    for k in range(1, len(given)):
        count, before = min(window, k + 1), pose_in(found[k - 1])
        for age in range(count):
            store(steps[age], minus(pose_in(given[k - age]), before))
        for axis in range(6):
            middle[axis] = np.median(steps[:count, axis])
        store(found[k], plus(before, vector_at(middle, 0), vector_at(middle, 3)))
    return found


@njit
def kalman(
    given: np.ndarray, noise: np.ndarray, drift: float, gate: float, patience: int, order: int
) -> np.ndarray:
    """Filter with a gate, and start anew after so many refusals. Order 2 has a velocity."""
    size, found, innovation = 6 * order, given.copy(), np.empty(6)
    motion = np.eye(size) + np.eye(size, size, 6)
    state, covariance, refused = np.zeros(size), np.zeros((size, size)), patience
    for k in range(len(given)):
        state, covariance = motion @ state, motion @ covariance @ motion.T
        covariance[-6:, -6:] += drift ** (2 * order) * noise[k]
        before = pose_in(found[max(k - 1, 0)])
        store(innovation, minus(pose_in(given[k]), before))
        innovation -= state[:6]
        inverse = np.linalg.inv(covariance[:6, :6] + noise[k])
        refused = refused + 1 if innovation @ inverse @ innovation > gate or not k else 0
        if refused > patience:
            state[:], covariance[:], refused = 0.0, 0.0, 0
            covariance[-6:, -6:] = covariance[:6, :6] = noise[k]
            continue
        if not refused:
            gain = covariance[:, :6].copy() @ inverse
            state, covariance = state + gain @ innovation, covariance - gain @ covariance[:6].copy()
        store(found[k], plus(before, vector_at(state, 0), vector_at(state, 3)))
        state[:6] = 0
    return found


class Smoother:
    """GTSAM's incremental fixed-lag smoother: a pose that wanders, seen with robust noise."""

    def __init__(self, drift: float, loss: str) -> None:
        self._smoother, self._keys = gtsam.IncrementalFixedLagSmoother(LAG), itertools.count()
        self._drift, self._pose = drift, None
        self._loss = getattr(gtsam.noiseModel.mEstimator, loss).Create(2.0)

    def update(self, given: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Take a pose, and return the estimate."""
        self.key = key = next(self._keys)
        seen = gtsam.Pose3(gtsam.Rot3.Quaternion(given[6], *given[3:6]), given[:3])
        into_body = np.zeros((6, 6))  # GTSAM has the rotation first, and the body's axes.
        into_body[:3, 3:] = into_body[3:, :3] = seen.rotation().matrix().T
        own, gaussian = into_body @ noise @ into_body.T, gtsam.noiseModel.Gaussian.Covariance
        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        robust = gtsam.noiseModel.Robust.Create(self._loss, gaussian(own))
        graph.add(gtsam.PriorFactorPose3(key, seen, robust))
        if key:
            wander = gaussian(self._drift**2 * own)
            graph.add(gtsam.BetweenFactorPose3(key - 1, key, gtsam.Pose3(), wander))
        values.insert(key, self._pose or seen)
        self._smoother.update(graph, values, {key: float(key)})
        self._pose = self._smoother.calculateEstimatePose3(key)
        return np.r_[self._pose.translation(), self._pose.rotation().toQuaternion().coeffs()]

    def covariance(self) -> np.ndarray:
        """Return that of the last estimate."""
        return self._smoother.marginalCovariance(self.key)


def smoothed(given: np.ndarray, noise: np.ndarray, drift: float, loss: str) -> np.ndarray:
    """Pass a run through a smoother, which starts anew if it long disagrees with its input."""
    found, smoother, refused = given.copy(), Smoother(drift, loss), 0
    for k, (pose, own) in enumerate(zip(given, noise, strict=True)):
        if refused > PATIENCE:
            smoother, refused = Smoother(drift, loss), 0
        found[k] = smoother.update(pose, own)
        apart = np.concatenate(minus(pose_in(pose), pose_in(found[k])))
        refused = refused + 1 if apart @ np.linalg.solve(own, apart) > GATE else 0
    return found


def settings_of(method: str) -> Iterator[Callable[[np.ndarray, np.ndarray], np.ndarray]]:
    """Yield a method with each of the settings that it is tuned among."""
    grids = {
        "median": (median, {"window": (1, 3, 5, 9, 15, 31, 63, 127, 255)}),
        "kalman": (
            kalman,
            {
                "drift": (0.003, 0.03, 0.1, 0.3, 1.0, 3.0),
                "gate": (22.0, 100.0),
                "patience": (3, 15, 100),
                "order": (1, 2),
            },
        ),
        "gtsam": (smoothed, {"drift": (0.01, 0.1, 1.0), "loss": ("Huber", "Cauchy")}),
    }
    function, grid = grids[method]
    for values in itertools.product(*grid.values()):
        yield partial(function, **dict(zip(grid, values, strict=True)))

"""An extended Kalman filter that fuses `~/twist` and `~/pose_fusion`, on a simulated ground robot.

    pip install filterpy && python3 examples/ground_robot_ekf.py

It trains one model on the wheel odometry and one on the localiser, and then filters new drives.
A filter that is honest about its error has a mean NEES of 3, one for each of x, y and yaw.
"""

import tempfile
from pathlib import Path

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter

import evidential_pose as ep
from evidential_pose.simulation import simulate_drive

PLANE = [0, 1, 5]


def planar(pose: np.ndarray) -> np.ndarray:
    """Return x, y and yaw."""
    return np.array([pose[0], pose[1], 2 * np.arctan2(pose[5], pose[6])])


def block(covariance: np.ndarray) -> np.ndarray:
    """Return the 3x3 part for x, y and yaw."""
    return covariance.reshape(6, 6)[np.ix_(PLANE, PLANE)]


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Subtract two states, the short way round."""
    return np.r_[(a - b)[:2], (a[2] - b[2] + np.pi) % (2 * np.pi) - np.pi]


class RobotFilter(ExtendedKalmanFilter):
    """The state is x, y and yaw in the map."""

    def __init__(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        super().__init__(dim_x=3, dim_z=3)
        self.x, self.P = planar(pose), block(covariance)

    def predict_x(self, u: np.ndarray) -> None:
        self.x = self.x + u

    def move(self, twist: np.ndarray, covariance: np.ndarray, seconds: float) -> None:
        """Take a message of `~/twist`."""
        cos, sin = np.cos(self.x[2]), np.sin(self.x[2])
        into_map = seconds * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        step = into_map @ twist[PLANE]
        self.F = np.array([[1, 0, -step[1]], [0, 1, step[0]], [0, 0, 1]])
        self.Q = into_map @ block(covariance) @ into_map.T
        self.predict(step)

    def locate(self, pose: np.ndarray, covariance: np.ndarray) -> None:
        """Take a message of `~/pose_fusion`."""
        self.update(
            planar(pose), lambda _: np.eye(3), np.copy, block(covariance), residual=difference
        )


def filtered(drive, twists: ep.Estimates, stamps_ns, poses, covariances) -> np.ndarray:
    """Return the filter's squared error of position and its NEES, at each of its steps."""
    messages = zip(stamps_ns.tolist(), poses, covariances, strict=True)
    located = {stamp: (pose, matrix) for stamp, pose, matrix in messages if np.isfinite(pose[0])}
    ekf, found = None, []
    for estimate, seconds, truth in zip(twists, twists.twist_seconds, drive.truth, strict=True):
        message = located.get(estimate.stamp_ns)
        if ekf is None:
            ekf = message and RobotFilter(*message)
            continue
        if estimate.twist is not None:
            ekf.move(estimate.twist, estimate.twist_covariance, seconds)
        if message:
            ekf.locate(*message)
        error = difference(planar(truth), ekf.x)
        found.append([error[:2] @ error[:2], error @ np.linalg.solve(ekf.P, error)])
    return np.array(found)


def compare(
    odometry: ep.Model, localiser: ep.Model, seeds: range
) -> dict[str, tuple[float, float]]:
    """Return the RMS error and the mean NEES with each source of poses. All get the same twist."""
    found = {"~/pose_fusion": [], "~/pose": [], "the localiser's own": []}
    for drive in map(simulate_drive, seeds):
        twists, own = ep.Predictor(odometry).run(drive.odometry), drive.localiser
        ours = [ep.Predictor(localiser).run(own, stream) for stream in ("fusion", "pose")]
        sources = [(one.poses, one.covariance) for one in ours] + [(own.poses, own.covariances)]
        for rows, source in zip(found.values(), sources, strict=True):
            rows.append(filtered(drive, twists, own.stamps_ns, *source))
    means = {name: np.concatenate(rows).mean(0) for name, rows in found.items()}
    return {name: (float(np.sqrt(square)), float(nees)) for name, (square, nees) in means.items()}


def main() -> None:
    """Record, train and filter."""
    with tempfile.TemporaryDirectory() as folder:
        bags = [Path(folder, f"drive{seed}.mcap") for seed in range(6)]
        for seed, bag in enumerate(bags):
            simulate_drive(seed).save(bag)
        relative = ep.TrainingSettings(relative=True)
        odometry = ep.train(bags, relative, sources=ep.Sources(pose="/odom"))
        localiser = ep.train(bags, sources=ep.Sources(pose="/localiser"))
    for name, (error, nees) in compare(odometry, localiser, range(100, 130)).items():
        print(f"{name:20} RMS error {1e3 * error:.2f} mm, mean NEES {nees:5.2f}")


if __name__ == "__main__":
    main()

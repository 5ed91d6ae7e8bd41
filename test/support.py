"""Data and checks that several test modules share."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

import evidential_pose as ep
from evidential_pose.cli.main import main
from evidential_pose.geometry import poses
from evidential_pose.simulation.box import render, scatter

ROOT = Path(__file__).parents[1]
QUICK = ep.TrainingSettings(effort=0.4)
PERIOD_NS = 50_000_000
START_NS = 100 * 10**9
PRECISE, NOISY = np.repeat([0.002, 0.01], 3), np.repeat([0.008, 0.04], 3)


def rotation_of(values):
    return Rotation.from_quat(values[..., 3:])


def join(positions, rotations):
    return np.concatenate([positions, rotations.as_quat()], -1)


def kind_of(reason):
    return reason.partition(":")[0]


def trajectory(seed, count):
    rng = np.random.default_rng(seed)
    waves = np.sin(np.arange(count)[:, None] * rng.uniform(0.01, 0.02, 6) + rng.uniform(0, 7, 6))
    return join(0.15 * waves[:, :3] + [0, 0, 1], Rotation.from_rotvec(0.4 * waves[:, 3:]))


def noisy_run(seed, count=800, bursts=True):
    """Stamps, truth and an estimate with 2 mm of noise, twenty times as much in bursts."""
    rng = np.random.default_rng(seed + 1000)
    truth = trajectory(seed, count)
    level = np.where(bursts & (np.arange(count) % 200 >= 160), 20.0, 1.0)[:, None]
    noise = level * rng.standard_normal((count, 6)) * np.repeat([0.002, 0.006], 3)
    return START_NS + PERIOD_NS * np.arange(count), truth, poses.moved(truth, noise)


def white_run(seed, count=400, noise=PRECISE):
    """Stamps, truth and an estimate with the same white noise throughout."""
    truth = trajectory(seed, count)
    steps = noise * np.random.default_rng(seed + 3000).standard_normal((count, 6))
    return START_NS + PERIOD_NS * np.arange(count), truth, poses.moved(truth, steps)


def errors_in(tolerance, truth, found):
    """The largest share of its half-width that each error takes on any axis."""
    return (np.abs(poses.in_body(poses.error(truth, found), found)) / tolerance.half_widths).max(1)


def wrist_run(seed, count=600):
    """Stamps, truth, an estimate, no features, and the camera that moves around a still part.

    The estimate is 1 mm off across the ray and 12 mm along it, which changes slowly with the view.
    """
    rng = np.random.default_rng(seed + 2000)
    part = poses.moved(poses.IDENTITY, np.r_[0.5, 0, 0.1, rng.uniform(-1, 1, 3)])
    truth = trajectory(seed, count)
    ray = truth[:, :3] / np.linalg.norm(truth[:, :3], axis=1, keepdims=True)
    slow = 0.012 * np.sin(np.arange(count) / rng.uniform(8, 20) + rng.uniform(0, 7))
    noise = rng.standard_normal((count, 6)) * np.repeat([0.001, 0.015], 3)
    noise[:, :3] += ray * (slow + 0.006 * rng.standard_normal(count))[:, None]
    cameras = poses.compose(part, poses.inverse(truth))
    return START_NS + PERIOD_NS * np.arange(count), truth, poses.moved(truth, noise), None, cameras


def keypoint_run(seed, count=500):
    """Stamps, truth, no estimate, and three noisy points on the object as features."""
    rng = np.random.default_rng(seed)
    truth = join(
        rng.uniform(-0.2, 0.2, (count, 3)) + np.array([0, 0, 1]),
        Rotation.from_rotvec(rng.uniform(-0.5, 0.5, (count, 3))),
    )
    points = truth[:, None, :3] + 0.3 * rotation_of(truth).as_matrix().swapaxes(1, 2)
    features = points.reshape(count, 9) + 0.003 * rng.standard_normal((count, 9))
    return START_NS + PERIOD_NS * np.arange(count), truth, None, features


def write_folder(folder, stamps_ns, truth=None, estimate=None, features=None, cameras=None):
    folder.mkdir(parents=True)
    files = {"reference.tum": truth, "estimate.tum": estimate, "features.csv": features}
    for name, values in (files | {"camera.tum": cameras}).items():
        if values is not None:
            mark = "," if name.endswith(".csv") else " "
            header = ["t," + ",".join(f"f{k}" for k in range(values.shape[1]))] * (mark == ",")
            rows = [
                mark.join([f"{ns // 10**9}.{ns % 10**9:09d}", *map(repr, row)])
                for ns, row in zip(stamps_ns.tolist(), values.tolist(), strict=True)
            ]
            (folder / name).write_text("\n".join(header + rows) + "\n")
    return folder


def frames_of(estimate, features=None, cameras=None):
    count = len(estimate if features is None else features)
    return ep.Frames(START_NS + PERIOD_NS * np.arange(count), estimate, features, cameras=cameras)


def run_cli(capsys, *words):
    """Return the exit code, standard output and standard error of a command."""
    try:
        main([str(word) for word in words])
    except SystemExit as done:
        return done.code, *capsys.readouterr()
    raise AssertionError("the command did not exit")


def coverage(truth, estimates):
    errors = poses.error(truth, estimates.poses)
    distances = np.einsum("ni,nij,nj->n", errors, np.linalg.inv(estimates.covariance), errors)
    return (distances <= 12.5916).mean()


def assert_same_matrices(actual, expected, tolerance=2e-3):
    """Compare covariances entry by entry, relative to their standard deviations."""
    stds = np.sqrt(np.diagonal(expected, axis1=-2, axis2=-1))
    scale = stds[..., :, None] * stds[..., None, :]
    np.testing.assert_allclose(actual / scale, expected / scale, atol=tolerance)


def image_run(seed, count=400):
    """Stamps, truth, pictures, and which of them are partly covered."""
    truth, covered = scatter(seed, count), np.arange(count) % 4 == 3
    return START_NS + PERIOD_NS * np.arange(count), truth, render(truth, covered, seed), covered


def write_images(folder, stamps_ns, pictures):
    (folder / "my images").mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"my images/{index}.png")
    lines = [f"{ns / 1e9:.3f} my images/{index}.png\n" for index, ns in enumerate(stamps_ns)]
    (folder / "images.txt").write_text("".join(lines))
    return folder

"""A simulated camera that tracks a box by its corners and PnP. The demo and the tests use it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Ints
from evidential_pose.files import PathLike
from evidential_pose.geometry import poses
from evidential_pose.model.inputs import FLOAT64_ARRAY, POSE_STAMPED
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.recordings.playback import play_series
from evidential_pose.recordings.series import Series

RATE = 30
FOCAL_LENGTH = 600.0
CORNERS = np.array(np.meshgrid([-0.05, 0.05], [-0.08, 0.08], [-0.03, 0.03])).reshape(3, -1).T
TOPICS = {
    "camera": "/arm/camera_pose",
    "features": "/tracker/quality",
    "pose": "/tracker/pose",
    "reference": "/reference",
}
START_NS = 1_700_000_000 * NS_PER_SECOND


class Run(NamedTuple):
    """One simulated run. A lost frame has an all-zero estimate."""

    stamps_ns: Ints
    truth: Floats
    estimates: Floats
    features: Floats
    occluded: Bools
    unfamiliar: Bools
    cameras: Floats | None = None
    """In the arm's base."""

    def save(self, path: PathLike) -> None:
        """Write the run as an MCAP bag."""
        streams = {
            "camera": (POSE_STAMPED, self.cameras),
            "features": (FLOAT64_ARRAY, self.features),
            "pose": (POSE_STAMPED, self.estimates),
            "reference": (POSE_STAMPED, self.truth),
        }
        series = {
            TOPICS[role]: Series(role, kind, self.stamps_ns, self.stamps_ns, values)
            for role, (kind, values) in streams.items()
            if values is not None
        }
        frame_ids = dict.fromkeys(series, "camera") | {TOPICS["camera"]: "base_link"}
        write_mcap(path, *play_series(series, frame_ids))


def simulate(seed: int, seconds: float = 30, *, unfamiliar: bool = False) -> Run:
    """Return a run in which a hand covers the box every ten seconds.

    With `unfamiliar`, the lights dim near the end, and the detector then sees the box too small.
    Its poses stay smooth and its reprojection error low, but the depth is wrong.
    """
    rng = np.random.default_rng(seed)
    t = np.arange(round(seconds * RATE)) / RATE
    waves = np.sin(t[:, None] * rng.uniform(0.15, 0.5, 7) + rng.uniform(0, 2 * np.pi, 7))
    angles = waves[:, 3:6] * [0.4, 0.5, 0.8] + [0.3, 0, 0]
    truth = _placed(waves[:, :3] * [0.15, 0.1, 0.2] + [0, 0, 0.8], angles)
    return _seen(truth, waves[:, 6], rng, unfamiliar)


def simulate_wrist(
    seed: int, seconds: float = 30, *, moved: bool = False, unfamiliar: bool = False
) -> Run:
    """Return such a run from a wrist camera, which circles a box that lies on a table.

    With `moved`, someone pushes the box 10 cm along the table and turns it, a third of the way in.
    """
    rng = np.random.default_rng(seed)
    t = np.arange(round(seconds * RATE)) / RATE
    waves = np.sin(t[:, None] * rng.uniform(0.15, 0.5, 7) + rng.uniform(0, 2 * np.pi, 7))
    table = np.array([0.5, 0, 0])
    looking_down = _placed(table, waves[:, 3:6] * [0.4, 0.5, 0.6] + [np.pi + 0.3, 0, 0])
    cameras = poses.compose(looking_down, _placed(waves[:, :3] * [0.1, 0.1, 0.2] - [0, 0, 0.8], 0))
    push = (moved & (t > seconds / 3))[:, None]
    lying = table + rng.uniform(-0.04, 0.04, 3) * [1, 1, 0] + push * [0.08, -0.06, 0]
    part = _placed(lying, [np.pi, 0, rng.uniform(-0.3, 0.3)] + push * [0, 0, 0.3])
    truth = poses.compose(poses.inverse(cameras), part)
    return _seen(truth, waves[:, 6], rng, unfamiliar)._replace(cameras=cameras)


def _placed(positions: ArrayLike, angles: ArrayLike) -> Floats:
    """Return poses that are turned about the fixed x, y and z in turn."""
    result, turns = poses.IDENTITY, np.zeros(3) + np.asarray(angles)
    for axis in np.eye(6)[3:]:
        result = poses.moved(result, np.concatenate([turns, turns], -1) * axis)
    return poses.moved(result, np.asarray(positions) @ np.eye(3, 6))


def _seen(truth: Floats, light: Floats, rng: np.random.Generator, unfamiliar: bool) -> Run:
    """Return what the tracker makes of the box's poses in the camera."""
    t = np.arange(len(truth)) / RATE
    seconds = len(truth) / RATE
    phase = (t - rng.uniform(4, 5)) % 10
    cover = np.where(phase < 2.5, np.sin(np.pi * phase / 2.5), 0) * rng.uniform(0.9, 1.1)
    dim = unfamiliar & (t > 0.68 * seconds) & (t < 0.78 * seconds)
    visible = rng.random((len(t), 8)) > 0.5 * cover[:, None]
    noise = (0.5 + 9 * cover**2)[:, None, None] * rng.standard_normal((len(t), 8, 2))
    pixels = _project(truth)[0]
    centre = pixels.mean(1, keepdims=True)
    pixels = centre + (pixels - centre) * np.where(dim, 0.85, 1)[:, None, None] + noise

    estimates, residual = _solve_pnp(np.r_[truth[:1], truth[:-1]], pixels, visible)
    estimates[visible.sum(1) < 4] = 0
    brightness = np.where(dim, 0.15, 0.7) + 0.05 * light + 0.01 * rng.standard_normal(len(t))
    stamps_ns = START_NS + np.rint(t * NS_PER_SECOND).astype(np.int64)
    features = np.c_[residual, visible.sum(1), brightness]
    return Run(stamps_ns, truth, estimates, features, cover > 0, dim)


def _project(pose: Floats) -> tuple[Floats, Floats]:
    """Return the corners' (n, 8, 2) pixels and their (n, 8, 2, 6) Jacobian."""
    arms = CORNERS @ poses.matrices(pose).swapaxes(1, 2)
    points = arms + pose[:, None, :3]
    depth = np.maximum(points[..., 2:], 0.05)
    rays = points[..., :2] / depth
    per_shift = np.concatenate([np.broadcast_to(np.eye(2), (*rays.shape, 2)), -rays[..., None]], -1)
    per_shift = per_shift * (FOCAL_LENGTH / depth)[..., None]
    jacobian = np.concatenate([per_shift, np.cross(arms[..., None, :], per_shift)], -1)
    return FOCAL_LENGTH * rays, jacobian


def _solve_pnp(guess: Floats, pixels: Floats, visible: Bools) -> tuple[Floats, Floats]:
    """Return the poses that best explain the visible pixels, and their RMS reprojection error."""
    for _ in range(8):
        predicted, jacobian = _project(guess)
        residual = ((pixels - predicted) * visible[..., None]).reshape(-1, 16, 1)
        jacobian = (jacobian * visible[..., None, None]).reshape(-1, 16, 6)
        normal = jacobian.swapaxes(1, 2) @ jacobian + 10 * np.eye(6)
        step = np.linalg.solve(normal, jacobian.swapaxes(1, 2) @ residual)
        guess = poses.moved(guess, np.asarray(step[..., 0], np.float64))
    return guess, np.sqrt((residual**2).sum((1, 2)) / np.maximum(visible.sum(1), 1))


def render(truth: Floats, covered: Bools, seed: int, side: int = 48) -> NDArray[np.uint8]:
    """Return (n, side, side, 3) pictures of the box's coloured corners; a bar hides some."""
    rng = np.random.default_rng(seed)
    centres = (_project(truth)[0] / FOCAL_LENGTH / 0.8 + 0.5) * side
    blobs = np.exp(-((np.arange(side) - centres[..., None]) ** 2) / (side / 24) ** 2 / 2)
    (across, down), colours = blobs.transpose(2, 0, 1, 3), 0.55 + 0.45 * np.sign(CORNERS)
    pictures = np.einsum("nky,nkx,kc->nyxc", down, across, colours, optimize=True)
    bars = centres[:, :, 0].mean(1) + rng.uniform(-0.1, 0.1, len(truth)) * side
    hidden = covered[:, None] & (np.abs(np.arange(side) - bars[:, None]) < 0.1 * side)
    pictures = np.where(hidden[:, None, :, None], 0.3, pictures)
    pictures += rng.normal(0.1, 0.02, pictures.shape)
    return np.asarray(255 * pictures.clip(0, 1), np.uint8)


def scatter(seed: int, count: int) -> Floats:
    """Return independent poses of the box in front of the camera."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform([-0.1, -0.1, 0.6], [0.1, 0.1, 0.9], (count, 3))
    return poses.moved(poses.IDENTITY, np.c_[positions, rng.uniform(-0.5, 0.5, (count, 3))])

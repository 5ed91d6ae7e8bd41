"""Laws of the monitor, over drawn faults: their kind, size, length, rate, order and axes."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from support import START_NS, errors_in

import evidential_pose as ep
from evidential_pose.core import prediction
from evidential_pose.core.assumptions import Assumptions
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.geometry import poses

TOLERANCE, SECONDS, ONSET = ep.Tolerance(), 24, 8.0
UNTRAINED = ep.load_model("untrained")
CONVENTIONS = ([0, 0, 0], [0, np.pi / 2, 0], [np.pi, 0, 0], [-1.2, 1.2, -1.2])


def offset(steps):
    return poses.moved(poses.IDENTITY, steps)


class Scene(NamedTuple):
    """A wrist camera around a still part. Faults edit `seen`, `told` and `errors` in place."""

    t: np.ndarray
    part: np.ndarray
    camera: np.ndarray
    seen: np.ndarray
    told: np.ndarray
    errors: np.ndarray
    direction: np.ndarray
    length: float
    convention: np.ndarray

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)
        t = np.arange(0, SECONDS, 1 / rng.choice([5, 12, 30, 60]))
        waves = np.sin(t[:, None] * rng.uniform(0.5, 1.0, 6) + rng.uniform(0, 7, 6))
        part = np.tile(offset(np.r_[0.5, 0, 0.1, rng.uniform(-1, 1, 3)]), (len(t), 1))
        around = poses.moved(
            offset(np.r_[part[0, :3], np.pi, 0, 0]), waves * [0, 0, 0, 0.4, 0.4, 0.4]
        )
        camera = poses.compose(
            around, offset(waves * [0.06, 0.06, 0.06, 0, 0, 0] - 0.6 * np.eye(6)[2])
        )
        errors = rng.standard_normal((len(t), 6)) * [0.001, 0.001, 0.004, 0.012, 0.012, 0.008]
        direction = rng.standard_normal(3)
        direction /= np.linalg.norm(direction)
        convention = offset(np.r_[0, 0, 0, CONVENTIONS[rng.integers(4)]])
        return cls(
            t,
            part,
            camera,
            part.copy(),
            camera.copy(),
            errors,
            direction,
            rng.uniform(0.3, 2),
            convention,
        )

    def displace(self, metres, is_true=False):
        self.seen[:, :3] += metres[:, None] * self.direction
        self.part[:, :3] += metres[:, None] * self.direction * is_true

    def result(self, model):
        given = poses.moved(poses.compose(poses.inverse(self.camera), self.seen), self.errors)
        frames = ep.Frames(
            START_NS + (1e9 * self.t).astype(np.int64),
            poses.compose(self.convention, given),
            cameras=poses.compose(self.told, poses.inverse(self.convention)),
        )
        return ep.Predictor(model).run(frames, "fixed")


def turned_mount(scene, size):
    scene.told[:] = poses.compose(
        scene.told, offset(np.r_[0, 0, 0, min(0.2 * size, 3) * scene.direction])
    )


def shifted_mount(scene, size):
    scene.told[:] = poses.compose(scene.told, offset(np.r_[0.1 * size * scene.direction, 0, 0, 0]))


def wrong_scale(scene, size):
    scene.errors[:, :3] += (
        0.15 * size * poses.compose(poses.inverse(scene.camera), scene.seen)[:, :3]
    )


def late_camera(scene, size):
    scene.told[:] = scene.told[np.searchsorted(scene.t, scene.t - min(0.4 * size, 3))]


def sliding_tracker(scene, size):
    scene.displace(0.008 * size * (scene.t - ONSET).clip(0))


def drifting_odometry(scene, size):
    scene.told[:, :3] += 0.008 * size * (scene.t - ONSET).clip(0)[:, None] * scene.direction


def spinning_tracker(scene, size):
    angles = 0.04 * size * (scene.t - ONSET).clip(0)[:, None]
    scene.seen[:] = poses.moved(scene.seen, angles * np.r_[0, 0, 0, scene.direction])


def two_modes(scene, size):
    scene.displace(0.09 * min(size, 3) * ((scene.t - 1).clip(0) // scene.length % 2))


def three_modes(scene, size):
    scene.displace(0.09 * min(size, 2) * ((scene.t - 1).clip(0) // (scene.length / 2) % 3))


def swaying_camera(scene, size):
    sway = 0.08 * size * np.sin((scene.t - ONSET).clip(0) / scene.length)
    scene.told[:, :3] += sway[:, None] * scene.direction


FAULTS = [turned_mount, shifted_mount, wrong_scale, late_camera, sliding_tracker]
FAULTS += [drifting_odometry, spinning_tracker, two_modes, three_modes, swaying_camera]


def spikes(scene):
    scene.displace(0.1 * np.isin(np.arange(len(scene.t)), np.searchsorted(scene.t, (2, 3.5, 5))))


def push(scene):
    scene.displace(0.12 * (scene.t > 3), is_true=True)


def burst(scene):
    scene.errors[(scene.t > 2) & (scene.t < 2 + scene.length)] *= 8


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("draw", range(4))
def test_a_fault_is_not_accepted_and_a_larger_one_is_never_caught_less(fault, draw):
    seed, accepted = 100 * FAULTS.index(fault) + draw, []
    for size in (1, 2.5, 12):
        scene = Scene.drawn(seed)
        (spikes, push, burst, lambda _: None)[draw](scene)
        fault(scene, size)
        result = scene.result(UNTRAINED)
        down = ~result.takeover & (scene.t > ONSET + 2)
        assert (errors_in(TOLERANCE, scene.part, result.poses) > 1)[down].sum() <= 0.01 * len(down)
        accepted.append(down.mean())
    assert np.diff(accepted).max() <= 0.01


@pytest.mark.parametrize("seed", range(12))
def test_a_healthy_run_is_accepted_after_any_passing_fault(seed):
    scene = Scene.drawn(seed)
    (spikes, push, burst, lambda _: None)[seed % 4](scene)
    assert scene.result(UNTRAINED).takeover[scene.t > 10].mean() < 0.03


def monitored(given):
    """The monitor alone, on predictions that equal their input."""
    predictions, monitor = prediction.blank_predictions(len(given)), Monitor(UNTRAINED.manifest)
    predictions["pose"] = predictions["measured"] = given
    predictions["aleatoric"] = predictions["epistemic"] = 1e-6 * np.eye(6)
    predictions["covariance"] = 2e-6 * np.eye(6)
    monitor.assume(Assumptions())
    stamps = START_NS + 33_000_000 * np.arange(len(given))
    return predictions, monitor.check(ep.Frames(stamps, given), predictions)


@pytest.mark.parametrize("std", [1e-4, 2e-3, 3e-2])
@pytest.mark.parametrize("speed", [0, 0.02])
def test_the_noise_is_found_whatever_the_smooth_motion(std, speed):
    path = 10 * speed * np.sin(np.arange(1500) / 40)[:, None] * np.eye(6)[0]
    noise = np.random.default_rng(0).normal(0, std, (1500, 6))
    _, statistics = monitored(poses.moved(offset(2 * np.eye(6)[2]), path + noise))
    ratios = np.sqrt(np.median(statistics["noise"][500:], 0)) / std
    assert ((ratios > 0.6) & (ratios < 1.2)).all()


def test_a_rival_inflates_the_epistemic_term_by_its_spread_and_health_nothing():
    steps = np.random.default_rng(0).normal(0, 0.002, (300, 6))
    steps[200:, 1] += 0.1
    predictions, _ = monitored(poses.moved(offset(np.eye(6)[2]), steps))
    assert (np.delete(predictions["covariance"][10:], 190, 0) == 2e-6 * np.eye(6)).all()
    assert predictions["weights"][200, prediction.JUMP] == pytest.approx(0.5)
    assert predictions["epistemic"][200, 1, 1] == pytest.approx(0.5 * 0.1**2, rel=0.1)
    assert (predictions["aleatoric"][200] == 1e-6 * np.eye(6)).all()


def test_the_kernels_stay_within_their_arrays(tmp_path):
    script = (
        "from test_fault_laws import *\n"
        "for fault in (turned_mount, three_modes):\n"
        "    fault(scene := Scene.drawn(1), 3)\n"
        "    assert scene.result(UNTRAINED).takeover[-1]"
    )
    folders = os.pathsep.join([os.path.dirname(__file__), *sys.path])  # noqa: PTH120
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | checked | {"PYTHONPATH": folders},
        check=True,
    )

"""The problems of the thesis's chapter 4, and two whose noise varies several-fold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.stats import norm
from transforms3d.euler import euler2quat

from evidential_pose.learning.thesis.quaternions import perturb

Curve = Callable[[np.ndarray], np.ndarray]
WIDE = {"seen": [(-4, 4)], "unseen": [(-7, -4), (4, 7)]}
TRIG = {
    "seen": [(-0.75 * np.pi, 0.75 * np.pi)],
    "unseen": [(-np.pi, -0.75 * np.pi), (0.75 * np.pi, np.pi)],
}


@dataclass(frozen=True)
class Problem:
    """A curve, its noise, where it is seen, and the thesis's settings for it."""

    name: str
    manifold: str
    curve: Curve
    noise: Curve
    """The standard deviation of each straight axis or angle, then of a rotation's angle."""
    seen: list[tuple[float, float]]
    unseen: list[tuple[float, float]]
    thesis: dict[str, Any] = field(default_factory=dict)

    def inputs(self, rng: np.random.Generator, count: int, *, seen: bool = True) -> np.ndarray:
        """Draw inputs from intervals of equal length."""
        intervals = np.array(self.seen if seen else self.unseen)
        return rng.uniform(*intervals[rng.integers(len(intervals), size=count)].T)

    def targets(self, rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
        """Draw noisy targets."""
        clean, stds = self.curve(t), self.noise(t)
        if self.manifold in ("so3", "se3"):
            generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
            turned = perturb(torch.tensor(clean[:, -4:]), torch.tensor(stds[:, -1]), generator)
            return np.c_[rng.normal(clean[:, :-4], stds[:, :-1]), turned.numpy()]
        noisy = rng.normal(clean, stds)
        if self.manifold in ("s1", "se2"):
            noisy[:, -1] += 2 * np.pi * rng.integers(-6, 7, len(t))
        return (
            noisy / np.linalg.norm(noisy, axis=1, keepdims=True) if self.manifold == "s2" else noisy
        )

    def sigma(self, t: np.ndarray) -> np.ndarray:
        """Return the true RMS noise along each error axis."""
        stds = self.noise(t)
        if self.manifold in ("so3", "se3"):
            return np.c_[stds[:, :-1], np.repeat(stds[:, -1:], 3, 1) / np.sqrt(3)]
        if self.manifold == "s2":  # Normalising bends the noise, so it is found by sampling.
            clean = self.curve(t)[:, None]
            noisy = clean + stds[:, None] * np.random.default_rng(0).standard_normal((2000, 3))
            angles = np.arctan2(
                np.linalg.norm(np.cross(clean, noisy), axis=2), (clean * noisy).sum(2)
            )
            return np.repeat(np.sqrt((angles**2).mean(1, keepdims=True) / 2), 2, 1)
        return stds


def _columns(*curves: Curve) -> Curve:
    return lambda t: np.column_stack([curve(t) for curve in curves])


def _bell(centre: float, width: float, offset: float = 0, gain: float = 1) -> Curve:
    return lambda t: gain * norm.pdf(t, centre, width) + offset


def _flat(std: float) -> Curve:
    return _bell(0, 1, std, 0)


def _cubic(t: np.ndarray) -> np.ndarray:
    return t[:, None] ** 3


def _four(t: np.ndarray) -> np.ndarray:
    return np.c_[t**3, t**2, -(t**3), t]


def _rotation(t: np.ndarray) -> np.ndarray:
    return np.roll([euler2quat(*row) for row in np.sin(t[:, None] * [1, 3, 5])], -1, 1)


def _pose(t: np.ndarray) -> np.ndarray:
    return np.c_[t**2, -(t**2), t**3, _rotation(t)]


def _settings(regulariser: float, steps: int, **more: Any) -> dict[str, Any]:
    both = {"regulariser": regulariser, "rotation_regulariser": regulariser}
    return both | {"steps": steps, "distance": "cosine"} | more


_ANGLE = ("s1", _columns(np.sin), _columns(_bell(0, 1)))
PROBLEMS = [
    Problem("4.1.1 cubic", "rn", _cubic, _columns(_flat(3)), **WIDE, thesis=_settings(0.01, 1000)),
    Problem(
        "4.1.2 hole",
        "rn",
        _cubic,
        _columns(_flat(3)),
        [(-7, -2), (2, 7)],
        [(-2, 2)],
        _settings(0.01, 1000),
    ),
    Problem(
        "4.1.3 bell", "rn", _cubic, _columns(_bell(0, 3, 3)), **WIDE, thesis=_settings(0.01, 1000)
    ),
    Problem(
        "4.1.3 bell off centre",
        "rn",
        _cubic,
        _columns(_bell(1, 3, 3)),
        **WIDE,
        thesis=_settings(0.01, 1000),
    ),
    Problem(
        "4.2.1 R4",
        "rn",
        _four,
        _columns(_bell(0, 3, 3), _bell(1, 3, 3), _bell(-1, 3, 3), _bell(0, 3, 1)),
        **WIDE,
        thesis=_settings(0.01, 1000),
    ),
    Problem(
        "4.2.2 R4, single",
        "rn",
        _four,
        _columns(*[_bell(0, 3)] * 4),
        **WIDE,
        thesis=_settings(0.005, 1000, uncertainty="single"),
    ),
    Problem("4.3.1 angle, cosine", *_ANGLE, **TRIG, thesis=_settings(0.1, 1000)),
    Problem(
        "4.3.1 angle, geodesic", *_ANGLE, **TRIG, thesis=_settings(0.1, 1000, distance="geodesic")
    ),
    Problem(
        "4.4.1 S2",
        "s2",
        lambda t: np.c_[np.sin(t), np.cos(4 * t), np.sin(2 * t)],
        _columns(*[_bell(0, 1)] * 3),
        **TRIG,
        thesis=_settings(0.5, 500),
    ),
    Problem(
        "4.5.1 SE2",
        "se2",
        lambda t: np.c_[t**3, -(t**3), np.sin(t)],
        _columns(_bell(0, 3, 3), _bell(1, 3), _bell(-1, 3, 0, 0.5)),
        **TRIG,
        thesis=_settings(0.1, 2000, rotation_regulariser=0.6, distance="geodesic"),
    ),
    Problem(
        "4.5.2 SE2, single",
        "se2",
        lambda t: np.c_[t**3, -(t**3), np.sin(2 * t)],
        _columns(*[_bell(0, 3, 0, 0.5)] * 3),
        **TRIG,
        thesis=_settings(0.1, 2000, uncertainty="single"),
    ),
    Problem(
        "4.6.1 SO3", "so3", _rotation, _columns(_bell(0, 3)), **TRIG, thesis=_settings(0.03, 2000)
    ),
    Problem(
        "4.7.1 SE3",
        "se3",
        _pose,
        _columns(*[_flat(0.4)] * 3, _bell(0, 3)),
        **TRIG,
        thesis=_settings(0.01, 1500),
    ),
    Problem(
        "4.7.2 SE3, single",
        "se3",
        _pose,
        _columns(*[_flat(1)] * 3, _bell(0, 3)),
        **TRIG,
        thesis=_settings(0.01, 2000, uncertainty="single"),
    ),
    Problem(
        "added: 5-fold bump",
        "rn",
        _cubic,
        _columns(_bell(1.5, 1, 1, 10)),
        **WIDE,
        thesis=_settings(0.01, 1000),
    ),
    Problem(
        "added: 6-fold ramp",
        "rn",
        _cubic,
        _columns(lambda t: 3.5 + 0.625 * t),
        **WIDE,
        thesis=_settings(0.01, 1000),
    ),
]

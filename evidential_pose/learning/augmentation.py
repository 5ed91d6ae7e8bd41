"""Copies of the recordings with what recordings lack: moves, speed, other rates and more noise.

A network that has only seen still objects trusts its longest memory, and is then confidently
wrong about one that was moved. Each copy keeps the estimator's real errors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import flattened
from evidential_pose.learning.dataset import Run

SHARES = {"moved": 0.6, "mixed": 0.5, "young": 1.0}
"""Rows of each kind of copy for each recorded row, so that over half have a still object."""
MAX_ROWS = 20_000
"""Of each kind."""
MOVE_EVERY = (30, 400)
"""Frames."""
MOVE_SIZES = (0.3, 15.0)
"""In typical errors of the input: from a move that hides in the noise to one that is plain."""
SPEEDS = (0.03, 10.0)
"""In typical errors for each frame."""
WAVE_LENGTHS = (30, 300)
"""Frames."""
ROTATIONS = (0.02, 1.0)
"""Radians."""
REACH = 1 / 3
"""The object stays within this share of its range, so that its errors stay plausible."""
PIECES = (60, 500)
"""Frames. Each piece is a new track, which a recording itself has only once."""
LOOKS, LOOK_STRIDES = (4, 120), (1, 1, 1, 2, 3, 6, 10, 15)
"""Frames, of a track as a planner has it between two resets."""
STRIDES = (1, 1, 1, 2, 3, 6)
TEMPOS = (1.0, 1.0, 1 / 3)
"""A faster estimator cannot be made from a slow one, but its stamps can."""
NOISE_GAINS = (1.5, 4.0)


def augmented_copies(runs: Sequence[Run], size: float, rng: Generator) -> list[Run]:
    """Return the copies, for an input whose position is typically off by `size`."""
    recorded = sum(int(run.known.sum()) for run in runs)
    kinds = {
        "moved": [_displaced(run, _moves(run, size, rng)) for run in runs],
        "mixed": [_mixed(piece, size, rng) for run in runs for piece in _pieces(run, rng)],
        "young": _looks(runs, min(SHARES["young"] * recorded, MAX_ROWS), rng),
    }
    copies = []
    for kind, some in kinds.items():
        share = min(SHARES[kind] * recorded, MAX_ROWS) / max(1, sum(r.known.sum() for r in some))
        for run in some:
            unused = rng.random((len(run.truth), 1)) > share
            copies.append(run._replace(truth=np.where(unused, np.nan, run.truth)))
    return copies


def grounded(run: Run) -> Run:
    """Return a copy of a planar run with its changes kept to the plane."""
    frames = replace(run.frames, poses=flattened(run.given, 0.0))
    return run._replace(frames=frames, truth=flattened(run.truth, 0.0))


def _spread(rng: Generator, bounds: tuple[float, float]) -> float:
    """Draw evenly on a log scale."""
    return float(np.exp(rng.uniform(*np.log(bounds))))


def _direction(rng: Generator) -> Floats:
    vector = rng.standard_normal(3)
    return vector / np.linalg.norm(vector)


def _reach(run: Run, size: float) -> float:
    return max(REACH * float(np.median(np.linalg.norm(run.given[:, :3], axis=1))), size)


def _moves(run: Run, size: float, rng: Generator) -> Floats:
    """Return (n, 6) offsets that change in steps. Half of the moves also turn the object."""
    offsets, reach = np.zeros((len(run.truth), 6)), _reach(run, size)
    row = int(rng.integers(10, min(MOVE_EVERY[1], max(len(offsets), 11))))
    while row < len(offsets):
        sizes = np.minimum(size * np.array(MOVE_SIZES), [reach / 10, reach]).clip(1e-9)
        translation = _spread(rng, (sizes[0], sizes[1])) * _direction(rng)
        rotation = _spread(rng, ROTATIONS) * _direction(rng) * (rng.random() < 0.5)
        step = np.r_[translation, rotation]
        step[:3] *= -1 if np.linalg.norm(offsets[row, :3] + translation) > reach else 1
        step[3:] -= offsets[row, 3:] / 2 * rotation.any()  # Turns must not add up either.
        offsets[row:] = offsets[row] + step
        row += int(rng.integers(*MOVE_EVERY))
    return offsets


def _travel(run: Run, size: float, rng: Generator) -> Floats:
    """Return (n, 6) offsets of an object that sets off, goes to and fro, and stops."""
    count, wave = len(run.truth), _spread(rng, WAVE_LENGTHS)
    start = rng.integers(count)
    phase = 2 * np.pi / wave * (np.arange(count) - start).clip(0, rng.integers(*PIECES))
    width = min(size * _spread(rng, SPEEDS) * wave / (2 * np.pi), _reach(run, size))
    rotation = _spread(rng, ROTATIONS) * _direction(rng) * (rng.random() < 0.5)
    return np.asarray(np.sin(phase)[:, None] * np.r_[width * _direction(rng), rotation])


def _looks(runs: Sequence[Run], rows: float, rng: Generator) -> list[Run]:
    """Return young tracks from anywhere in the runs, with about so many rows that have a truth."""
    counts, looks = np.array([run.known.sum() for run in runs]), []
    while rows > 0:
        run, stride = runs[rng.choice(len(runs), p=counts / counts.sum())], rng.choice(LOOK_STRIDES)
        start = rng.choice(np.flatnonzero(run.known))
        looks.append(run.select(slice(start, start + round(_spread(rng, LOOKS)) * stride, stride)))
        rows -= looks[-1].known.sum()
    return looks


def _displaced(run: Run, offsets: Floats) -> Run:
    """Move the input and the truth alike, by offsets along the fixed frame's axes."""
    if run.frames.cameras is not None:
        offsets = poses.in_body(offsets, run.frames.cameras)
    frames = replace(run.frames, poses=poses.moved(run.given, offsets))
    return run._replace(frames=frames, truth=poses.moved(run.truth, offsets))


def _pieces(run: Run, rng: Generator) -> Iterator[Run]:
    start = 0
    while start < len(run.truth):
        stride = int(rng.choice(STRIDES))
        end = start + int(rng.integers(*PIECES))
        yield run.select(slice(start, start + (end - start) * stride, stride))
        start = end


def _mixed(run: Run, size: float, rng: Generator) -> Run:
    """Return the piece at some tempo, and with more noise, or travelling, or as it is."""
    stamps = run.frames.stamps_ns
    stamps = stamps[0] + ((stamps - stamps[0]) * rng.choice(TEMPOS)).astype(np.int64)
    run = run._replace(frames=replace(run.frames, stamps_ns=stamps))
    kind = rng.choice(["noise", "travel", "none"], p=[0.3, 0.4, 0.3])
    if kind == "travel":
        return _displaced(run, _travel(run, size, rng))
    if kind == "noise" and run.known.any():
        typical = np.median(np.abs(poses.error(run.truth, run.given)[run.known]), 0)
        noise = _spread(rng, NOISE_GAINS) * typical * rng.standard_normal((len(stamps), 6))
        return run._replace(frames=replace(run.frames, poses=poses.moved(run.given, noise)))
    return run

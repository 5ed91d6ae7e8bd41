"""The flag's promise, on generated streams with every kind of trouble in random mixes."""

from typing import NamedTuple

import numpy as np
import pytest
from support import NOISY, PRECISE, START_NS, errors_in

import evidential_pose as ep
from evidential_pose.geometry import poses

TOLERANCE, COUNT, STREAMS = ep.Tolerance(), 300, 60
WELL_WITHIN = 0.4
"""Of the tolerance."""


class Stream(NamedTuple):
    frames: ep.Frames
    truth: np.ndarray
    steps: list
    """The rows at which the input steps by more than the tolerance."""


def generate(seed, noise):
    rng = np.random.default_rng(seed)
    seconds = np.arange(COUNT) / rng.choice([5, 10, 20, 20, 30, 60])
    rows = np.sort(rng.choice(np.arange(30, COUNT - 30, 30), 4, replace=False))
    kinds = rng.choice(["moved", "wrong", "spike", "freeze", "gap", "lost", "none"], 4)
    for row in rows[kinds == "gap"]:
        seconds[row:] += rng.uniform(0.2, 3)
    speeds = rng.choice([0.003, 0.03, 0.03, 0.1, 0.3]) * rng.uniform(0, 1, 6)
    waves = np.sin(seconds[:, None] * speeds / 0.1 + rng.uniform(0, 7, 6))
    path = waves * [0.1, 0.1, 0.1, 0.3, 0.3, 0.3]
    errors = rng.choice([0.5, 1, 1, 1.5]) * noise * rng.standard_normal((COUNT, 6))
    for row, kind in zip(rows, kinds, strict=True):
        half, step = slice(start := 3 * rng.integers(2), start + 3), np.zeros(6)
        step[half] = rng.standard_normal(3)
        step *= rng.uniform(1.8, 4) * TOLERANCE.half_widths[start] / np.linalg.norm(step)
        path[row:] += step * (kind == "moved")
        errors[row : row + {"wrong": rng.integers(2, 15), "spike": 1}.get(kind, 0)] += step
    truth = poses.moved(np.array([0, 0, 1.0, 0, 0, 0, 1]), path)
    given = poses.moved(truth, errors)
    for row, kind in zip(rows, kinds, strict=True):
        fault = slice(row, row + rng.integers(1, 15))
        if kind in ("freeze", "lost"):
            given[fault] = (given[row - 1] + rng.normal(0, 1e-7, 7)) * (kind == "freeze")
    steps = rows[np.isin(kinds, ["moved", "wrong", "spike"])].tolist()
    return Stream(ep.Frames(START_NS + (1e9 * seconds).astype(np.int64), given), truth, steps)


@pytest.mark.parametrize(
    ("name", "noise", "least_down"),
    [("precise_model", PRECISE, 0.7), ("noisy_model", NOISY, 0.7), ("format1_model", PRECISE, 0.3)],
)
def test_no_accepted_pose_is_made_wrong_and_no_step_gets_through(request, name, noise, least_down):
    predictor = ep.Predictor(request.getfixturevalue(name), device="cpu")
    down, harmed, through, steps = 0, [], [], 0
    for seed in range(STREAMS):
        stream = generate(seed, noise)
        result = predictor.run(stream.frames)
        wrong = (errors_in(TOLERANCE, stream.truth, result.poses) > 1) & ~result.takeover
        sound = errors_in(TOLERANCE, stream.truth, stream.frames.poses) < WELL_WITHIN
        harmed += [(seed, row) for row in np.flatnonzero(wrong & sound)]
        through += [(seed, row) for row in stream.steps if wrong[row]]
        down, steps = down + (~result.takeover).sum(), steps + len(stream.steps)
    assert (harmed, through) == ([], [])
    assert steps > STREAMS
    assert down / (STREAMS * COUNT) > least_down

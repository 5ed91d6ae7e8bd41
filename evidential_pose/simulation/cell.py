"""A simulated pick cell: a wrist camera, one new box after another, and a planner that looks again.

From some views of some boxes the estimator is steadily wrong, mostly in range, as under glare.
Its score and its jitter tell of that, but only roughly.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry import poses
from evidential_pose.predictor import Predictor
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.simulation import depth
from evidential_pose.simulation.box import START_NS, Run
from evidential_pose.takeover.box import Box

TOLERANCE = Tolerance(half_widths=(0.015,) * 3 + (0.15,) * 3)
SETTINGS = TakeoverSettings(tolerance=TOLERANCE)
GRASP, FAILURE, CALL = 4.0, 20.0, 30.0
"""Seconds: for a grasp, to clear up after one that failed, and until a person has picked."""
LONGEST_LOOK, SPEED = 5.0, 0.2
"""Seconds before the planner calls a person; and the camera's metres a second."""
MESH, TABLE = depth.box_mesh([0.08, 0.12, 0.05]), depth.box_mesh([0.5, 0.5, 0.02]) - [0, 0, 0.035]
LENS, IMAGE_SHAPE = np.array([[400.0, 0, 119.5], [0, 400, 119.5], [0, 0, 1]]), (240, 240)


class Scene:
    """One box, and the camera that keeps it in view. Poses are in the arm's base."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._start_ns = START_NS + seed * 60 * NS_PER_SECOND
        x, y = rng.uniform(-0.1, 0.1, 2)
        self.part = poses.moved(poses.IDENTITY, [0.5 + x, y, 0, 0, 0, rng.uniform(-3, 3)])
        self._offset = np.r_[rng.uniform(-0.25, 0.25, 2), rng.uniform(0.5, 0.6)]
        self._waves, self._phases = rng.normal(0, 3, (8, 3)), rng.uniform(0, 7, 8)
        self._glare, self._score = rng.normal(-1, 1), rng.normal(0.85, 0.03)
        self.sideways = np.r_[np.cos(angle := rng.uniform(0, 7)), np.sin(angle), 0]
        """A way to go for a planner that has no better one, in the camera's frame."""

    @cached_property
    def camera(self) -> Floats:
        """The optical frame."""
        ahead = -self._offset / np.linalg.norm(self._offset)
        down = np.cross(ahead, [1, 0, 0]) / np.linalg.norm(ahead[1:])
        axes = np.c_[np.cross(down, ahead), down, ahead]
        return poses.from_matrices(self.part[:3] + self._offset, axes)

    def move(self, direction: Sequence[float] | Floats, seconds: float) -> None:
        """Go along a unit vector of the camera's frame, as far as the arm reaches."""
        step = SPEED * seconds * poses.matrices(self.camera) @ np.asarray(direction)
        self._offset = (self._offset + step).clip([-0.5, -0.5, 0.35], [0.5, 0.5, 0.7])
        del self.camera

    def look(self, seconds: float, has_depth: bool = False) -> Frame:
        """Return the estimator's frame, so long after the box has come."""
        camera, distance, rng = self.camera, np.linalg.norm(self._offset), self._rng
        by_view = 2**0.5 * np.sin(self._waves @ self._offset / distance + self._phases)
        glare = 1 / (1 + np.exp(-3 * (self._glare + by_view[6])))
        steady = by_view[:6] * (1 + glare * np.array([1, 1, 9, 3, 3, 2]))
        noise = rng.standard_normal(6) * (1 + 1.5 * glare)
        stds = np.r_[np.array([0.001, 0.001, 0.005]) * distance, 0.012, 0.012, 0.008]
        pose = poses.moved(poses.compose(poses.inverse(camera), self.part), (steady + noise) * stds)
        score = self._score - 0.25 * glare + 0.03 * by_view[7] + rng.normal(0, 0.02)
        stamp_ns = self._start_ns + round(seconds * NS_PER_SECOND)
        frame = Frame(stamp_ns, pose.tolist(), [score], "camera", camera=camera.tolist())
        if not has_depth:
            return frame
        seen = depth.posed(np.r_[MESH, TABLE], poses.compose(poses.inverse(camera), self.part))
        image = depth.sensed(depth.render(seen, LENS, IMAGE_SHAPE), rng)
        return frame._replace(depth=np.rint(1000 * image).astype(np.uint16), camera_matrix=LENS)


def record(seed: int, rate: float = 10.0, seconds: float = 7.0) -> Run:
    """Return a look at one box to train on: the camera holds still for a while, then moves."""
    scene, frames, times = Scene(seed), [], np.arange(0, seconds, 1 / rate)
    for time in times:
        frames.append(scene.look(time))
        if time > (0, 0.5, 0.5, 2, seconds)[seed % 5]:
            scene.move(scene.sideways, 1 / rate)
    seen, none = Frames.of(frames), np.zeros(len(times), np.bool_)
    assert seen.poses is not None and seen.features is not None and seen.cameras is not None
    truth = poses.compose(poses.inverse(seen.cameras), scene.part)
    return Run(seen.stamps_ns, truth, seen.poses, seen.features, none, none, seen.cameras)


class Advice(NamedTuple):
    """What a planner is told after a frame."""

    action: str
    pose: Floats | None = None
    """To grasp at, in the arm's base."""
    move: Sequence[float] | Floats | None = None


class Adviser(Protocol):
    """Stands between the estimator and the planner."""

    has_depth: bool

    def begin(self, scene: Scene) -> None:
        """Take it that a new box has come."""

    def advise(self, frame: Frame) -> Advice:
        """Take a frame."""


class ScoreThreshold:
    """Grasps at the first score over a threshold, and until then moves sideways."""

    has_depth = False

    def __init__(self, least: float) -> None:
        self.least = least

    @classmethod
    def tuned(cls, seeds: range, rate: float) -> "ScoreThreshold":
        """Return the one that picks these boxes fastest."""
        options = map(cls, np.arange(0.5, 0.85, 0.04).tolist())
        return max(options, key=lambda option: run_cell(option, seeds, rate).per_hour)

    def begin(self, scene: Scene) -> None:
        self._sideways = scene.sideways

    def advise(self, frame: Frame) -> Advice:
        assert frame.features and frame.camera and frame.pose
        if frame.features[0] < self.least:
            return Advice("look_again", move=self._sideways)
        return Advice("go", poses.compose(frame.camera, frame.pose))


class Core:
    """The node's core, without ROS."""

    def __init__(self, predictor: Predictor, has_depth: bool = False) -> None:
        self._predictor, self.has_depth = predictor, has_depth

    def begin(self, scene: Scene) -> None:
        self._predictor.reset()

    def advise(self, frame: Frame) -> Advice:
        found = self._predictor.update(frame)
        return Advice(found.action, found.fixed_pose, self._predictor.supervisor.move)


class Tally(NamedTuple):
    """What became of some boxes."""

    parts: int
    failed: int
    calls: int
    looking: float
    """Seconds in all."""

    @property
    def per_hour(self) -> float:
        """Boxes in an hour, with all the costs."""
        work = GRASP * (self.parts - self.calls) + FAILURE * self.failed + CALL * self.calls
        return 3600 * self.parts / (work + self.looking)


def run_cell(adviser: Adviser, seeds: range, rate: float, may_move: bool = True) -> Tally:
    """Look at each box until the advice is to grasp it, or to call a person."""
    failed, calls, looking, box = 0, 0, 0.0, Box(TOLERANCE)
    for scene in map(Scene, seeds):
        adviser.begin(scene)
        seconds, way = 0.0, None
        while True:
            advice = adviser.advise(scene.look(seconds, adviser.has_depth))
            if advice.action != "look_again" or seconds >= LONGEST_LOOK:
                break
            way = way if advice.move is None else advice.move  # The arm goes on until told.
            if way is not None and may_move:
                scene.move(way, 1 / rate)
            seconds += 1 / rate
        looking += seconds
        if advice.action == "go" and advice.pose is not None:
            errors = poses.in_body(poses.error(scene.part, advice.pose), advice.pose)
            failed += int(box.misses(errors)[0])
        else:
            calls += 1
    return Tally(len(seeds), failed, calls, looking)


def run_peers(tuning: range, seeds: range, rate: float) -> dict[str, Tally]:
    """Pick with what a planner can do on its own."""
    tuned = ScoreThreshold.tuned(tuning, rate)
    peers = {"always grasp": ScoreThreshold(0), "a tuned threshold on the score": tuned}
    return {name: run_cell(peer, seeds, rate) for name, peer in peers.items()}


def table(tallies: dict[str, Tally]) -> str:
    """Return a row for each planner, and the costs."""
    lines = [f"{'':32}{'failed grasps':>15}{'calls':>8}{'picks an hour':>15}"]
    lines += [f"{name:32}{t.failed:15}{t.calls:8}{t.per_hour:15.0f}" for name, t in tallies.items()]
    parts = next(iter(tallies.values())).parts
    costs = f"a grasp takes {GRASP:g} s, a failed one {FAILURE:g} s more, and a call {CALL:g} s"
    return "\n".join([*lines, f"Simulated, over {parts} parts: {costs}."])

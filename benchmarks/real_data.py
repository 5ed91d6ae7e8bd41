"""Picks and frames on a folder of real recordings, held out in turn.

    python benchmarks/real_data.py FOLDER --tolerance METRES RADIANS [--no-camera] [--peers NAME...]

Each subfolder is a recording. Recording i, in name order, is tested in fold i % 3 by a model
trained on the other two folds, through `train` and `Predictor`, against the reference as it stands.
Figures are pooled over the folds and the seeds. Peers need `pip install gtsam`.
"""

import argparse
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.dataset import Run, build_dataset
from evidential_pose.learning.picks import cut_picks
from evidential_pose.recordings import read_recording
from evidential_pose.takeover.box import Box

WATCH, GATE = 3.0, 12.5916
MOVE_EVERY, MOVE_GRACE = 300, 3
CREEP, SPIN = 0.001, 0.02
"""Metres and radians in a second."""


def as_run(folder: Path, sources: ep.Sources) -> Run:
    """Return a recording whose reference has a row for each pose. Its truth is NaN if unknown."""
    frames, truth = read_recording(folder, sources).frames, np.loadtxt(folder / "reference.tum")
    truth = np.where(truth[:, 4:].any(1, keepdims=True), truth[:, 1:], np.nan)
    return Run(frames, truth, np.zeros(len(truth), np.int64))


def has_pose(run: Run) -> np.ndarray:
    """Mark the frames that the estimator has not lost."""
    return poses.is_pose(run.given) & run.given[:, :3].any(1)


def seen(run: Run) -> Run:
    """Return the frames that have a pose and a truth."""
    return run.select(has_pose(run) & run.known)


def picks_of(run: Run, every: int) -> list[Run]:
    """Return a look from every half watch on, wherever there is a pose and the truth is known."""
    length = round(WATCH * 1e9 / np.median(np.diff(run.frames.stamps_ns)))
    starts = np.arange(0, len(run.truth) - length + 1, length // 2)
    return [
        run.select(slice(start, start + length, every))
        for start in starts[has_pose(run)[starts]]
        if run.known[start : start + length].all()
    ]


def displaced(run: Run, offsets: np.ndarray) -> Run:
    """Move the input and the truth alike, by (n, 6) offsets along the fixed frame's axes."""
    rows, given, truth = has_pose(run) & run.known, run.given.copy(), run.truth.copy()
    for values in (given, truth):
        steps = poses.in_body(offsets[rows], run.frames.cameras[rows])
        values[rows] = poses.moved(values[rows], steps)
    return run._replace(frames=replace(run.frames, poses=given), truth=truth)


def direction(rng: np.random.Generator) -> np.ndarray:
    """Draw a unit vector."""
    return (vector := rng.standard_normal(3)) / np.linalg.norm(vector)


def pushed(run: Run, metres: float, rng: np.random.Generator) -> Run:
    """Push the object 2 to 4 tolerances now and then. A move's first frames are not scored."""
    rows, offsets = np.flatnonzero(has_pose(run) & run.known), np.zeros((len(run.truth), 6))
    starts = np.arange(rng.integers(30, MOVE_EVERY), len(rows), MOVE_EVERY)
    for start in starts:
        offsets[rows[start] :, :3] += rng.uniform(2, 4) * metres * direction(rng)
    run = displaced(run, offsets)
    for start in starts:
        run.truth[rows[start : start + MOVE_GRACE]] = np.nan
    return run


def creeping(run: Run, speeds: tuple[float, float], rng: np.random.Generator) -> Run:
    """Let the object slide and turn steadily."""
    seconds = (run.frames.stamps_ns - run.frames.stamps_ns[0]) / 1e9
    return displaced(run, np.outer(seconds, np.kron(speeds, direction(rng))))


def misses(truth: np.ndarray, found: np.ndarray, box: Box) -> np.ndarray:
    """Say which poses leave the tolerance."""
    return box.misses(poses.in_body(poses.error(truth, found), found))


def outcome(pick: Run, row: int | None, pose: np.ndarray | None, box: Box) -> tuple[float, ...]:
    """Return whether always grasping misses, and the wait and the miss of a grasp at a row."""
    blind, stamps = misses(pick.truth[:1], pick.given[:1], box)[0], pick.frames.stamps_ns
    if row is None:
        return blind, np.nan, False
    return blind, (stamps[row] - stamps[0]) / 1e9, misses(pick.truth[[row]], pose[None], box)[0]


def our_picks(predictor: ep.Predictor, picks: list[Run], box: Box) -> list[tuple[float, ...]]:
    """Reset, look, and grasp at the first `go`."""
    outcomes = []
    for pick in picks:
        predictor.reset()
        estimates = enumerate(map(predictor.update, pick.frames))
        go = next(((row, one.pose) for row, one in estimates if not one.takeover), (None, None))
        outcomes.append(outcome(pick, *go, box))
    return outcomes


def scored(run: Run, result: dict, constant: np.ndarray, box: Box) -> np.ndarray:
    """Return a row for each frame with a pose and a truth. It is NaN if that was refused."""
    rows = has_pose(run) & run.known
    truth, given, found = run.truth[rows], run.given[rows], result["poses"][rows]
    return np.column_stack(
        [
            *ellipsoids(poses.error(truth, found), result["covariance"][rows]),
            *ellipsoids(poses.error(truth, given), constant),
            misses(truth, given, box),
            misses(truth, found, box),
            ~result["takeover"][rows],
            np.isfinite(found[:, 0]),
        ]
    )


def pick_figures(outcomes: list) -> dict[str, float]:
    """Return the pooled figures of picks."""
    blind, waits, missed = np.transpose(outcomes)
    grasps = np.isfinite(waits).sum()
    return {
        "Picks": len(waits),
        "Always grasping misses": blind.mean(),
        "Grasps": grasps,
        "Grasped": grasps / len(waits),
        "Missed": missed.sum() / max(grasps, 1),
        "Median wait": np.nanmedian(waits) if grasps else np.nan,
    }


def frame_figures(parts: list) -> dict[str, float]:
    """Return the pooled figures of frames."""
    rows = np.concatenate(parts)
    distances, radii, constant, constant_radii, blind, missed, taken, _ = rows[rows[:, -1] > 0].T
    ratio = np.quantile(constant, 0.95) / np.quantile(distances, 0.95)
    return {
        "Coverage": (distances <= GATE).mean(),
        "Sharpness": np.sqrt(ratio) * np.exp((constant_radii - radii).mean()),
        "Missed: input": blind.mean(),
        "output": missed.mean(),
        "Accepted": taken.sum() / len(rows),
        "Missed when accepted": missed @ taken / max(taken.sum(), 1),
    }


class Tally:
    """The results of one set, by case."""

    def __init__(self, widths: tuple[float, float]) -> None:
        self._widths, self.picks, self.frames = widths, defaultdict(list), defaultdict(list)

    def _tolerance(self, scale: float) -> ep.Tolerance:
        return ep.Tolerance(half_widths=np.repeat(self._widths, 3) * scale)

    def add_ours(self, name: str, model: ep.Model, runs: list[Run], constant, scale=1.0) -> None:
        """Score a model at this multiple of the tolerance, and at 0.6 times that."""
        if not model.manifest.inputs.feature_names:
            runs = [run._replace(frames=replace(run.frames, features=None)) for run in runs]
        for times in (1, 0.6):
            tolerance, rng = self._tolerance(scale * times), np.random.default_rng(0)
            box, case = Box(tolerance), f"{name}, tolerance x {scale * times:g}"
            predictor = ep.Predictor(model, ep.TakeoverSettings(tolerance=tolerance), "cpu")
            for every in (1, 3, 10):
                for run in runs:
                    outcomes = our_picks(predictor.sibling(), picks_of(run, every), box)
                    self.picks[f"{case}, every {every}"] += outcomes
            cases = {case: runs}
            if times == scale == 1 and runs[0].frames.cameras is not None:
                cases[f"{name}, moved"] = [pushed(run, self._widths[0], rng) for run in runs]
                cases[f"{name}, creeping"] = [creeping(run, (CREEP, 0), rng) for run in runs]
                cases[f"{name}, turning"] = [creeping(run, (0, SPIN), rng) for run in runs]
            for title, some in cases.items():
                for run in some:
                    found = predictor.run(run.frames)
                    result = {n: getattr(found, n) for n in ("poses", "covariance", "takeover")}
                    self.frames[title].append(scored(run, result, constant, box))

    def add_peer(self, name: str, model: ep.Model, dataset, runs: list[Run], constant) -> None:
        """Score a peer. A filter is tuned for picks and for whole runs apart."""
        from pose_baselines import FILTERS, Ensemble, Filter, Served

        tolerance, tracking = self._tolerance(1), model.manifest.tracking
        box, whole = Box(tolerance), [some for some in map(seen, runs) if len(some.truth)]
        if name in FILTERS:
            looks = cut_picks(dataset.runs, dataset.description).runs[::6]
            filters = (Filter(name, some, tracking, box) for some in (looks, dataset.runs))
            for_picks, for_frames = (Served(one, dataset.runs, model) for one in filters)
        else:
            for_picks = for_frames = Served(Ensemble(dataset, tracking), dataset.runs, model)
        for run, result in zip(whole, for_frames(whole, tolerance), strict=True):
            self.frames[name].append(scored(run, result, constant, box))
        for every in (1, 10):
            picks = [seen(pick) for run in runs for pick in picks_of(run, every)]
            for pick, result in zip(picks, for_picks(picks, tolerance), strict=True):
                row = None if result["takeover"].all() else result["takeover"].argmin()
                found = outcome(pick, row, result["poses"][row or 0], box)
                self.picks[f"{name}, every {every}"].append(found)


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    """Print figures by case."""
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{round(value, 3):g}' for value in row.values())} |")


def main() -> None:
    """Print a table of picks and one of frames."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tolerance", nargs=2, type=float, default=(0.05, 0.26))
    parser.add_argument("--seeds", type=int, nargs="*", default=(0, 1, 2))
    parser.add_argument("--no-camera", action="store_true")
    parser.add_argument("--peers", nargs="*", default=(), help="median, kalman, gtsam, ensemble")
    parser.add_argument("--models", type=Path, help="keep the trained models here, and reuse them")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    sources, tally = ep.Sources(camera="none" if args.no_camera else None), Tally(args.tolerance)
    folders = sorted(path for path in args.folder.iterdir() if path.is_dir())
    runs = [as_run(folder, sources) for folder in folders]
    for fold in range(3):
        others, tested = [i for i in range(len(runs)) if i % 3 != fold], runs[fold::3]
        train, known = [folders[i] for i in others], [seen(runs[i]) for i in others]
        errors = np.concatenate([poses.error(run.truth, run.given) for run in known])
        constant = errors.T @ errors / len(errors)
        for seed in args.seeds:
            settings, path = ep.TrainingSettings(seed=seed), f"{fold}s{seed}.model"
            if args.models and (args.models / path).exists():
                model = ep.load_model(args.models / path)
            else:
                model = ep.train(train, settings, sources=sources, progress=False)
            if args.models:
                args.models.mkdir(parents=True, exist_ok=True)
                model.save(args.models / path)
            tally.add_ours("ours", model, tested, constant)
        tally.add_ours("untrained", ep.load_model("untrained"), tested, constant, scale=2.0)
        if args.peers:
            dataset = build_dataset([read_recording(path, sources) for path in train], settings)
        for name in args.peers:
            tally.add_peer(name, model, dataset, tested, constant)
    print_table("Picks", {name: pick_figures(rows) for name, rows in tally.picks.items()})
    print_table("Frames", {name: frame_figures(rows) for name, rows in tally.frames.items()})


if __name__ == "__main__":
    main()

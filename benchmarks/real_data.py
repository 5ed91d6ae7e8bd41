"""The default model on a folder of real recordings, held out in turn.

    python benchmarks/real_data.py FOLDER --tolerance METRES RADIANS [--no-camera] [--peers NAME...]

Each subfolder is a recording, which is lined up as `evaluate` does it. Recording i, in name
order, is tested in fold i % 3 by a model trained on the other two folds, through `train` and
`Predictor`. Figures are pooled over the folds, then averaged over the seeds.
"""

import argparse
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from pose_baselines import FILTERS, NETWORKS, Filters, on_our_track, served

import evidential_pose as ep
from evidential_pose.evaluation.metrics import gate, trade_off
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.dataset import Run, build_dataset
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.alignment.reference import align_reference
from evidential_pose.takeover.box import Box

OTHER_TOLERANCES = (0.6, 2.0)
MOVE_EVERY, MOVE_GRACE = 300, 3


def as_run(recording) -> Run:
    """Return the recording with a truth wherever both it and the reference hold a pose."""
    frames, truth = recording.frames, align_reference(recording, ep.LineupSettings()).truth
    known = poses.is_pose(frames.poses) & frames.poses[:, :3].any(1) & poses.is_pose(truth)
    return Run(frames, np.where(known[:, None], truth, np.nan), np.zeros(len(truth), np.int64))


def with_moves(run: Run, metres: float, rng: np.random.Generator) -> Run:
    """Push the object 2 to 4 tolerances now and then. A move's first frames are not scored."""
    given, truth, seen = run.given.copy(), run.truth.copy(), np.flatnonzero(run.known)
    for start in range(rng.integers(30, MOVE_EVERY), len(seen), MOVE_EVERY):
        rows, direction = seen[start:], rng.standard_normal(3)
        push = rng.uniform(2, 4) * metres * direction / np.linalg.norm(direction)
        for values in (given, truth):
            values[rows, :3] += push @ poses.matrices(run.frames.cameras[rows])
        truth[rows[:MOVE_GRACE]] = np.nan
    return run._replace(frames=replace(run.frames, poses=given), truth=truth)


def ours(model: ep.Model, runs: list[Run], tolerance: ep.Tolerance) -> dict[str, np.ndarray]:
    """Return the predictor's results for the frames that have a truth."""
    predictor = ep.Predictor(model, ep.TakeoverSettings(tolerance=tolerance), "cpu")
    results = [(predictor.run(run.frames), run.known) for run in runs]
    names = ("poses", "covariance", "risk", "takeover")
    return {
        name: np.concatenate([getattr(r, name)[known] for r, known in results]) for name in names
    }


def judged(result: dict, runs: list[Run], constant: np.ndarray, tolerance: ep.Tolerance) -> dict:
    """Return what the figures need for each frame."""
    truth = np.concatenate([run.truth[run.known] for run in runs])
    given = np.concatenate([run.given[run.known] for run in runs])
    errors, input_errors = poses.error(truth, result["poses"]), poses.error(truth, given)
    return {
        "answered": np.isfinite(errors[:, 0]),
        "ours": np.transpose(ellipsoids(errors, result["covariance"])),
        "constant": np.transpose(ellipsoids(input_errors, constant)),
        "missed": Box(tolerance).misses(poses.in_body(errors, result["poses"])),
        "input_missed": Box(tolerance).misses(poses.in_body(input_errors, given)),
        "risk": result["risk"],
        "takeover": result["takeover"],
    }


def figures(parts: list[dict]) -> dict[str, float]:
    """Return the pooled figures."""
    answered = np.concatenate([part["answered"] for part in parts])
    f = {name: np.concatenate([part[name] for part in parts])[answered] for name in parts[0]}
    sizes = {
        name: np.sqrt(np.quantile(f[name][:, 0], 0.95)) * np.exp(f[name][:, 1].mean())
        for name in ("ours", "constant")
    }
    accepted, (shares, rates) = ~f["takeover"], trade_off(f["risk"], f["missed"], len(answered))
    count = max(accepted.sum(), 1)
    return {
        "Coverage": (f["ours"][:, 0] <= gate(6)).mean(),
        "Sharpness": sizes["constant"] / sizes["ours"],
        "Missed: input": f["input_missed"].mean(),
        "output": f["missed"].mean(),
        "Autonomy": shares[rates <= 0.05].max(initial=0),
        "Accepted": accepted.sum() / len(answered),
        "Missed when accepted": f["missed"][accepted].sum() / count,
        "Rises per 1,000": 1000 * (accepted[:-1] & ~accepted[1:]).sum() / count,
    }


def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tolerance", nargs=2, type=float, default=(0.05, 0.26))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-camera", action="store_true")
    parser.add_argument("--untrained", action="store_true", help="score that model; give --seeds 1")
    parser.add_argument(
        "--peers", nargs="*", choices=FILTERS + NETWORKS, default=(), help="for the first seed"
    )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    sources = ep.Sources(camera="none" if args.no_camera else None)
    recordings = [read_recording(p, sources) for p in sorted(args.folder.iterdir()) if p.is_dir()]
    runs, tolerance = (
        list(map(as_run, recordings)),
        ep.Tolerance(half_widths=np.repeat(args.tolerance, 3)),
    )
    filters, results = None, defaultdict(lambda: defaultdict(list))
    for seed in range(args.seeds):
        rng = np.random.default_rng(0)
        for fold in range(3):
            others, tested = [i for i in range(len(runs)) if i % 3 != fold], runs[fold::3]
            train = [recordings[i] for i in others]
            settings = ep.TrainingSettings(seed=seed)
            model = (
                ep.load_model("untrained")
                if args.untrained
                else ep.train([r.path for r in train], settings, sources=sources, progress=False)
            )
            errors = np.concatenate(
                [poses.error(runs[i].truth, runs[i].given)[runs[i].known] for i in others]
            )
            constant, cases = errors.T @ errors / len(errors), {"ours": (tested, tolerance)}
            for scale in OTHER_TOLERANCES:
                widths = np.multiply(scale, tolerance.half_widths)
                cases[f"ours, tolerance x {scale:g}"] = tested, ep.Tolerance(half_widths=widths)
            if model.manifest.inputs.camera_type:
                cases["ours, moved"] = (
                    [with_moves(r, args.tolerance[0], rng) for r in tested],
                    tolerance,
                )
            for name, (some, box) in cases.items():
                results[name][seed].append(judged(ours(model, some, box), some, constant, box))
            for method in args.peers if seed == 0 else ():
                tracking, seen = model.manifest.tracking, [run.select(run.known) for run in tested]
                if method in FILTERS:
                    filters = filters or Filters(runs, tracking, tolerance)
                    held = filters.held(method, others, list(range(fold, len(runs), 3)))
                else:
                    dataset, some = (
                        build_dataset(train, settings),
                        [r for r in seen if len(r.truth)],
                    )
                    held = on_our_track(method, dataset, some, tracking, seed)
                result = served(*held, model, tolerance, [len(run.truth) for run in seen])
                results[method][seed].append(judged(result, tested, constant, tolerance))

    tables = {name: [figures(parts) for parts in seeds.values()] for name, seeds in results.items()}
    tables |= {f"ours, seed {seed}": [row] for seed, row in enumerate(tables["ours"])}
    columns = list(tables["ours"][0])
    print(f"| {args.folder.name} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for name, rows in tables.items():
        cells = (f"{np.mean([row[column] for row in rows]):.3f}" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

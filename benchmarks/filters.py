"""What a Kalman filter gets, on a folder of recordings that are held out in turn.

    python benchmarks/filters.py FOLDER [--relative | --untrained]

Recording i, in name order, is tested in fold i % 3 by a model trained on the other two folds.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

import evidential_pose as ep
from evidential_pose.evaluation.fused import Fused
from evidential_pose.evaluation.metrics import gate, size_of
from evidential_pose.evaluation.motion import Journey
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.alignment.reference import align_reference

HORIZONS = (0.2, 1.0, 3.0)


def served(model: ep.Model, path: Path) -> tuple:
    """Return a recording's frames, estimates and truth."""
    recording = read_recording(path)
    truth = align_reference(recording, ep.LineupSettings(align=["none"])).truth
    return recording.frames, ep.Predictor(model).run(recording.frames), truth


def fusion(folds: list) -> None:
    """Print the coverage of weighted means, beside that of `~/pose`."""
    inputs = folds[0][0].manifest.inputs
    found = {name: Fused(60, inputs.axes, inputs.symmetry()) for name in ("pose", "fusion")}
    for model, _, tested in folds:
        for _, estimates, truth in (served(model, path) for path in tested):
            for stream, fused in found.items():
                fused.start()
                fused.add(estimates.in_stream(stream), truth)
    for stream, fused in found.items():
        figures = fused.figures()
        shares = ", ".join(f"{n}: {share:.3f}" for n, share in figures["coverage"].items())
        print(f"{stream}: sent {figures['sent']:.3f}, coverage over {shares}")


def odometry(folds: list) -> None:
    """Print the figures of summed twists, beside a constant from training's errors."""
    found, sent = defaultdict(list), []
    for model, trained, tested in folds:
        past = [Journey(*served(model, path)) for path in trained]
        for frames, estimates, truth in (served(model, path) for path in tested):
            sent += list(estimates.answered)
            for seconds in HORIZONS:
                errors = np.concatenate([s.true - s.given for s in (j.over(seconds) for j in past)])
                sums = Journey(frames, estimates, truth).over(seconds)
                constant = ellipsoids(sums.true - sums.given, errors.T @ errors / len(errors))
                found[seconds].append(
                    [*ellipsoids(sums.true - sums.found, sums.covariance), *constant]
                )
    print(f"sent {np.mean(sent):.3f}")
    for seconds, parts in found.items():
        ours, theirs = np.concatenate(parts, 1).reshape(2, 2, -1)
        coverages = [(distances <= gate(6)).mean() for distances in (ours[0], theirs[0])]
        print(
            f"{seconds:g} s: coverage {coverages[0]:.3f} (constant {coverages[1]:.3f}), "
            f"sharpness {size_of(*theirs) / size_of(*ours):.1f}"
        )


def main() -> None:
    """Train and score."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--relative", action="store_true")
    parser.add_argument("--untrained", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    paths, folds = sorted(args.folder.iterdir()), []
    for fold in range(3):
        trained = [path for index, path in enumerate(paths) if index % 3 != fold]
        settings = ep.TrainingSettings(relative=args.relative)
        model = (
            ep.load_model("untrained")
            if args.untrained
            else ep.train(trained, settings, progress=False)
        )
        folds.append((model, trained, paths[fold::3]))
    (odometry if args.relative else fusion)(folds)


if __name__ == "__main__":
    main()

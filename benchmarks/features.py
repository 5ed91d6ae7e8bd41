"""The untrained model, odometry and `calibrate`, through Python and the command line.

    python benchmarks/features.py

Each runs on a simulated bag of 10 minutes, and on one of 100. Commands include their start-up.
"""

import itertools
import tempfile
import time
from pathlib import Path

from commands import record, timed
from timing import race

import evidential_pose as ep
from evidential_pose.api import frames_for
from evidential_pose.simulation import simulate_drive

MINUTES = (10, 100)


def time_model(name: str, model: Path | str, bags: list[Path], folder: Path) -> None:
    """Print a table's row."""
    loaded, cells = ep.load_model(model), []
    for bag in bags:
        predictor, frames = ep.Predictor(loaded), frames_for(loaded, bag, None)
        start = time.perf_counter()
        predictor.run(frames)
        cells.append(f"{len(frames) / (time.perf_counter() - start):,.0f} frames/s")
        cells.append(timed("predict", model, bag, "--output", folder / "out.csv"))
    stream = itertools.cycle(list(frames))
    step = race({name: lambda: predictor.update(next(stream))}, 0.5)[name]
    print(f"| {name} | {step:.0f} us | {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Record, train and time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        poses, drives = ([folder / f"{kind}{m}.mcap" for m in MINUTES] for kind in "pd")
        for minutes, bag, drive in zip(MINUTES, poses, drives, strict=True):
            record(bag, 1800 * minutes)
            simulate_drive(minutes, 60 * minutes).save(drive)
        record(folder / "first.mcap", 9000)
        ep.train(folder / "first.mcap", progress=False).save(folder / "pose.model")
        relative, odometry = ep.TrainingSettings(relative=True), ep.Sources(pose="/odom")
        ep.train(drives[0], relative, sources=odometry, progress=False).save(folder / "odom.model")
        print("| Model | update | run, 10 min | predict | run, 100 min | predict |")
        print("|---|---|---|---|---|---|")
        time_model("trained", folder / "pose.model", poses, folder)
        time_model("untrained", "untrained", poses, folder)
        time_model("odometry", folder / "odom.model", drives, folder)
        for bag in poses:
            words = "calibrate", folder / "pose.model", bag, "--output", folder / "new.model"
            print(f"calibrate on {bag.name}: {timed(*words)}")


if __name__ == "__main__":
    main()

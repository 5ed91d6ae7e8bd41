"""A tag seen from a wrist camera, scored in the fixed frame beside a covariance-weighted mean.

    python benchmarks/wrist_cell.py MODEL BAG...

Each bag has /tag/pose with the estimator's own covariance, base_link to camera on /tf, and the tag
in base_link on /truth/base at the same stamps.
"""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import evidential_pose as ep
from evidential_pose.geometry import poses
from evidential_pose.recordings import read_recording
from evidential_pose.recordings.bag import Bag
from evidential_pose.takeover.box import Box

SOURCES = ep.Sources(pose="/tag/pose", camera="/tf:base_link:camera", reference="/truth/base")
TOLERANCE = ep.Tolerance(half_widths=[0.01] * 3 + [0.087] * 3)
WINDOW = 64


def weighted_means(bag: Path, frames: ep.Frames) -> np.ndarray:
    """Return the mean of the last positions, each weighted by its own covariance."""
    with closing(Bag(bag)) as reader:
        rows = reader.read({"covariance": SOURCES.pose})["covariance"].values
    turns = poses.matrices(frames.cameras)
    information = (
        turns @ np.linalg.inv(rows[:, 7:].reshape(-1, 6, 6)[:, :3, :3]) @ turns.swapaxes(1, 2)
    )
    pulls = information @ poses.compose(frames.cameras, frames.poses)[:, :3, None]
    padded = (np.pad(values, [(WINDOW - 1, 0), (0, 0), (0, 0)]) for values in (information, pulls))
    return np.linalg.solve(*(sliding_window_view(v, WINDOW, 0).sum(-1) for v in padded))[..., 0]


def main() -> None:
    """Print a row for each bag."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("bags", nargs="+", type=Path)
    args = parser.parse_args()
    model, settings = ep.load_model(args.model), ep.TakeoverSettings(tolerance=TOLERANCE)
    print("| Bag | Accepted | Missed when accepted | Ours: median, p95 (mm) | Weighted mean |")
    print("|---|---|---|---|---|")
    for bag in args.bags:
        recording, found = (
            read_recording(bag, SOURCES),
            ep.predict(model, bag, settings, stream="fixed"),
        )
        truth = recording.reference.values[
            recording.reference.times_ns.searchsorted(found.stamps_ns)
        ]
        missed = Box(TOLERANCE).misses(poses.in_body(poses.error(truth, found.poses), found.poses))
        cells = [
            bag.stem,
            f"{1 - found.takeover.mean():.3f}",
            f"{missed[~found.takeover].mean():.3f}",
        ]
        for positions in (found.poses[:, :3], weighted_means(bag, recording.frames)):
            errors = 1e3 * np.linalg.norm(positions - truth[:, :3], axis=1)
            cells.append(", ".join(f"{value:.2f}" for value in np.quantile(errors, [0.5, 0.95])))
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

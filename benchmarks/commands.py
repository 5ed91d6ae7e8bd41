"""Time and peak memory of each command, on small and large simulated recordings.

    python benchmarks/commands.py MODEL [--frames 500 108000 1080000] [--features 1 2048]
        [--only predict evaluate]

The model must take poses alone. 108,000 frames are an hour at 30 Hz. With no `go`, each of
`evaluate`'s picks looks for its whole time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer

import evidential_pose as ep
from evidential_pose import api
from evidential_pose.geometry import poses
from evidential_pose.model.inputs import FLOAT64_ARRAY, POSE_STAMPED
from evidential_pose.recordings.bag_writer import write_mcap
from evidential_pose.recordings.playback import play_series
from evidential_pose.recordings.series import Series
from evidential_pose.simulation.box import TOPICS, simulate

PROBE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def record(path: Path, frames: int, features: int = 0) -> None:
    """Write a bag that plays ten simulated minutes forth and back."""
    run = simulate(99, min(frames / 30, 600))
    rows = np.resize(np.r_[: len(run.truth), len(run.truth) - 1 : -1 : -1], frames)
    stamps, rng = run.stamps_ns[0] + np.arange(frames) * 33_333_333, np.random.default_rng(0)
    streams = {
        "pose": run.estimates[rows],
        "reference": poses.moved(run.truth[rows], rng.normal(0, 1e-5, (frames, 6))),
    }
    if features:
        streams = {
            "features": run.features[rows, :1] + rng.standard_normal((frames, features))
        } | streams
    tracks = {
        TOPICS[role]: Series(
            role, FLOAT64_ARRAY if role == "features" else POSE_STAMPED, stamps, stamps, values
        )
        for role, values in streams.items()
    }
    write_mcap(path, *play_series(tracks, dict.fromkeys(tracks, "camera")))


def timed(*words: object) -> str:
    """Run a command, and return its seconds and peak memory as a table cell."""
    start, command = time.perf_counter(), [sys.executable, "-m", "evidential_pose", *words]
    # A fresh, small parent, because a child's peak starts at that of the process that forked it.
    used = subprocess.check_output([sys.executable, "-S", "-c", PROBE, *map(str, command)])
    cpu, peak = map(float, used.split())
    return f"{time.perf_counter() - start:.2f} s ({cpu:.2f} s of CPU), {peak / 1000:.0f} MB"


def library_floor(bag: Path, output: Path, scratch: Path) -> float:
    """Return the seconds that rosbags takes to decode the poses and write the output's bytes."""
    with AnyReader([output]) as reader:
        messages, store = list(reader.messages()), reader.typestore
    start = time.perf_counter()
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages(reader.topics[TOPICS["pose"]].connections):
            reader.deserialize(data, connection.msgtype)
    with Writer(scratch, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        kinds = {c.topic: c.msgtype for c, _, _ in messages[:500]}
        connections = {
            t: writer.add_connection(t, kind, typestore=store) for t, kind in kinds.items()
        }
        for connection, time_ns, data in messages:
            writer.write(connections[connection.topic], time_ns, data)
    return time.perf_counter() - start


def time_api(model: ep.Model, bag: Path, frames: int, folder: Path) -> None:
    """Print the Python API's rates beside the library's floor."""
    start = time.perf_counter()
    given = api.frames_for(model, bag, None)
    read = time.perf_counter()
    estimates = ep.Predictor(model, device="cpu").run(given)
    ran = time.perf_counter()
    ep.save_estimates(estimates, folder / "api.mcap")
    total, floor = (
        time.perf_counter() - start,
        library_floor(bag, folder / "api.mcap", folder / f"floor{frames}"),
    )
    print(
        f"  API: {frames / (ran - read):,.0f} frames/s on arrays; "
        f"bag to MCAP {total:.2f} s, rosbags alone {floor:.2f} s"
    )


def main() -> None:
    """Print a line for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--frames", nargs="*", type=int, default=[500, 108_000, 1_080_000])
    parser.add_argument("--features", nargs="*", type=int, default=[1, 2048])
    parser.add_argument("--only", nargs="*", default=[""], help="how the rows' titles start")
    args = parser.parse_args()
    print(f"--help: {timed('--help')}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bag, report, model = folder / "run.mcap", folder / "report.html", folder / "new.model"
        for frames in args.frames:
            record(bag, frames)
            commands = {
                "inspect": ["inspect", bag],
                "predict to CSV": ["predict", args.model, bag, "--output", folder / "out.csv"],
                "predict to MCAP": ["predict", args.model, bag, "--output", folder / "out.mcap"],
                "evaluate": ["evaluate", args.model, bag, "--report", report],
                "evaluate, no go": ["evaluate", args.model, bag, "--tolerance", *[1e-4] * 6],
                "train": ["train", bag, "--output", model],
            }
            for title, words in commands.items():
                if title.startswith(tuple(args.only)):
                    print(f"{frames} frames, {title}: {timed(*words)}", flush=True)
            if report.exists():
                print(f"  report: {report.stat().st_size / 1e6:.2f} MB")
            if 10_000 < frames < 200_000 and "" in args.only:
                time_api(ep.load_model(args.model), bag, frames, folder)
        for features in args.features:
            record(bag, 5000, features)
            print(
                f"{features} features, 5000 frames, train: {timed('train', bag, '--output', model)}"
            )
            print(
                f"  predict: {timed('predict', model, bag, '--output', folder / 'out.mcap')}",
                flush=True,
            )


if __name__ == "__main__":
    main()

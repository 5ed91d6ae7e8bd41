"""Replay a folder of text files into the live node, and compare with `predict`.

python benchmarks/live_parity.py MODEL FOLDER
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import evidential_pose as ep
from evidential_pose.ros.isolation import isolate

sys.path.append(str(Path(__file__).parents[1] / "test"))
from live import live_node


def main() -> None:
    """Print the largest differences, and how many refused frames raised the flag."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    args = parser.parse_args()
    isolate(os.environ)
    settings = ep.TakeoverSettings(tolerance=ep.Tolerance(max_risk=0.3))
    expected = ep.predict(ep.load_model(args.model), args.folder, settings, device="cpu")
    with live_node(args.model, **{"tolerance.max_risk": 0.3}) as probe:
        command = [sys.executable, "-m", "evidential_pose", "replay", args.folder, "--rate", "10"]
        for role in ("pose", "features", "camera"):
            command.append(f"--{role}-topic={probe.namespace}/input/{role}")
        with subprocess.Popen(command) as replay:
            probe.wait(lambda: replay.poll() is not None, 3600)
        probe.heartbeats(15)
    answered = expected.answered
    position = [[getattr(m.pose.pose.position, a) for a in "xyz"] for m in probe.got["pose"]]
    covariance = np.reshape([m.pose.covariance for m in probe.got["pose"]], (-1, 6, 6))
    stds = np.sqrt(covariance.diagonal(0, 1, 2))
    relative = (covariance - expected.covariance[answered]) / stds[:, :, None] / stds[:, None]
    print(f"poses: {len(position)} live, {answered.sum()} from predict")
    shift = np.abs(position - expected.poses[answered, :3]).max()
    print(f"largest position difference: {shift:.1e} m")
    print(f"largest relative covariance difference: {np.abs(relative).max():.1e}")
    print(f"refused: {(~answered).sum()} by predict, {probe.values.get('dropped_lost')} live")

    def changes(flags: list[bool]) -> int:
        return int(np.count_nonzero(np.diff([True, *flags, True])))

    live = changes([message.data for message in probe.got["takeover"]])
    print(f"changes of the flag: {live} live, {changes(expected.takeover.tolist())} from predict")


if __name__ == "__main__":
    main()

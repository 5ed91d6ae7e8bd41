"""The live node beside a bare rclpy echo, between processes over shared memory.

    python benchmarks/node.py MODEL [--seconds 60] [--messages 1000000]

The model must take poses alone. A round trip ends when the last of the three poses has come.
All three have a listener, so that neither node can spare any.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.executors import SingleThreadedExecutor

from evidential_pose.messages import cdr
from evidential_pose.ros.isolation import isolate
from evidential_pose.simulation import simulate

FLOOD = 2000


class Peer:
    """A node under test, and our end of its topics."""

    def __init__(self, name: str, command: list[str]) -> None:
        run = simulate(99, 60)
        poses = itertools.cycle(map(cdr.doubles, run.estimates[run.estimates.any(1)]))
        self._messages = (cdr.header(k * 33_333_333, "") + pose for k, pose in enumerate(poses))
        self.replies = 0
        node = rclpy.create_node("probe", namespace=name)
        self._publisher = node.create_publisher(PoseStamped, "input/pose", 100)
        node.create_subscription(
            PoseWithCovarianceStamped, "evidential_pose/pose_epistemic", self._count, 1000, raw=True
        )
        self._idle = rclpy.create_node("idle", namespace=name)  # It is never spun.
        for topic in ("pose", "pose_aleatoric"):
            self._idle.create_subscription(
                PoseWithCovarianceStamped, f"evidential_pose/{topic}", print, 1
            )
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        start = time.perf_counter()
        self.process = subprocess.Popen([*command, "-r", f"__ns:=/{name}", "--log-level", "warn"])
        while not self.replies and self.process.poll() is None:
            self.send()
            self.executor.spin_once(0.01)
        self.start_seconds = time.perf_counter() - start
        self.drain()

    def _count(self, _: bytes) -> None:
        self.replies += 1

    def send(self) -> None:
        """Publish the next pose."""
        self._publisher.publish(next(self._messages))

    def drain(self) -> None:
        """Take replies until none comes."""
        seen = None
        while seen != self.replies:
            seen = self.replies
            self.executor.spin_once(0.3)

    def round_trip(self, messages: int = 1) -> float:
        """Return the microseconds until so many poses are answered."""
        wanted, start = self.replies + messages, time.perf_counter()
        for _ in range(messages):
            self.send()
        while self.replies < wanted and time.perf_counter() < start + 1:
            self.executor.spin_once(1)
        if self.replies < wanted and self.process.poll() is not None:
            sys.exit("the node has ended")
        return 1e6 * (time.perf_counter() - start)

    def paced(self, rate: float, count: int) -> list[float]:
        """Return round trips with the pauses of this rate, in which the caches grow cold."""
        return [time.sleep(1 / rate) or self.round_trip() for _ in range(count + 1)][1:]

    def megabytes(self) -> float:
        """Return the resident memory."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000


def main() -> None:
    """Print the start, the round trips, the loss at 2 kHz and the growth of memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--messages", type=int, default=1_000_000)
    args = parser.parse_args()
    isolate(os.environ)
    rclpy.init()
    node = [
        "-m",
        "evidential_pose.ros.main",
        "--ros-args",
        "-p",
        f"model:={args.model}",
        "-p",
        "device:=cpu",
    ]
    commands = {"ours": node, "echo": [str(Path(__file__).with_name("echo_node.py")), "--ros-args"]}
    peers = {}
    try:
        for name, command in commands.items():
            peers[name] = Peer(name, [sys.executable, *command])
        for name, peer in peers.items():
            print(
                f"{name}: first reply after {peer.start_seconds:.2f} s, {peer.megabytes():.0f} MB"
            )
        print("| Rate | p50: ours, echo, ratio | p99 |\n|---|---|---|")
        for rate, count in ((30, 8), (200, 40)):
            times = np.array(
                [[p.paced(rate, count) for p in peers.values()] for _ in range(args.rounds)]
            )
            pairs = np.quantile(times.swapaxes(0, 1).reshape(2, -1), [0.5, 0.99], 1)
            cells = (f"{a:.0f} us, {b:.0f} us, {a / b:.2f}" for a, b in pairs)
            print(f"| {rate} Hz | {' | '.join(cells)} |", flush=True)

        ours = peers["ours"]
        before, start, late = ours.replies, time.perf_counter(), 0.0
        for k in range(FLOOD * args.seconds):
            while (left := start + k / FLOOD - time.perf_counter()) > 0:
                ours.executor.spin_once(left)
            late = max(late, -left)
            ours.send()
        elapsed = time.perf_counter() - start
        ours.drain()
        print(
            f"{ours.replies - before} of {FLOOD * args.seconds} answered in {elapsed:.1f} s; "
            f"the sender was up to {1e3 * late:.0f} ms late",
            flush=True,
        )

        before, memory = ours.replies, ours.megabytes()
        for _ in range(args.messages // 32):
            ours.round_trip(32)
        print(f"{memory:.1f} MB, then {ours.megabytes():.1f} MB after {ours.replies - before} more")
    finally:
        for peer in peers.values():
            peer.process.terminate()


if __name__ == "__main__":
    main()

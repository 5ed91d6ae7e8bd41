"""The share of a core that one node takes for many objects in one PoseArray.

    python benchmarks/objects.py MODEL [--objects 20] [--rate 30]

Every object's pose and flag have a listener.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from evidential_pose.ros.isolation import isolate

SETTLE, SECONDS = 4.0, 10.0


def cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    """Print the node's load, and how many poses it answered."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--objects", type=int, default=20)
    parser.add_argument("--rate", type=float, default=30)
    args = parser.parse_args()
    isolate(os.environ)
    import rclpy
    from geometry_msgs.msg import Point, Pose, PoseArray, PoseWithCovarianceStamped, Quaternion
    from std_msgs.msg import Bool

    names, heard = [f"part_{k}" for k in range(args.objects)], []
    command = [sys.executable, "-m", "evidential_pose.ros.main", "--ros-args"]
    command += ["-p", f"model:={args.model}", "-p", f"object_names:={','.join(names)}"]
    rclpy.init()
    node, rng = rclpy.create_node("objects_benchmark"), np.random.default_rng(0)
    publisher = node.create_publisher(PoseArray, "input/pose", 10)
    for name in names:
        for kind, topic, then in (
            (PoseWithCovarianceStamped, "pose", heard.append),
            (Bool, "takeover", id),
        ):
            node.create_subscription(kind, f"evidential_pose/{name}/{topic}", then, 1000, raw=True)
    places = np.array([[0.1 * (k % 5), 0.1 * (k // 5), 0.9, 0, 0, 0] for k in range(args.objects)])

    def feed(seconds: float) -> int:
        start, count = time.monotonic(), round(seconds * args.rate)
        for row in range(count):
            rows = (places + rng.normal(0, 0.002, places.shape)).tolist()
            message = PoseArray()
            message.header.stamp = node.get_clock().now().to_msg()
            message.poses = [
                Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=a, y=b, z=c))
                for x, y, z, a, b, c in rows
            ]
            publisher.publish(message)
            while time.monotonic() < start + (row + 1) / args.rate:
                rclpy.spin_once(node, timeout_sec=0.002)
        return count * args.objects

    with subprocess.Popen(command) as process:
        try:
            while not heard and process.poll() is None:
                feed(1.0)
            feed(SETTLE)
            heard.clear()
            before, sent = cpu_seconds(process.pid), feed(SECONDS)
            share = (cpu_seconds(process.pid) - before) / SECONDS
        finally:
            process.terminate()
    print(f"{share:.0%} of a core; {len(heard)} of {sent} poses")


if __name__ == "__main__":
    main()

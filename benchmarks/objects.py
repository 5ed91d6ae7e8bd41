"""The share of a core that one node takes for a bin of objects, seen from a wrist camera.

    python benchmarks/objects.py MODEL [--objects 3 10 32 100] [--rate 30] [--named]

The node finds the objects of a Detection3DArray itself, and `~/objects` and `~/status` have a
listener; this needs vision_msgs. With `--named` they are in `object_names`, in a PoseArray, and
every object's pose has a listener.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

from evidential_pose.geometry import poses
from evidential_pose.messages import cdr
from evidential_pose.messages.detections import DETECTIONS, POSE_ARRAY
from evidential_pose.messages.handoff import DIAGNOSTIC_ARRAY
from evidential_pose.ros.executor import Executor
from evidential_pose.ros.isolation import isolate
from evidential_pose.ros.runtime import message_class

sys.path.append(str(Path(__file__).parents[1] / "test"))
import bags
from live import PoseStamped, live_node

SETTLE, SECONDS = 1.0, 4.0


def cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def array_of(stamp_ns: int, rows: np.ndarray, is_named: bool) -> bytes:
    """Return a serialised message."""
    if is_named:
        message = bags.make(
            "geometry_msgs/PoseArray", bags.header(stamp_ns), [*map(bags.pose, rows)]
        )
    else:
        message = bags.detections(stamp_ns, [("part", 0.9, row) for row in rows])
    return bytes(bags.STORE.serialize_cdr(message, message.__msgtype__))


def measure(model: str, count: int, rate: float, is_named: bool) -> None:
    """Print the node's load, and how many answers came."""
    rng, names = np.random.default_rng(0), [f"part_{k}" for k in range(count)]
    places = np.array([[0.06 * (k % 10), 0.06 * (k // 10), 0.9, 0, 0, 0] for k in range(count)])
    stamps = [10**12 + round(1e9 * row / rate) for row in range(round((SETTLE + SECONDS) * rate))]
    seen = (poses.moved(poses.IDENTITY, rng.normal(places, 0.002)) for _ in stamps)
    arrays = [array_of(*pair, is_named) for pair in zip(stamps, seen, strict=True)]
    options, kinds = {}, {"objects": DETECTIONS, "status": DIAGNOSTIC_ARRAY}
    if is_named:
        options["object_names"] = ",".join(names)
        kinds = {f"{name}/pose": cdr.POSE_WITH_COVARIANCE for name in names}
    with live_node(model, ready=False, camera_topic="input/camera", **options) as probe:
        node, heard = probe.node, []
        for topic, kind in kinds.items():
            name = f"evidential_pose/{topic}"
            node.create_subscription(message_class(kind), name, heard.append, 1000, raw=True)
        kind = message_class(POSE_ARRAY if is_named else DETECTIONS)
        detector = node.create_publisher(kind, "input/pose", 10)
        camera = node.create_publisher(PoseStamped, "input/camera", 10)
        probe.wait(detector.get_subscription_count, 150)
        time.sleep(1)
        start, executor = time.monotonic(), Executor(node)
        for row, (stamp_ns, array) in enumerate(zip(stamps, arrays, strict=True)):
            if row == round(SETTLE * rate):
                heard.clear()
                before = cpu_seconds(probe.process.pid)
            camera.publish(cdr.header(stamp_ns, "base") + cdr.doubles(poses.IDENTITY))
            detector.publish(array)
            time.sleep(max(start + (row + 1) / rate - time.monotonic(), 0))
            executor.take(0)
        share = (cpu_seconds(probe.process.pid) - before) / SECONDS
    answered = len(heard) / len(kinds)
    each = f"{1e3 * share * SECONDS / answered:.1f} ms each, {share:.0%} of a core"
    print(f"{count} objects: {answered:.0f} of {SECONDS * rate:.0f} arrays answered, {each}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--objects", type=int, nargs="+", default=[3, 10, 32, 100])
    parser.add_argument("--rate", type=float, default=30)
    parser.add_argument("--named", action="store_true")
    args = parser.parse_args()
    isolate(os.environ)
    for count in args.objects:
        measure(args.model, count, args.rate, args.named)

"""The live node on each device: its start, its memory, and a frame's round trip at 10 Hz.

    python benchmarks/device_node.py MODEL FOLDER

The model takes poses, and may take features and images. A round trip begins when the image is sent.
"""

import argparse
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Float32MultiArray

import evidential_pose as ep
from evidential_pose.api import frames_for
from evidential_pose.ros.isolation import isolate

sys.path.append(str(Path(__file__).parents[1] / "test"))
from live import live_node, pose_message


def messages_of(frame: ep.Frame) -> dict[str, object]:
    """Return a frame's messages by stream, with the pose last."""
    pose, found = pose_message(frame.stamp_ns, frame.pose), {}
    if frame.image is not None:
        height, width, _ = (pixels := np.asarray(frame.image)).shape
        sizes = {"height": height, "width": width, "step": 3 * width}
        found["image"] = Image(header=pose.header, encoding="rgb8", **sizes)
        found["image"].data.frombytes(pixels.tobytes())
    if frame.features is not None:
        found["features"] = Float32MultiArray(data=frame.features)
    return found | {"pose": pose}


def time_node(model: Path, device: str, frames: ep.Frames) -> None:
    """Print a table's row."""
    start, seconds, sent = time.perf_counter(), [], list(map(messages_of, frames))
    with live_node(model, device=device) as probe:
        ready, replies = time.perf_counter() - start, probe.got["pose"]
        publishers = {
            name: probe.publisher(type(m), f"input/{name}") for name, m in sent[0].items()
        }
        for messages in sent:
            time.sleep(0.1)
            start, seen = time.perf_counter(), len(replies)
            for name, message in messages.items():
                publishers[name].publish(message)
            while len(replies) == seen and time.perf_counter() < start + 0.3:
                probe.executor.spin_once(0.01)
            seconds += [time.perf_counter() - start] * (len(replies) > seen)
        status = Path(f"/proc/{probe.process.pid}/status").read_text()
    memory = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000
    stamps = [m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in replies]
    answered = frames.select(np.isin(frames.stamps_ns, stamps))
    expected = ep.Predictor(ep.load_model(model), device="cpu").run(answered).covariance
    variances = np.array([message.pose.covariance[::7] for message in replies])
    apart = np.abs(np.sqrt(variances / expected.diagonal(0, 1, 2)) - 1).max()
    middle, worst = 1e3 * np.quantile(seconds, [0.5, 1])
    print(
        f"| {device} | {probe.values['device']} | {ready:.1f} s | {memory:.0f} MB "
        f"| {len(replies)} of {len(frames)} | {middle:.2f}, {worst:.2f} ms | {apart:.1e} |",
        flush=True,
    )


def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    isolate(os.environ)
    frames = frames_for(ep.load_model(args.model), args.folder, None).select(slice(50))
    print("| device | Serves on | Start | Memory | Answered | Median, worst | Stds off by |")
    print("|---|---|---|---|---|---|---|")
    for device in ("cpu", "cuda", "auto"):
        time_node(args.model, device, frames)


if __name__ == "__main__":
    main()

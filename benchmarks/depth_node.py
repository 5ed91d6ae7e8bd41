"""The live node on rendered 640x480 depth at 30 Hz, with each pose 0.3 s after its image.

python benchmarks/depth_node.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import evidential_pose as ep
from evidential_pose.ros.isolation import isolate
from evidential_pose.simulation.depth import CAMERA_MATRIX, box_mesh, posed, render, sensed

sys.path.append(str(Path(__file__).parents[1] / "test"))
from depth_scenes import SIDES, TRUTH, WALL, estimated, write_mesh
from live import PoseStamped, PoseWithCovarianceStamped, live_node, pose_message
from sensor_msgs.msg import CameraInfo, Image

FRAMES, LATE, PERIOD_NS = 600, 9, 33_333_333


def main(mesh: Path) -> None:
    """Print how many poses come back as `Predictor` gives them, and how soon."""
    scene = render(np.concatenate([WALL, posed(box_mesh(SIDES), TRUTH)]))
    depth, given = np.uint16(1000 * sensed(scene, np.random.default_rng(0))), estimated(FRAMES)
    image = Image(height=480, width=640, encoding="16UC1", step=1280, data=depth.tobytes())
    info = CameraInfo(height=480, width=640, k=CAMERA_MATRIX.ravel().tolist())
    stamps, sent, got = 10**9 + PERIOD_NS * np.arange(FRAMES + LATE), [], {}

    def note(message):
        stamp, at = message.header.stamp, message.pose.pose.position
        got[(stamp.sec * 10**9 + stamp.nanosec - 10**9) // PERIOD_NS] = time.monotonic(), at.z

    with live_node("untrained", mesh=mesh) as probe:
        probe.node.create_subscription(PoseWithCovarianceStamped, "evidential_pose/pose", note, 99)
        topics = {Image: "depth", CameraInfo: "camera_info", PoseStamped: "pose"}
        images, infos, poses = (probe.publisher(k, f"input/{v}") for k, v in topics.items())
        start = time.monotonic()
        for k, stamp in enumerate(stamps.tolist()):
            image.header.stamp.sec, image.header.stamp.nanosec = divmod(stamp, 10**9)
            infos.publish(info)
            images.publish(image)
            if k >= LATE:
                sent.append(time.monotonic())
                poses.publish(pose_message(stamps[k - LATE], given[k - LATE]))
            while (left := start + (k + 1) / 30 - time.monotonic()) > 0:
                probe.executor.spin_once(left)
        probe.heartbeats(3)
    columns = {"depths": [depth] * FRAMES, "camera_matrices": [CAMERA_MATRIX] * FRAMES}
    predictor = ep.Predictor(ep.load_model("untrained"), mesh=mesh)
    expected = predictor.run(ep.Frames(stamps[:FRAMES], given, **columns)).poses[:, 2]
    same = sum(abs(z - expected[k]) < 1e-6 for k, (_, z) in got.items())
    waits = 1e3 * np.quantile([at - sent[k] for k, (at, _) in got.items()], [0.5, 0.99])
    print(f"{len(got)} of {FRAMES} poses came back, {same} as from Python")
    print("median {:.1f} ms, 99% within {:.1f} ms".format(*waits))


if __name__ == "__main__":
    isolate(os.environ)
    with tempfile.TemporaryDirectory() as scratch:
        main(write_mesh(Path(scratch, "box.ply")))

"""Start the real node in its own process, and let the simulated cell's planner ask it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.errors import RosError
from evidential_pose.frames import Frame
from evidential_pose.messages import cdr
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.messages.parts import stamp_of
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.ros.client import PlannerClient
from evidential_pose.ros.isolation import isolate
from evidential_pose.ros.runtime import message_class, ros_context
from evidential_pose.simulation.cell import IMAGE_SHAPE, LENS, TOLERANCE, Advice, Scene

START_TIMEOUT = 180.0
INPUTS = {"camera": POSE_STAMPED, "features": FLOAT64_ARRAY, "pose": POSE_STAMPED}
DEPTH_INPUTS = {"camera_info": CAMERA_INFO, "depth": IMAGE}


class LiveNode:
    """Sends each frame over DDS and waits for its answer, which is faster than real time."""

    def __init__(self, process: "subprocess.Popen[bytes]", has_depth: bool) -> None:
        self.has_depth, self._answered_ns = has_depth, 0
        node, self._executor = rclpy.create_node("pick_cell"), SingleThreadedExecutor()
        kinds = (DEPTH_INPUTS if has_depth else {}) | INPUTS
        self._inputs = {
            n: node.create_publisher(message_class(k), f"input/{n}", 10) for n, k in kinds.items()
        }
        kind = message_class(cdr.POSE_WITH_COVARIANCE)
        node.create_subscription(kind, "evidential_pose/pose", self._on_pose, 10)
        self._executor.add_node(node)
        self._client = PlannerClient(node)
        deadline = time.monotonic() + START_TIMEOUT
        while not self._is_answered(
            Scene(0).look(START_TIMEOUT + time.monotonic() - deadline, has_depth), 0.5
        ):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RosError("the node did not come up; check that /dev/shm is writable")

    def close(self) -> None:
        """Stop listening."""
        self._client.close()

    def begin(self, scene: Scene) -> None:
        self._client.reset(timeout=START_TIMEOUT)

    def advise(self, frame: Frame) -> Advice:
        if not self._is_answered(frame, 2.0):
            return Advice("look_again")
        found = self._client.pick(TOLERANCE, timeout=0)
        return Advice(found.action, found.pose, found.move)

    def _on_pose(self, message: Any) -> None:
        self._answered_ns = stamp_of(message.header)

    def _is_answered(self, frame: Frame, timeout: float) -> bool:
        assert frame.camera and frame.features and frame.pose
        if frame.depth is not None:
            (height, width), data = IMAGE_SHAPE, np.asarray(frame.depth).tobytes()
            info = message_class(CAMERA_INFO)(height=height, width=width, k=LENS.ravel().tolist())
            image = message_class(IMAGE)(
                height=height, width=width, encoding="16UC1", step=2 * width
            )
            image.data.frombytes(data)
            for name, message in (("camera_info", info), ("depth", image)):
                stamp, message.header.frame_id = message.header.stamp, frame.frame_id
                stamp.sec, stamp.nanosec = divmod(frame.stamp_ns, NS_PER_SECOND)
                self._inputs[name].publish(message)
        self._inputs["camera"].publish(
            cdr.header(frame.stamp_ns, "base_link") + cdr.doubles(frame.camera)
        )
        self._inputs["features"].publish(cdr.float64_array(frame.features))
        self._inputs["pose"].publish(
            cdr.header(frame.stamp_ns, frame.frame_id) + cdr.doubles(frame.pose)
        )
        deadline = time.monotonic() + timeout
        while self._answered_ns != frame.stamp_ns and time.monotonic() < deadline:
            self._executor.spin_once(0.05)
        return self._answered_ns == frame.stamp_ns


@contextmanager
def live_node(model: Path, mesh: Path | None) -> Iterator[LiveNode]:
    """Serve a model, in a domain of its own."""
    isolate(os.environ)
    command = [
        sys.executable,
        "-m",
        "evidential_pose.ros.main",
        "--ros-args",
        "--log-level",
        "error",
    ]
    command += ["-p", f"model:={model.name}", *(["-p", f"mesh:={mesh.name}"] if mesh else [])]
    with ros_context(), subprocess.Popen(command, cwd=model.parent) as process:
        try:
            with closing(LiveNode(process, bool(mesh))) as node:
                yield node
        finally:
            process.terminate()

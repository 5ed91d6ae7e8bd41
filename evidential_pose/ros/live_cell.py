"""Start the real node in its own process, and let the simulated cell's planner ask it."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.time import Time

from evidential_pose.errors import RosError
from evidential_pose.frames import Frame
from evidential_pose.messages import cdr
from evidential_pose.messages.images import CAMERA_INFO
from evidential_pose.messages.parts import stamp_of
from evidential_pose.model.inputs import FLOAT64_ARRAY, IMAGE, POSE_STAMPED
from evidential_pose.ros.client import PlannerClient
from evidential_pose.ros.executor import Executor
from evidential_pose.ros.isolation import isolate
from evidential_pose.ros.runtime import OUTPUT, advertise, message_class, own_node, subscribe
from evidential_pose.simulation.cell import IMAGE_SHAPE, LENS, TOLERANCE, Advice, Scene

START_TIMEOUT = 180.0
INPUTS = {"camera_info": CAMERA_INFO, "depth": IMAGE, "camera": POSE_STAMPED}
INPUTS |= {"features": FLOAT64_ARRAY, "pose": POSE_STAMPED}


class LiveNode:
    """Sends each frame over DDS and waits for its answer, which is faster than real time."""

    def __init__(self, node: Node, client: PlannerClient, process: subprocess.Popen[bytes]) -> None:
        self.has_depth, self._answered_ns = False, 0
        self._client, self._process, self._executor = client, process, Executor(node)
        self._inputs = {to: advertise(node, kind, f"input/{to}") for to, kind in INPUTS.items()}
        subscribe(node, cdr.POSE_WITH_COVARIANCE, "evidential_pose/pose", OUTPUT, self._on_pose)

    def begin(self, scene: Scene) -> None:
        for seconds in itertools.count(step=0.25):
            if self._answered_ns or self._is_answered(Scene(0).look(seconds, True), 0.25):
                break
            if self._process.poll() is not None or seconds > START_TIMEOUT:
                raise RosError("the node did not come up; check that /dev/shm is writable")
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
        inputs, stamp_ns = self._inputs, frame.stamp_ns
        if frame.depth is not None:
            height, width = IMAGE_SHAPE
            size = {"height": height, "width": width}
            image = message_class(IMAGE)(**size, encoding="16UC1", step=2 * width)
            image.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
            image.data.frombytes(np.asarray(frame.depth).tobytes())
            inputs["camera_info"].publish(message_class(CAMERA_INFO)(**size, k=LENS.ravel()))
            inputs["depth"].publish(image)
        inputs["camera"].publish(cdr.header(stamp_ns, "base_link") + cdr.doubles(frame.camera))
        inputs["features"].publish(cdr.float64_array(frame.features))
        inputs["pose"].publish(cdr.header(stamp_ns, frame.frame_id) + cdr.doubles(frame.pose))
        deadline = time.monotonic() + timeout
        while self._answered_ns != frame.stamp_ns and (left := deadline - time.monotonic()) > 0:
            self._executor.take(left)
        return self._answered_ns == frame.stamp_ns


@contextmanager
def live_node(model: Path, mesh: Path) -> Iterator[LiveNode]:
    """Serve a model with a mesh from its own folder, in a domain of its own."""
    isolate(os.environ)
    command = [sys.executable, "-m", "evidential_pose.ros.main", "--ros-args"]
    command += ["--log-level", "fatal", "-p", f"model:={model.name}", "-p", f"mesh:={mesh.name}"]
    with own_node("pick_cell") as node, subprocess.Popen(command, cwd=model.parent) as process:
        try:
            with closing(PlannerClient(node)) as client:
                yield LiveNode(node, client, process)
        finally:
            process.terminate()

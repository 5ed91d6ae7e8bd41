"""Start the real node in its own process, replay a bag into it, and report what it says."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.executors import SingleThreadedExecutor

from evidential_pose.errors import RosError
from evidential_pose.reasons import Reason
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.playback import Playback
from evidential_pose.ros.isolation import isolate
from evidential_pose.ros.replay import replay
from evidential_pose.ros.runtime import ros_context
from evidential_pose.simulation.box import START_NS, TOPICS

START_TIMEOUT = 120.0
SPEED = 3.0
"""Times as fast as it was recorded."""


def run_live(model: Path, bag: Path, tell: Callable[[float, Reason], None]) -> int:
    """Call `tell` with the run's time and each reason of the node. Return the poses received."""
    isolate(os.environ)
    command = [sys.executable, "-m", "evidential_pose.ros.main", "--ros-args"]
    command += ["-p", f"model:={model.name}", "--log-level", "warn"]
    for role in ("pose", "features", "camera"):
        command += ["-r", f"input/{role}:={TOPICS[role]}"]
    seconds: list[float] = []
    heard: list[str] = []

    def on_pose(message: Any) -> None:
        stamp = message.header.stamp
        seconds.append(stamp.sec - START_NS / 1e9 + stamp.nanosec / 1e9)

    def on_diagnostics(message: Any) -> None:
        heard.append(next(item.value for item in message.status[0].values if item.key == "reason"))
        tell(seconds[-1] if seconds else 0.0, Reason.of(heard[-1]))

    with ros_context(), subprocess.Popen(command, cwd=model.parent) as process:
        try:
            node = rclpy.create_node("evidential_pose_demo")
            node.create_subscription(
                PoseWithCovarianceStamped, "/evidential_pose/pose", on_pose, 100
            )
            node.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 100)
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            deadline = time.monotonic() + START_TIMEOUT
            while not heard:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RosError("the node did not come up; check that /dev/shm is writable")
                executor.spin_once(0.1)
            with closing(Bag(bag)) as container:
                playback = Playback(container.types, container.serialised())
                replay(node, playback, SPEED, START_TIMEOUT, executor.spin_once)
            node.destroy_node()
        finally:
            process.terminate()
    if not seconds:
        raise RosError("the node published no pose; check that /dev/shm is writable")
    return len(seconds)

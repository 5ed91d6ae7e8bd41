"""How far the robot has gone since its localiser last spoke, by its odometry."""

import math
import time
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

from evidential_pose.arrays import Floats
from evidential_pose.geometry import poses
from evidential_pose.messages.decoders import ODOMETRY
from evidential_pose.messages.parts import pose_part
from evidential_pose.ros.runtime import subscribe
from evidential_pose.takeover.freshness import LEAST_TIMEOUT


class Travel:
    """A localiser such as AMCL speaks only after motion, so it is not due before that."""

    def __init__(self, node: Node, topic: str) -> None:
        self._heard, self._furthest = -math.inf, np.full(2, math.inf)
        self._latest = self._start = poses.IDENTITY
        poses.error(self._latest, self._start)  # Compiling it later would stall.
        subscribe(node, ODOMETRY, topic, qos_profile_sensor_data, self._add)

    def start(self) -> None:
        """Measure from here."""
        self._start, self._furthest = self._latest, np.full(2, 0 if self._is_live() else math.inf)

    def is_within(self, stride: Floats) -> bool:
        """Say whether the robot has been within these metres and radians ever since."""
        return self._is_live() and bool(stride.any() and (self._furthest <= stride).all())

    def _is_live(self) -> bool:
        return time.monotonic() - self._heard < LEAST_TIMEOUT

    def _add(self, message: Any) -> None:
        self._latest, self._heard = np.array(pose_part(message).values), time.monotonic()
        moved = np.linalg.norm(poses.error(self._latest, self._start).reshape(2, 3), axis=1)
        self._furthest = np.maximum(self._furthest, moved)  # NaN stays, and is within nothing.

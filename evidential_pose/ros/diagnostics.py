"""The node's account of itself on /diagnostics."""

import time
from collections import Counter

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from evidential_pose.estimates import Estimate
from evidential_pose.messages.handoff import DIAGNOSTIC_ARRAY, LEVELS
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros.runtime import lean_publisher
from evidential_pose.takeover.box import AXIS_NAMES

PERIOD = 1.0


class Diagnostics:
    """Publishes once a second, and at once when the action or the kind of reason changes."""

    def __init__(self, node: Node, name: str, predictor: Predictor) -> None:
        self._node, self._predictor = node, predictor
        self._name = name
        self._publisher = lean_publisher(node, DIAGNOSTIC_ARRAY, "/diagnostics", 50)
        caveats = predictor.model.manifest.summary.caveats
        self._fixed = {"device": predictor.engine.device} | {c.value: CAVEATS[c] for c in caveats}
        self._latest: Estimate | None = None
        self._counts: Counter[str] = Counter()
        self._kind = ("", "")
        self._since, self._frames, self._busy = time.monotonic(), 0, 0.0
        self._rates = {"input_rate_hz": 0.0, "latency_ms": 0.0}

    def count(self, estimate: Estimate, seconds: float) -> None:
        """Note an estimate and how long it took."""
        self._frames += 1
        self._busy += seconds
        if estimate.pose is None:
            self._counts[f"dropped_{estimate.reason.word}"] += 1
        else:
            self._counts["served"] += 1
            self._latest = estimate

    def count_missed(self, messages: int) -> None:
        """Note messages that a full queue or the transport dropped before they were seen."""
        self._counts["dropped_overflow"] += messages

    def report(self, reason: Reason, action: str) -> None:
        """Publish if it is due. A call for a person is logged too."""
        kind, elapsed = (reason.word, action), time.monotonic() - self._since
        if elapsed >= PERIOD:
            self._rates["input_rate_hz"] = self._frames / elapsed
            self._rates["latency_ms"] = 1e3 * self._busy / max(self._frames, 1)
            self._since, self._frames, self._busy = self._since + elapsed, 0, 0.0
        elif kind == self._kind:
            return
        if action == "call_person" and self._kind[1] != action and reason.kind is not Kind.SHUTDOWN:
            self._node.get_logger().error(f"{self._name} needs a person: {reason}")
        self._kind = kind
        values = {
            "reason": str(reason),
            "takeover": str(bool(reason)),
            "action": action,
            "risk": f"{self._predictor.risk:.4g}",
        }
        values |= self._fixed | {
            "strictness": f"{self._predictor.supervisor.outcomes.strictness:.3g}"
        }
        values |= {name: str(count) for name, count in self._counts.items()}
        values |= {name: f"{number:.4g}" for name, number in (self._rates | self._stds()).items()}
        status = DiagnosticStatus(
            level=bytes([LEVELS[action]]),
            name=f"{self._name}: takeover",
            message=str(reason) or "autonomous",
            hardware_id=self._fixed["device"],
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _stds(self) -> dict[str, float]:
        if self._latest is None or self._latest.covariance is None:
            return {}
        stds = np.sqrt(self._latest.covariance.diagonal()).tolist()
        return {f"std_{a}": s for a, s in zip(AXIS_NAMES, stds, strict=True)}

"""The node's account of itself on /diagnostics."""

import time
from collections import Counter

from rclpy.node import Node

from evidential_pose.estimates import Estimate
from evidential_pose.messages.handoff import DIAGNOSTIC_ARRAY, Entry, diagnostic_array
from evidential_pose.model.manifest import CAVEATS
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind
from evidential_pose.ros.runtime import advertise
from evidential_pose.takeover.box import AXIS_NAMES

PERIOD = 1.0


class Diagnostics:
    """Publishes once a second, and at once when the action or the kind of reason changes."""

    def __init__(self, node: Node, name: str, predictor: Predictor) -> None:
        self._node, self._name, self._predictor = node, name, predictor
        self._publisher = advertise(node, DIAGNOSTIC_ARRAY, "/diagnostics")
        self.counts: Counter[str] = Counter()
        self._kind, self._rates = ("", ""), {"input_rate_hz": 0.0, "latency_ms": 0.0}
        self._since, self._frames, self._busy = time.monotonic(), 0, 0.0

    def count(self, estimate: Estimate, seconds: float) -> None:
        """Note an estimate and how long it took."""
        self._frames, self._busy = self._frames + 1, self._busy + seconds
        self.counts[f"dropped_{estimate.reason.word}" if estimate.pose is None else "served"] += 1

    def report(self, action: str, latest: Estimate) -> None:
        """Publish if it is due. A call for a person is logged too."""
        predictor, reason = self._predictor, self._predictor.flag.reason
        kind, elapsed = (reason.word, action), time.monotonic() - self._since
        if elapsed >= PERIOD:
            self._rates["input_rate_hz"] = self._frames / elapsed
            self._rates["latency_ms"] = 1e3 * self._busy / max(self._frames, 1)
            self._since, self._frames, self._busy = self._since + elapsed, 0, 0.0
        elif kind == self._kind:
            return
        if action == "call_person" and self._kind[1] != action and reason.kind is not Kind.SHUTDOWN:
            self._node.get_logger().error(f"{self._name} needs a person: {reason}")
        self._kind, device = kind, predictor.engine.device
        numbers = {"risk": predictor.risk, "strictness": predictor.supervisor.outcomes.strictness}
        if latest.covariance is not None:
            stds = zip(AXIS_NAMES, latest.covariance.diagonal() ** 0.5, strict=True)
            numbers |= {f"std_{axis}": std for axis, std in stds}
        values = {"reason": reason, "takeover": bool(reason), "action": action, "device": device}
        values |= {name: f"{number:.4g}" for name, number in (numbers | self._rates).items()}
        values |= {one.value: CAVEATS[one] for one in predictor.model.manifest.summary.caveats}
        values |= +self.counts
        entry = Entry(f"{self._name}: takeover", reason or "autonomous", device, values)
        stamp_ns = self._node.get_clock().now().nanoseconds
        self._publisher.publish(diagnostic_array(stamp_ns, "", [entry]))

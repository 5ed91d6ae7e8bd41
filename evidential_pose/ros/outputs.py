"""One object's topics."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rclpy.node import Node

from evidential_pose.estimates import Estimate
from evidential_pose.messages import cdr, handoff
from evidential_pose.messages.markers import MARKER_ARRAY
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import POSE_STAMPED
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED, OUTPUT, advertise


class Outputs:
    """The publishers under a name. They come first, so that the flag is up while a model loads."""

    def __init__(self, node: Node, name: str, has_planar: bool, tf_child: str) -> None:
        token = re.sub(r"^(?=\d)", "object_", re.sub(r"\W", "_", name, flags=re.A))
        self.name, self.prefix = name, f"~/{token}/" if name else "~/"
        self.tf_child = tf_child and f"{tf_child}_{name}" if name else tf_child
        self.full_name = f"{node.get_fully_qualified_name()}/{token}".strip("/")
        kinds = OUTPUT_TYPES | {"action": cdr.STRING, "markers": MARKER_ARRAY}
        kinds |= {"accepted": POSE_STAMPED, "status": handoff.DIAGNOSTIC_ARRAY}
        kinds |= {"pose_planar": cdr.POSE_WITH_COVARIANCE} if has_planar else {}
        qos = {"takeover": LATCHED, "action": LATCHED}
        self.topics = {
            topic: advertise(node, kind, self.prefix + topic, qos.get(topic, OUTPUT))
            for topic, kind in kinds.items()
        }
        self._tf = advertise(node, TF_MESSAGE, "/tf") if tf_child else None
        self.topics["takeover"].publish(cdr.boolean(True))

    def __contains__(self, topic: object) -> bool:
        """Say whether a topic has a listener."""
        return bool(self.topics[str(topic)].get_subscription_count())

    def send(self, estimate: Estimate) -> None:
        """Publish an estimate: its flag first, and last its pose if that is accepted."""
        for name, data in serialise(estimate, "pose_planar" in self.topics, self):
            self.topics[name].publish(data)
        if estimate.pose is None or estimate.reason:
            return
        if "accepted" in self:
            self.topics["accepted"].publish(handoff.accepted(estimate))
        if self._tf:
            self._tf.publish(handoff.transform(estimate, self.tf_child))


@contextmanager
def flags_up(outputs: Sequence[Outputs]) -> Iterator[None]:
    """Repeat the raised flags from a thread, while the model loads and its kernels compile."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT):
            for one in outputs:
                one.topics["takeover"].publish(cdr.boolean(True))

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

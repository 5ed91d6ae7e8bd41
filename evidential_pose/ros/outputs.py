"""One object's topics."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rclpy.node import Node
from rclpy.publisher import Publisher

from evidential_pose.estimates import Estimate
from evidential_pose.messages import cdr, handoff
from evidential_pose.messages.handoff import DIAGNOSTIC_ARRAY, Tracked
from evidential_pose.messages.markers import MARKER_ARRAY
from evidential_pose.messages.outputs import OUTPUT_TYPES, serialise
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import POSE_STAMPED
from evidential_pose.ros.runtime import HEARTBEAT, LATCHED, lean_publisher

OUTPUT_DEPTH = 100


class Heard:
    """The topics that have a listener. One that has none is asked anew for each message."""

    def __init__(self, topics: Mapping[str, Publisher]) -> None:
        self._topics, self.known = topics, set[object]()

    def __contains__(self, name: object) -> bool:
        if name not in self.known and self._topics[str(name)].get_subscription_count():
            self.known.add(name)
        return name in self.known


class Outputs:
    """The publishers under a name. They come first, so that the flag is up while a model loads."""

    def __init__(self, node: Node, name: str, has_planar: bool, tf_child: str) -> None:
        token = re.sub(r"^(?=\d)", "object_", re.sub(r"\W", "_", name, flags=re.A))
        self.name, self.prefix = name, f"~/{token}/" if name else "~/"
        self.tf_child = tf_child and f"{tf_child}_{name}" if name else tf_child
        self.full_name = f"{node.get_fully_qualified_name()}/{token}".strip("/")
        kinds = OUTPUT_TYPES | {"action": cdr.STRING, "markers": MARKER_ARRAY}
        kinds |= {"accepted": POSE_STAMPED, "status": DIAGNOSTIC_ARRAY}
        kinds |= {"pose_planar": cdr.POSE_WITH_COVARIANCE} if has_planar else {}
        self.topics = {
            topic: lean_publisher(
                node,
                kind,
                self.prefix + topic,
                LATCHED if topic in ("takeover", "action") else OUTPUT_DEPTH,
            )
            for topic, kind in kinds.items()
        }
        self.heard = Heard(self.topics)
        self._tf = lean_publisher(node, TF_MESSAGE, "/tf", OUTPUT_DEPTH) if tf_child else None
        self.topics["takeover"].publish(cdr.boolean(True))

    def send(self, estimate: Estimate) -> None:
        """Publish an estimate: its flag first, and last its pose if that is accepted."""
        for name, data in serialise(estimate, "pose_planar" in self.topics, self.heard):
            self.topics[name].publish(data)
        if estimate.pose is None or estimate.reason:
            return
        if "accepted" in self.heard:
            self.topics["accepted"].publish(handoff.accepted(estimate))
        if self._tf:
            self._tf.publish(handoff.transform(estimate, self.tf_child))

    def send_status(self, estimate: Estimate, objects: Sequence[Tracked]) -> None:
        """Publish the verdict on an input."""
        if "status" in self.heard:
            self.topics["status"].publish(handoff.status(self.full_name, estimate, objects))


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

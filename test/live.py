"""The real node in a process of its own, and a probe that talks to it over shared memory."""

import itertools
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, Float32

from evidential_pose.ros.runtime import LATCHED

NODE = [sys.executable, "-m", "evidential_pose.ros.main"]
COMPILING = 150
"""Seconds for a first start, in which a fresh install compiles its kernels."""
_numbers = itertools.count()


def pose_message(stamp_ns, pose, frame_id="", kind=PoseStamped):
    message = kind()
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(int(stamp_ns), 10**9)
    message.header.frame_id = frame_id
    inner = getattr(message.pose, "pose", message.pose)
    p, q = inner.position, inner.orientation
    p.x, p.y, p.z, q.x, q.y, q.z, q.w = map(float, pose)
    return message


class Probe:
    """Collects everything that one node publishes."""

    def __init__(self, context, namespace):
        self.namespace, self.process = namespace, None
        self.node = rclpy.create_node("probe", namespace=namespace, context=context)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.got, self.reasons, self.values = defaultdict(list), [], {}
        latched = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        topics = {"takeover": (Bool, latched), "risk": (Float32, 1000)}
        for name in ("pose", "pose_aleatoric", "pose_epistemic"):
            topics[name] = (PoseWithCovarianceStamped, 1000)
        self.listeners = [
            self.node.create_subscription(
                kind, f"evidential_pose/{name}", self.got[name].append, qos
            )
            for name, (kind, qos) in topics.items()
        ]
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 1000)

    def _on_diagnostics(self, message):
        if message.status[0].name.startswith(self.namespace[1:] + "/"):
            self.values = {item.key: item.value for item in message.status[0].values}
            self.reasons.append(self.values["reason"])

    @property
    def takeover(self):
        return self.got["takeover"][-1].data

    def wait(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"timed out at {self.values}, {self.reasons[-3:]}"
            self.executor.spin_once(0.01)

    def wait_until_ready(self):
        def has_spoken():
            assert self.process.poll() is None, "the node has ended"
            return self.reasons and self.got["takeover"] and self.got["risk"]

        self.wait(has_spoken, COMPILING)
        self.wait(lambda: all(map(self.hears, self.listeners)))

    def hears(self, listener):
        """Humble cannot tell whether a publisher is matched, only whether there is one."""
        if hasattr(listener, "get_publisher_count"):
            return listener.get_publisher_count()
        return self.node.count_publishers(listener.topic_name)

    def wait_for_reason(self, text):
        self.wait(lambda: any(text in reason for reason in self.reasons))

    def heartbeats(self, count):
        seen = len(self.got["takeover"])
        self.wait(lambda: len(self.got["takeover"]) >= seen + count)

    def publisher(self, kind, topic, qos=100):
        publisher = self.node.create_publisher(kind, topic, qos)
        self.wait(publisher.get_subscription_count)
        self.heartbeats(2)
        return publisher

    def listen(self, kind, topic):
        """Return the list into which one of the node's topics is collected."""
        got, qos = [], LATCHED if topic.endswith(("action", "takeover")) else 1000
        name = topic if topic.startswith("/") else f"evidential_pose/{topic}"
        listener = self.node.create_subscription(kind, name, got.append, qos)
        self.wait(lambda: self.hears(listener), COMPILING)
        return got

    def send(self, publisher, message):
        """Publish one input, and wait until its pose has come back."""
        seen = len(self.got["pose_epistemic"])
        publisher.publish(message)
        self.wait(lambda: min(len(self.got[n]) for n in self.got if "pose" in n) > seen)

    def call(self, kind, service, **fields):
        client = self.node.create_client(kind, f"evidential_pose/{service}")
        self.wait(client.service_is_ready)
        future = client.call_async(kind.Request(**fields))
        self.wait(future.done)
        self.node.destroy_client(client)
        return future.result()

    def set_parameters(self, values):
        parameters = [Parameter(name, value=v).to_parameter_msg() for name, v in values.items()]
        return self.call(
            SetParametersAtomically, "set_parameters_atomically", parameters=parameters
        ).result


@contextmanager
def probe_for(command, namespace=None, ready=True, **options):
    """Start `command(namespace)`, and yield a probe once the node in that namespace answers."""
    namespace = namespace or f"/test{next(_numbers)}"
    context = Context()
    rclpy.init(context=context)
    probe = Probe(context, namespace)
    with subprocess.Popen(command(namespace), **options) as probe.process:
        try:
            if ready:
                probe.wait_until_ready()
            yield probe
        finally:
            probe.process.terminate()
            probe.node.destroy_node()
            rclpy.shutdown(context=context)


def live_node(model, *arguments, program=NODE, namespace=None, ready=True, **parameters):
    words = [*program, "--ros-args", "-p", f"model:={model}", *arguments]
    for name, value in ({"device": "cpu"} | parameters).items():
        words += ["-p", f"{name}:={value}"]
    return probe_for(lambda namespace: [*words, "-r", f"__ns:={namespace}"], namespace, ready)

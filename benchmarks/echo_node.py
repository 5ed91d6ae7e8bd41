"""The floor for a Python node: it answers a pose with three poses and a flag, and does no work."""

from contextlib import suppress

import rclpy
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.executors import ExternalShutdownException
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_msgs.msg import Bool

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

if __name__ == "__main__":
    rclpy.init()
    node = rclpy.create_node("evidential_pose")
    flag = node.create_publisher(Bool, "~/takeover", LATCHED)
    names = ("pose", "pose_aleatoric", "pose_epistemic")
    outputs = [node.create_publisher(PoseWithCovarianceStamped, f"~/{name}", 100) for name in names]

    def _echo(message: PoseStamped) -> None:
        flag.publish(Bool(data=False))
        for publisher in outputs:
            answer = PoseWithCovarianceStamped(header=message.header)
            answer.pose.pose = message.pose
            publisher.publish(answer)

    node.create_subscription(PoseStamped, "input/pose", _echo, qos_profile_sensor_data)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)

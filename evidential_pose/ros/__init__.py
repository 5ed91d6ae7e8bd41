"""Everything that imports rclpy."""

from importlib.util import find_spec

from evidential_pose.errors import RosError

NO_ROS = "rclpy is not available; source ROS 2, or install this package with its `ros` extra"


def ros_is_available() -> bool:
    """Say whether rclpy can be imported."""
    return find_spec("rclpy") is not None


def require_ros() -> None:
    """Fail with a remedy where there is no ROS."""
    if not ros_is_available():
        raise RosError(NO_ROS)

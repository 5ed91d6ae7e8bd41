"""The node's entry point."""

import signal
import sys

from evidential_pose.errors import EvidentialPoseError
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros import require_ros


def main() -> int:
    """Serve until SIGINT or SIGTERM. The flag is raised on every way out."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        require_ros()
        _serve(signals)
    except EvidentialPoseError as error:
        print(f"evidential_pose_node: {error}", file=sys.stderr)
        return 1
    return 0


def _serve(signals: list[int]) -> None:
    # Numba loads SciPy if it is there, which costs 30 MB and serves none of our kernels.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    from evidential_pose.ros.node import EvidentialPoseNode
    from evidential_pose.ros.runtime import ros_context

    with ros_context(sys.argv):
        node = EvidentialPoseNode()
        try:
            while not signals and node.context.ok():  # The heartbeat wakes this loop.
                try:
                    node.spin_once()
                except Exception as error:  # Even rclpy's own services raise on a bad request.
                    node.survive(error)
        finally:
            node.hand_over(Reason(Kind.SHUTDOWN, "the node has stopped"), bool(signals))
            node.destroy_node()


if __name__ == "__main__":
    sys.exit(main())

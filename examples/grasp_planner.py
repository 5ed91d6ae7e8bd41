"""A planner that picks the safest grasp, waits for `go`, and aborts on takeover.

    python3 examples/grasp_planner.py MODEL [--seconds 3]

The motion is a wait; put your own in its place. The exit status is 0 only if it grasped.
"""

import argparse
import sys
import time

import rclpy
from rclpy.utilities import remove_ros_args

import evidential_pose as ep
from evidential_pose.ros.client import PlannerClient

# Each has its frame on the object, and how far off it may be along that frame's axes.
CANDIDATES = {
    "pinch the handle": ([0.15, 0, 0, 0, 0, 0, 1], [0.004, 0.004, 0.01, 0.1, 0.1, 0.1]),
    "wrap the body": ([0, 0, 0, 0, 0, 0, 1], [0.02, 0.02, 0.03, 0.2, 0.2, float("inf")]),
}
PATIENCE = 20.0


def grasp(client: PlannerClient, model: ep.Model, seconds: float) -> str:
    """Choose a grasp on the first estimate, wait until the node agrees, and return how it ended."""
    deadline = time.monotonic() + PATIENCE
    while not (estimate := client.estimate()):
        if time.monotonic() > deadline:
            return "idle: no part is in view"
        time.sleep(0.1)
    grasp_poses, half_widths = zip(*CANDIDATES.values(), strict=True)
    best = ep.rank_grasps(model, *estimate, grasp_poses, half_widths).order[0]
    tolerance = ep.Tolerance(grasp_pose=grasp_poses[best], half_widths=half_widths[best])
    pick = client.pick(tolerance, PATIENCE)
    if pick.pose is None:  # On look_again, a real planner would move the camera and try again.
        return f"{pick.action}: {pick.reason}"
    where = f"{pick.pose[:3].round(3)} in {pick.frame_id!r}"
    print(f"moving: {list(CANDIDATES)[best]}, to {where}, at a risk of {pick.risk:.4f}", flush=True)
    outcome = move(client, seconds)
    client.reset(pick.object_id)  # So that the next part does not inherit this one's track.
    return outcome


def move(client: PlannerClient, seconds: float) -> str:
    """Watch the flag all through the motion."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if client.takeover:
            return "aborted: takeover"
        time.sleep(0.01)
    client.report(success=True)  # A real planner would ask its gripper.
    return "grasped"


def main() -> int:
    """Plan one grasp."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long the motion takes")
    parser.add_argument("--silence", type=float, default=0.2, help="silence that means takeover")
    args = parser.parse_args(remove_ros_args()[1:])
    rclpy.init()
    node = rclpy.create_node("grasp_planner")
    client = PlannerClient(node, silence=args.silence)
    outcome = grasp(client, ep.load_model(args.model), args.seconds)
    print(outcome)
    client.close()
    node.destroy_node()
    rclpy.shutdown()
    return int(outcome != "grasped")


if __name__ == "__main__":
    sys.exit(main())

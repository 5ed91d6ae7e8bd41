"""A planner that picks the safest grasp, asks before it moves, and aborts on takeover.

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
    """Try until the node agrees, and return how it ended."""
    grasp_poses, half_widths = zip(*CANDIDATES.values(), strict=True)
    deadline, reason = time.monotonic() + PATIENCE, "no estimate came"
    while time.monotonic() < deadline:
        if estimate := client.estimate():
            best = ep.rank_grasps(model, *estimate, grasp_poses, half_widths).order[0]
            tolerance = ep.Tolerance(grasp_pose=grasp_poses[best], half_widths=half_widths[best])
            action, risk, reason = client.ask(tolerance, PATIENCE)
            if action == "call_person":
                break
            if action == "go":
                print(f"moving: {list(CANDIDATES)[best]}, at a risk of {risk:.4f}", flush=True)
                return move(client, seconds)
        time.sleep(0.1)  # A real planner would move the camera here.
    return f"calling a person: {reason}"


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
    client = PlannerClient(rclpy.create_node("grasp_planner"), silence=args.silence)
    outcome = grasp(client, ep.load_model(args.model), args.seconds)
    print(outcome)
    client.close()
    rclpy.shutdown()
    return int(outcome != "grasped")


if __name__ == "__main__":
    sys.exit(main())

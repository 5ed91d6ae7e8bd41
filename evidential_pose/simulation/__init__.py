"""Simulated estimators, for the demo, the examples and the tests."""

from evidential_pose.simulation.box import simulate, simulate_wrist
from evidential_pose.simulation.ground import simulate_drive

__all__ = ["simulate", "simulate_drive", "simulate_wrist"]

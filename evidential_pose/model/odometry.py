"""What a model of odometry declares. docs/odometry.md describes it."""

from evidential_pose.model.declared import NEVER, Declared, Positive

HORIZON = 1.0
"""Seconds of motion for which the covariance is sized, and to which the tolerance applies."""


def frames_in(seconds: float, period: float) -> int:
    """Return how many steps make up a time."""
    return max(1, round(seconds / period))


class MotionLimits(Declared):
    """Pairs are in m/s and rad/s."""

    units: tuple[Positive, Positive] = (1.0, 1.0)
    """The usual change of the input's velocity from one frame to the next."""
    largest_innovation: tuple[Positive, Positive] = (NEVER, NEVER)
    """The most by which it left its recent median in training."""
    fastest: tuple[Positive, Positive, Positive, Positive, Positive, Positive] = (NEVER,) * 6
    """The highest true velocity along each of the body's axes, with a margin."""

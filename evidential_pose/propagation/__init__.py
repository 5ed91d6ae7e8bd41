"""Mean and variance through a noisy network in one pass, after Postels et al. Imports torch."""

from evidential_pose.propagation.noise import (
    AdditiveNoise,
    MultiplicativeNoise,
    sample_moments,
    with_noise,
)
from evidential_pose.propagation.trace import Propagation

__all__ = ["AdditiveNoise", "MultiplicativeNoise", "Propagation", "sample_moments", "with_noise"]

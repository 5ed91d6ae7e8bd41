"""Mean and variance through a noisy network in one pass, after Postels et al. Imports torch."""

from evidential_pose.propagation.convert import Propagation, sample_moments
from evidential_pose.propagation.noise import AdditiveNoise, MultiplicativeNoise

__all__ = ["AdditiveNoise", "MultiplicativeNoise", "Propagation", "sample_moments"]

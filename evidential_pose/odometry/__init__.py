"""Odometry: the motion from each pose to the next, and its covariance."""

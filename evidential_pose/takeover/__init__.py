"""From a covariance and a tolerance to the decision to call a human."""

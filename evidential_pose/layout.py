"""The columns of an engine's result row. Matrices are 6x6 and row-major."""

POSE = slice(0, 7)
COVARIANCES = slice(7, 115)
"""Total, aleatoric and epistemic, along the parent's axes."""
BODY_COVARIANCE = slice(115, 151)
"""The total covariance along the object's own axes."""
BODY_CORRECTION = slice(151, 157)
"""How far the filter moved the pose from the input, along the object's own axes."""
NOVELTY = 157
SIZE = 158

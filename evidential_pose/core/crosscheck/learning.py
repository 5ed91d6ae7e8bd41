"""Learn what is normal from the stream itself, for a model that was not trained."""

import math

from evidential_pose.arrays import Record
from evidential_pose.core.crosscheck.leaps import OUTLIER
from evidential_pose.geometry.poses import IN_VIEW
from evidential_pose.geometry.rotations import Pose, length, vector_at
from evidential_pose.kernels import kernel
from evidential_pose.model.normal import ERRATIC_HOPS, LAG_SHARES, LEAST_HOPS, NEVER
from evidential_pose.model.untrained import GAIN_LIMIT, LIMIT

MEMORY, PRIOR = 200, 4
"""Frames: of the running means, and for which the first guess counts."""
CALM, LOUDEST, QUIETEST = 0.5, 3.0, 1e-6
"""Multiples of the usual noise."""
ERRATIC = 0.018
"""The share of frames with a gross leap from which a stream is erratic. A spike makes two."""
ERRATIC_LIMIT = 25.0
"""Standard deviations by which such a stream may be steadily off."""
STRIDES = 2.0
"""Usual steps that may be true motion."""


@kernel
def learn(state: Record, given: Pose, found: Record) -> None:
    """Take a frame's measures into the limits."""
    state.learned += 1
    rate = 1 / min(state.learned + PRIOR, MEMORY)
    if state.learned == 1:
        state.is_seen = given[0][2] > IN_VIEW * length(given[0])
    for i in range(6):
        noise = max(found.noise[i], 1e-14)
        state.noise[i] *= math.exp(rate * math.log(noise / state.noise[i]))
        state.calm[i], state.loudest[i] = CALM * state.noise[i], LOUDEST * state.noise[i]
    for half, start in enumerate((0, 3)):
        is_gross = found.bursts[start : start + 3].max() > OUTLIER
        state.outliers[half] += (is_gross - state.outliers[half]) / MEMORY
        state.is_erratic[half] = state.outliers[half] > ERRATIC
        state.hop_limits[half] = ERRATIC_HOPS if state.is_erratic[half] else LEAST_HOPS
        for k, share in enumerate(LAG_SHARES):
            state.lag_limits[k, start : start + 3] = share * (
                ERRATIC_LIMIT if state.is_erratic[half] else LIMIT
            )
        state.gain_limits[start : start + 3] = NEVER if state.is_erratic[half] else GAIN_LIMIT
        state.quietest[half] = QUIETEST * state.noise[start : start + 3].sum() * state.is_seen
        stride = STRIDES * length(vector_at(found.followed, start)) * (not is_gross)
        state.stride[half] += rate * (stride - state.stride[half])

"""What the monitor knows. Poses and steps are in the fixed frame, unless they say otherwise.

A triple is by group: across the viewing ray, along it, and rotation.
"""

from typing import Annotated

from evidential_pose.arrays import Floats
from evidential_pose.geometry.rotations import Step, Vector, by_group
from evidential_pose.kernels import kernel
from evidential_pose.records import Floats2, Floats3, Floats6, Floats7

ORDERS = 3
"""The next pose is extrapolated as at rest, on a line, and on a parabola."""
PLACES = 4
"""Earlier places that a return is recognised to."""
AXES_IN_GROUP = (2.0, 1.0, 3.0)
BIASES = (5.0, 2.5, 5.0)
"""Times the bias that an untrained model allows for, by which its input may also wander. Along the
ray most of that bias is a scale, which is the same in every view."""
NEGLIGIBLE = 0.02
"""A rival that is less probable is dropped. No 95% region would hold it."""
TAIL = 8.0
"""Beyond its limit, a healthy estimator's likelihood falls as this power of the distance."""


class Sample:
    """One frame, as the hypotheses see it."""

    stamp_ns: int
    seconds: float  # Since the last new pose.
    seen: Floats7  # The input, in the camera's frame.
    camera: Floats7
    pose: Floats7
    output: Floats7
    residual: Floats6  # From the output to the input, less its bias.
    ray: Floats3  # Zeros for a robot's pose.
    allowance: Floats3  # Variances of an untrained model's bias.
    scratch: Floats3
    change: Floats6


class Statistics:
    """What the limits apply to. Distances are in standard deviations of the noise."""

    noise: Floats3
    gain: Floats3
    innovation: Floats3
    lag: Floats3
    wander: Floats3
    swap: Floats3


class State:
    """The first fields are those of `Monitoring`."""

    noise: Floats3
    highest_noise: Floats3
    highest_gain: Floats3
    jump_limit: Floats3
    lag_limit: Floats3
    wander_limit: Floats3
    swap_limit: Floats3
    stride: Floats2
    ranges: Floats2
    forward: Floats3
    unseen_bias: Floats6
    camera_noise: Floats2

    is_still: bool
    is_robot: bool
    has_camera: bool
    has_input: bool
    is_untrained: bool
    bias_allowance: Floats3
    learned: int  # Healthy poses that an untrained model's `noise` rests on.

    count: int  # Poses of this track, and its seconds.
    age: float
    poses: Annotated[Floats, ORDERS, 7]  # Newest first.
    times: Annotated[Floats, ORDERS]  # Their seconds before the newest.
    stamp_ns: int
    last_seen: Floats7
    variances: Annotated[Floats, ORDERS, 3]  # The noise, by each order's innovations.
    variance: Floats3  # The least of those, and at least `noise`.
    innovation: Floats6
    noiseless: Floats2  # Poses in a row without noise, in translation and in rotation.

    dwell: int  # Poses at this place.
    occupancy: float  # The same, and earlier visits, fading.
    has_returned: bool
    is_relocated: bool
    places: Annotated[Floats, PLACES, 6]  # The steps to the earlier places.
    occupancies: Annotated[Floats, PLACES]

    recent: Floats7  # The mean of the last few poses, and its age in seconds.
    recent_age: float
    recent_weight: float
    place: Floats7  # The mean of all at this place.
    place_weight: float
    arrival: Floats7  # The first of them.
    rising: int  # Poses since the two were within half of the limit.
    origin: Floats7  # Where the part rested before it began to wander.
    wandered: Floats6  # The furthest from there.
    wandering: float  # Seconds until rest is believed again.

    lag: Floats6  # The mean of the last few residuals.
    lagging: float  # The probability of that hypothesis.
    lag_count: int
    has_track: bool
    held_seen: Floats7  # An input that later ones have not left, and where it lay then.
    held: Floats7
    slow_output: Floats7  # The mean of the outputs of the last second, and its age.
    slow_age: float
    speeds: Floats2  # Metres and radians in a second.


@kernel
def squares(step: Step, ray: Vector) -> Vector:
    """Return a step's squared length in each group."""
    across, along, rotation = by_group(step[0], step[1], ray)
    return AXES_IN_GROUP[0] * across, along, AXES_IN_GROUP[2] * rotation


@kernel
def squared_limit(state: State, sample: Sample, limits: Floats, group: int) -> float:
    """Return a group's limit in square metres or radians, with any allowance for a bias."""
    return float(
        limits[group] ** 2 * state.variance[group] + BIASES[group] ** 2 * sample.allowance[group]
    )


@kernel
def probability(excess: float) -> float:
    """Return that of a rival, given a squared distance as a share of its squared limit."""
    return 1 - excess ** (-TAIL / 2) if excess > 1 else 0.0


@kernel
def step_in(row: Floats) -> Step:
    """Return a row of a translation and a rotation vector."""
    return (row[0], row[1], row[2]), (row[3], row[4], row[5])

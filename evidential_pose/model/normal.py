"""What is normal for an estimator. The cross-check measures every frame against this."""

from typing import Annotated

import numpy as np
from pydantic import Field

from evidential_pose.arrays import Floats
from evidential_pose.model.declared import Declared, Positive

NEVER = 1e30
"""A limit that is not in force. A model file holds finite numbers only."""
Axes = Annotated[tuple[Positive, ...], Field(min_length=6, max_length=6)]
"""One number for each of the parent's axes."""
Sizes = Annotated[tuple[Annotated[float, Field(ge=0)], ...], Field(min_length=6, max_length=6)]
Halves = tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(ge=0)]]

LEAST_HOPS, ERRATIC_HOPS = 2.2, 6.0
"""A spike goes to and fro once. Three times is hopping, or more for an erratic estimator."""
AGILE_LEVEL, AGILE_MARGIN = 0.99, 1.2
"""True motion is ordinary up to this margin over this quantile. An object is moved less often."""
MOST_GAIN, GAIN_MARGIN = 30.0, 2.5
"""How many times a filter over 63 poses cuts the input's variance at the most. Frames differ in
that from the mean by up to the second."""
LOUD = 1.5
"""A multiple of training's mean square error that measured noise does not reach by chance."""
QUIET = 1e-8
"""A share of the output's variance that no noise is below, however much of the error is slow."""
LIMIT, TAIL_LIMIT = 4.0, 8.0
"""An assumed limit is the first, plus the second over the errors' degrees of freedom."""
LAG_SHARES = (0.8, 0.35, 0.3)
"""Of that limit. The longer a mean is, the less noise it keeps."""
ERRATIC = np.repeat([0.1, 0.3], 3)
"""Root mean square errors from which an estimator counts as erratic: DOPE's are above, and a
tag's below."""
UNSEEN_SHARE = 0.5
"""Of an estimator's slow errors, which hang on the view, this share is taken to remain in the mean
over all views."""


def unseen_bias(slow_errors: Floats, share: float = UNSEEN_SHARE) -> Floats:
    """Return the variances of the bias that (n, 6) slow errors suggest. Outliers do not count."""
    return np.asarray((share * np.quantile(np.abs(slow_errors), 0.9, 0) / 1.645) ** 2)


def _ordinary(motions: Floats) -> tuple[float, float]:
    sizes = np.linalg.norm(np.r_[np.zeros((1, 6)), motions].reshape(-1, 2, 3), axis=2)
    metres, radians = AGILE_MARGIN * np.quantile(sizes, AGILE_LEVEL, 0)
    return float(metres), float(radians)


class Normal(Declared):
    """docs/method.md describes the cross-check. Limits are in standard deviations."""

    calm: Axes
    """The usual variance of the output."""
    noise: Axes
    """The usual variance of the input's white noise."""
    loudest: Axes
    """The most of that in training."""
    quietest: Halves
    """With less of it in position or in rotation, a camera's estimator is only coasting."""
    gain_limits: Axes
    """The most times by which the output's variance was below that noise."""
    leap_limits: Axes
    """For the input's distance from where its past was heading."""
    burst_limits: Axes
    """The same, beside the noise before a burst began."""
    departure_limits: Axes
    """For its distance from the output."""
    widest: Axes
    """The same in metres and radians, however loud the input is."""
    lag_limits: tuple[Axes, Axes, Axes]
    """For the running means of that, while the input is smooth."""
    hop_limits: tuple[Positive, Positive]
    """For the count of recent leaps to and fro, in position and in rotation."""
    stride: Halves
    """Metres and radians by which the true pose ordinarily moves in a frame."""
    swerve: Halves
    """And by which it leaves its course. No smaller leap is out of place."""
    common: Sizes = (0.0,) * 6
    """An estimator that is often steadily off by this much does not show a lag of less."""
    unseen: Sizes = (0.0,) * 6
    """The variance of a bias that training's reference could not show. It is always added."""
    is_erratic: tuple[bool, bool] = (False, False)
    """Its position, or its rotation, is too often grossly wrong to speak against the filter."""
    view_limit: Positive = NEVER
    """For how far the views of a still object disagree in a way that the camera explains."""
    is_seen: bool = False
    """The poses are those of an object before a camera, and not those of a robot in a map."""
    ranges: tuple[float, Positive] = (0.0, NEVER)
    """The nearest and the furthest that it was then."""

    @classmethod
    def assumed(
        cls,
        *,
        calm: Floats,
        errors: Floats,
        left: Floats,
        steps: Floats,
        swerves: Floats,
        dof: float,
        takes_pose: bool,
        is_seen: bool,
    ) -> "Normal":
        """Return what follows from the mean square `errors` without the model, and those `left`.

        `steps` and `swerves` are the true pose's (n, 6) first and second differences.
        Format 1 files hold no more than that, and training starts from it.
        """
        errors = errors.clip(1e-12)
        calm, limits = np.minimum(calm, errors), np.full(6, LIMIT + TAIL_LIMIT / max(dof, 2))
        gains = (errors / left.clip(1e-12)).clip(1, MOST_GAIN)
        is_erratic = np.asarray((np.sqrt(errors) > ERRATIC).reshape(2, 3).any(1) & takes_pose)
        is_steady = np.repeat(takes_pose & ~is_erratic, 3)
        is_measured = takes_pose and is_seen
        hops = np.where(is_erratic, ERRATIC_HOPS, LEAST_HOPS).tolist()
        return cls(
            calm=calm.tolist(),
            noise=(np.minimum(gains * calm, errors) if takes_pose else errors).tolist(),
            quietest=(QUIET * calm[:3].sum() * is_measured, QUIET * calm[3:].sum() * is_measured),
            loudest=(LOUD * errors).tolist(),
            gain_limits=np.where(is_steady, GAIN_MARGIN * gains, NEVER).tolist(),
            leap_limits=limits.tolist(),
            burst_limits=limits.tolist(),
            hop_limits=(hops[0], hops[1]),
            stride=_ordinary(steps),
            swerve=_ordinary(swerves),
            departure_limits=limits.tolist(),
            is_seen=is_seen,
            is_erratic=(bool(is_erratic[0]), bool(is_erratic[1])),
            widest=(limits * np.sqrt(errors)).tolist(),
            lag_limits=np.outer(LAG_SHARES, limits).tolist(),
        )

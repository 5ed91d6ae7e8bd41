"""Which estimates may be accepted, by Learn then Test (Angelopoulos et al.) on held-out runs.

The limit is on the covariance's size, which no tolerance changes. So under any limit the same
frames are grasped at, their misses only fall as the tolerance widens, and whatever one tolerance
or level accepts, every wider one accepts too.
"""

import math
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.geometry.poses import adjoint
from evidential_pose.model.holdout import YOUNG, Holdout, Picks
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.risk import RiskModel

STEPS = 100
"""The limits that are tried: the percentiles of the held-out sizes."""
NEW_RUN = 1 / 3
"""The share of one more run that a limit is taken to let through blindly."""
CORRELATED = 10
"""Neighbouring frames that count as one, at the least."""
FIRST_ODDS, STAY_ODDS = 1.5, 4.0
"""`max_risk` bounds a mean. So a verified first `go` may have so many times its odds, and so may a
frame that keeps the flag down. With no held-out errors the second is halved."""
ENOUGH_RUNS = 12
"""Fewer recordings may all have missed a kind of part or view, and earn only their share of the
first of those odds."""
SIZE_SLACK = 15
"""Percentiles by which a size flickers. So far beyond its limit, it raises no flag that is down."""
LOOK, UNVERIFIED_LOOK, LEAST_SHARE = 3.0, 8.0, 1 / 8
"""Seconds in which the limit for a first `go` grows to its whole, and its share at first."""
RISK_POWER = 3.3
"""A small risk grows about as this power of the standard deviation."""


def _share(seconds: float, look: float) -> float:
    """While there is time to look on, only a clearly good estimate is worth stopping for."""
    return min(max((seconds / look) ** 2, LEAST_SHARE), 1.0)


def _times_the_odds(risk: float, times: float) -> float:
    return times * risk / (1 + (times - 1) * risk)


class Limit(NamedTuple):
    """The largest size of a covariance, and the highest risk."""

    size: float
    risk: float


class Threshold(NamedTuple):
    """The size and risk that bring a flag down, those that keep it so, and a young track's."""

    size: float
    risk: float
    stay: Limit
    young: Limit
    look: float = UNVERIFIED_LOOK

    @classmethod
    def unverified(cls, max_risk: float) -> "Threshold":
        """Return the limits where there are no held-out errors."""
        stay = Limit(math.inf, _times_the_odds(max_risk, STAY_ODDS / 2))
        return cls(math.inf, max_risk, stay, Limit(math.inf, max_risk))

    def after(self, seconds: float, is_young: bool = True) -> tuple[Limit, Limit]:
        """Return what brings the flag down after a look of so long: again, and for a first `go`."""
        risk, size, share = self.risk, math.inf, _share(seconds, self.look)
        if is_young:
            risk, size = self.young.risk, self.young.size + math.log(share) / RISK_POWER
        return Limit(self.size, max(risk, self.risk)), Limit(size, share * risk)


class _Rows(NamedTuple):
    """Held-out rows under one tolerance."""

    sizes: Floats
    missed: Bools
    groups: Ints

    @classmethod
    def of(cls, rows: Holdout, risk_of: RiskModel, box: Box) -> "_Rows":
        sizes = risk_of.sizes(box.widened(rows.covariances, rows.poses, risk_of.predictive))
        errors = rows.errors
        if box.fixed is not None:  # The recordings did not have this error, so it is drawn.
            draws = np.random.default_rng(0).multivariate_normal(
                np.zeros(6), box.fixed, len(errors)
            )
            errors = errors + (adjoint(rows.poses) @ draws[..., None])[..., 0]
        return cls(sizes, box.misses(errors), rows.groups)

    def limits(self) -> Floats:
        """Return the sizes that are tried."""
        return np.append(np.quantile(self.sizes, np.arange(1, STEPS) / STEPS), np.inf)

    def bounds(self, first: Ints, last: Ints, as_one: float = 0.0) -> Floats:
        """Return the miss rate under each limit, after one more run; NaN where none is accepted.

        A row counts from its `first` limit until its `last`. The new run misses as no limit does.
        """

        def summed(values: Bools | None) -> Floats:
            starts, ends = (np.bincount(steps, values, STEPS + 1) for steps in (first, last))
            return np.asarray((starts - ends).cumsum()[:STEPS])

        count, misses = summed(None), summed(self.missed)
        by_run = np.bincount(self.groups[last == STEPS])
        new = NEW_RUN * (by_run**2).sum() / count[-1]  # A long run counts for more.
        rate = (misses + new * misses[-1] / count[-1]) / (count + new)
        return np.where(count, np.maximum(rate, as_one / (count.clip(1) + as_one)), np.nan)


class _Curve(NamedTuple):
    """Limits on size, and the bound on the miss rate under each."""

    sizes: Floats
    bounds: Floats

    def widest(self, max_risk: float, slack: int = 0) -> float:
        passing = np.flatnonzero(self.bounds <= max_risk)
        return float(self.sizes[min(passing[-1] + slack, STEPS - 1)]) if len(passing) else -math.inf


def _of_picks(picks: Picks, rows: _Rows) -> _Curve:
    """Return the worse bound of a short look and a long one."""
    shares = np.array([_share(seconds, LOOK) for seconds in picks.seconds.tolist()])
    rows = rows._replace(sizes=rows.sizes - np.log(shares) / RISK_POWER)
    # A row is grasped at under the limits that pass it, but none before it in its pick.
    sizes, apart = rows.limits(), (STEPS + 1) * picks.numbers
    first = np.minimum.accumulate(np.searchsorted(sizes, rows.sizes) - apart) + apart
    last = np.where(np.diff(picks.numbers, prepend=-1), STEPS, np.roll(first, 1))
    short = rows.bounds(first, np.where(picks.seconds <= LOOK, last, first))
    return _Curve(sizes, np.fmax(short, rows.bounds(first, last)))


class PastMisses:
    """How often held-out frames and picks missed one tolerance, under each limit on size."""

    def __init__(self, holdout: Holdout, picks: Picks | None, risk_of: RiskModel, box: Box) -> None:
        frames = _Rows.of(holdout, risk_of, box)
        self._as_one, self._count = max(1.0, CORRELATED / holdout.stride), len(frames.sizes)
        first = np.searchsorted(sizes := frames.limits(), frames.sizes)
        self._frames = _Curve(sizes, frames.bounds(first, np.full_like(first, STEPS), self._as_one))
        self._runs = len(np.unique(holdout.groups))
        self._picks = picks and _of_picks(picks, _Rows.of(picks.frames, risk_of, box))

    def threshold(self, max_risk: float) -> Threshold:
        """Return the widest limits that keep the misses within `max_risk`."""
        size = self._frames.widest(max_risk)
        highest = _times_the_odds(max_risk, STAY_ODDS)
        stay = Limit(self._frames.widest(max_risk, SIZE_SLACK), highest)
        if not self._picks:
            return Threshold(size, max_risk, stay, Limit(math.inf, max_risk))
        odds = FIRST_ODDS * min(self._runs / ENOUGH_RUNS, 1.0)
        young = Limit(self._picks.widest(max_risk), _times_the_odds(max_risk, odds))
        return Threshold(size, max_risk, stay, young, LOOK)

    def shortfall(self, max_risk: float, for_picks: bool = False) -> str:
        """Say what the data supports, where it does not support `max_risk`."""
        lowest = np.nanmin((self._picks if for_picks and self._picks else self._frames).bounds)
        step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
        level, needed = (lowest // step + 1) * step, self._as_one * (1 - max_risk) / max_risk
        remedy = "needs a wider tolerance or more runs"
        if needed > self._count:
            remedy = f"needs over {needed:,.0f} held-out frames, not {self._count}"
        supported = f"a max_risk of {level:.2g}" if level < 1 else "no max_risk"
        where = f"in a track's first {YOUNG:g} s" if for_picks else "here"
        return f"the data supports {supported} {where}; {max_risk:g} {remedy}"

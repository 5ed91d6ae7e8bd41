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
BLIND_SHARE = 1 / 3
"""Of the misses of always grasping, which no threshold is expected to be rid of in a new run."""
HEADROOM = 4.0
"""`max_risk` bounds a mean, so once the flag is down one frame may have so many times its odds."""
SIZE_SLACK = 15
"""Percentiles by which a size flickers. So far beyond its limit, it raises no flag that is down."""
CORRELATED = 10
"""Neighbouring frames that count as one, at the least."""


class Threshold(NamedTuple):
    """Limits on the size of a covariance, and on the risk."""

    young_size: float
    """For the first `go` of a track that is as young as the held-out picks."""
    size: float
    marginal_size: float
    risk: float
    marginal_risk: float

    @classmethod
    def unverified(cls, max_risk: float) -> "Threshold":
        """Return the limits where there are no held-out errors."""
        return cls(math.inf, math.inf, math.inf, max_risk, _times_the_odds(max_risk, 2))


def _times_the_odds(risk: float, times: float) -> float:
    return times * risk / (1 + (times - 1) * risk)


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
        return cls(sizes, box.misses(errors), np.unique(rows.groups, return_inverse=True)[1])

    def bounds(self, first: Ints, last: Ints, new_run: float, as_one: float = 0.0) -> Floats:
        """Return the bound on the miss rate at each step; NaN where nothing is accepted.

        That is the rate plus its standard error between recordings, after one more recording
        that misses at the rate `new_run`. A row counts from its `first` step until its `last`.
        """
        runs = self.groups.max() + 1

        def by_run(values: Bools | None) -> Floats:
            starts, ends = (
                np.bincount(s * runs + self.groups, values, (STEPS + 1) * runs)
                for s in (first, last)
            )
            return np.asarray((starts - ends).reshape(-1, runs).cumsum(0)[:STEPS].clip(0))

        counts, misses = by_run(None), by_run(self.missed)
        count = np.where(counts.any(1), counts.sum(1), np.nan)
        # The second moment stands for the variance, so that fewer misses never raise the bound.
        rate = (misses.sum(1) + np.sqrt((misses**2).sum(1))) / count
        effective = count**2 / (counts**2).sum(1).clip(1)
        rate = (effective * rate + new_run) / (effective + 1)
        return np.asarray(np.maximum(rate, as_one / (count + as_one)))


class PastMisses:
    """How often held-out frames and picks missed one tolerance, under each limit on size."""

    def __init__(self, holdout: Holdout, picks: Picks | None, risk_of: RiskModel, box: Box) -> None:
        frames = _Rows.of(holdout, risk_of, box)
        young = picks and _Rows.of(picks.frames, risk_of, box)
        # Young tracks have larger covariances, and are given as many of the steps as the others.
        levels = np.linspace(0, 1, STEPS // 2 + 1)[1:]
        sizes = [np.quantile(rows.sizes, levels) for rows in (frames, young or frames)]
        self._sizes, self._count = (
            np.append(np.sort(np.ravel(sizes))[:-1], np.inf),
            len(frames.sizes),
        )
        self._as_one, self._usual = max(1.0, CORRELATED / holdout.stride), frames.missed.mean()
        first = np.searchsorted(self._sizes, frames.sizes)
        self._frames = frames.bounds(first, np.full_like(first, STEPS), self._usual, self._as_one)
        self._picks = self._of_picks(picks, young) if picks and young else self._frames

    def _of_picks(self, picks: Picks, rows: _Rows) -> Floats:
        """Return the worst bound of any rate, for short and for long waits."""
        # A row is grasped at under the limits that pass it, but none before it in its pick.
        apart = (STEPS + 1) * picks.numbers
        first = np.minimum.accumulate(np.searchsorted(self._sizes, rows.sizes) - apart) + apart
        last = np.where(np.diff(picks.numbers, prepend=-1), STEPS, np.roll(first, 1))
        worst, blind = self._frames, rows.missed[picks.seconds == 0].mean()
        new_run = max(self._usual, BLIND_SHARE * blind)
        for every in np.unique(picks.every):
            for seconds in (YOUNG / 2, math.inf):
                counts = (picks.every == every) & (picks.seconds < seconds)
                worst = np.fmax(worst, rows.bounds(first, np.where(counts, last, first), new_run))
        return worst

    def threshold(self, max_risk: float) -> Threshold:
        """Return the widest limits that keep the misses within `max_risk`."""

        def widest(bounds: Floats, slack: int = 0) -> float:
            passing = np.flatnonzero(bounds <= max_risk)
            return (
                float(self._sizes[min(passing[-1] + slack, STEPS - 1)])
                if len(passing)
                else -math.inf
            )

        highest = _times_the_odds(max_risk, HEADROOM)
        sizes = widest(self._picks), widest(self._frames), widest(self._frames, SIZE_SLACK)
        return Threshold(*sizes, highest, highest)

    def shortfall(self, max_risk: float, for_picks: bool = False) -> str:
        """Say what the data supports, where it does not support `max_risk`."""
        lowest = np.nanmin(self._picks if for_picks else self._frames)
        step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
        level, needed = (lowest // step + 1) * step, self._as_one * (1 - max_risk) / max_risk
        remedy = "needs a wider tolerance or more runs"
        if needed > self._count:
            remedy = f"needs over {needed:,.0f} held-out frames, not {self._count}"
        supported = f"a max_risk of {level:.2g}" if level < 1 else "no max_risk"
        where = f"in a track's first {YOUNG:g} s" if for_picks else "here"
        return f"the data supports {supported} {where}; {max_risk:g} {remedy}"

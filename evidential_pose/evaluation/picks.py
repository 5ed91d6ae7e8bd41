"""Score the flag as a planner uses it: reset, look, and grasp at the first `go`."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats
from evidential_pose.errors import SettingsError
from evidential_pose.estimates import Estimates
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.serving import BasePredictor
from evidential_pose.takeover.box import Box

MOST_PICKS = 300
"""Of one recording. They start half a watch apart, or further."""
MOST_SCORES, CUTS = 16, 50
"""Features that are tried as a score, and thresholds on each."""


class Pick(NamedTuple):
    """One look at the part."""

    wait: float
    """Seconds until `go`; NaN if none came."""
    missed: bool
    inputs_missed: Bools
    """For each of its poses, whether a grasp at that one would miss."""
    scores: Floats
    """Their features."""


def _first_go(predictor: BasePredictor, frames: Frames) -> tuple[int, Floats] | None:
    """Reset, and return the row and the pose of the grasp. A long look is served in batches."""
    predictor.reset()
    rest, start = iter(frames), 0
    while batch := list(islice(rest, min(start + 4, 64))):
        found = Estimates.of(*predictor.serve(batch))
        if (is_go := found.answered & ~found.takeover).any():
            return start + int(is_go.argmax()), found.poses[is_go][0]
        start += len(batch)
    return None


class PickScoring:
    """Collects picks from all through some recordings."""

    def __init__(self, predictor: BasePredictor, watch: float) -> None:
        if not 0 < watch < 1e6:
            raise SettingsError(f"cannot watch for {watch} s; give a number of seconds above 0")
        self._predictor, self._watch, self._picks = predictor, watch, list[Pick]()
        self._symmetry = predictor.model.manifest.inputs.symmetry()
        self._box = Box(predictor.settings.tolerance, self._symmetry.free_axis)

    def add(self, frames: Frames, truth: Floats) -> None:
        """Take a recording's frames and their (n, 7) truth, which is NaN where it is not known."""
        steps = np.diff(frames.stamps_ns, prepend=frames.stamps_ns[0]).clip(0)
        seconds, usable = steps.cumsum() / NS_PER_SECOND, np.isfinite(truth[:, 0])
        if frames.poses is not None:
            usable &= poses.is_pose(frames.poses) & frames.poses[:, :3].any(1)
        last = max(seconds[-1] - self._watch, 0)
        times = np.arange(0, last + 1e-9, max(self._watch / 2, last / MOST_PICKS))
        predictor = self._predictor.sibling()
        for start in np.unique(np.searchsorted(seconds, times)).tolist():
            rows = slice(start, np.searchsorted(seconds, seconds[start] + self._watch))
            if usable[start] and (
                pick := self._pick(predictor, frames.select(rows), truth[rows], usable[rows])
            ):
                self._picks.append(pick)

    def _pick(
        self, predictor: BasePredictor, frames: Frames, truth: Floats, usable: Bools
    ) -> Pick | None:
        """Return None if the truth is not known at the grasp."""
        wait, missed = np.nan, False
        if go := _first_go(predictor, frames):
            row, pose = go
            if np.isnan(truth[row, 0]):
                return None
            wait = (frames.stamps_ns[row] - frames.stamps_ns[0]) / NS_PER_SECOND
            missed = bool(self._misses(truth[[row]], pose[None])[0])
        if frames.poses is None:
            return Pick(wait, missed, np.zeros(0, np.bool_), np.zeros((0, 0)))
        scores = np.zeros((len(frames), 0)) if frames.features is None else frames.features
        inputs_missed = self._misses(truth[usable], frames.poses[usable])
        return Pick(wait, missed, inputs_missed, scores[usable, :MOST_SCORES])

    def _misses(self, truth: Floats, found: Floats) -> Bools:
        errors = poses.error(self._symmetry.nearest(truth, found), found)
        return self._box.misses(poses.in_body(errors, found))

    def figures(self) -> dict[str, Any] | None:
        """Return the pooled figures, or None if there was no pick."""
        if not self._picks:
            return None
        waits = np.array([pick.wait for pick in self._picks])
        grasps, misses = int(np.isfinite(waits).sum()), sum(pick.missed for pick in self._picks)
        first = [pick.inputs_missed[0] for pick in self._picks if len(pick.inputs_missed)]
        return {
            "watch": self._watch,
            "picks": len(waits),
            "grasps": grasps,
            "grasped": grasps / len(waits),
            "missed_when_grasped": misses / max(grasps, 1),
            "median_wait": float(np.nanmedian(waits)) if grasps else None,
            "missed_if_always_grasped": float(np.mean(first)) if first else None,
            "best_score_threshold": self._by_score(),
        }

    def _by_score(self) -> dict[str, Any] | None:
        """Return what the best threshold on one feature grasps within `max_risk`, in hindsight."""
        scores = np.concatenate([pick.scores for pick in self._picks])
        if not scores.size:
            return None
        signed = np.c_[scores, -scores]
        cuts = np.nanquantile(signed, np.arange(CUTS) / CUTS, 0)
        grasps, misses = np.zeros((2, *cuts.shape))
        for pick in self._picks:
            passes = np.c_[pick.scores, -pick.scores][:, None] >= cuts
            grasps += passes.any(0)
            misses += passes.any(0) & pick.inputs_missed[passes.argmax(0)]
        grasps *= misses <= self._predictor.settings.tolerance.max_risk * grasps
        best = np.unravel_index(grasps.argmax(), grasps.shape)
        return {
            "grasped": grasps[best] / len(self._picks),
            "missed_when_grasped": misses[best] / grasps[best] if grasps[best] else 0.0,
        }

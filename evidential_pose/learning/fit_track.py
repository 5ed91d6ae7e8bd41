"""Measure what is normal for an estimator: the track's units, axes, limits and anchor."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from evidential_pose.arrays import Floats
from evidential_pose.core.track.features import axes_of
from evidential_pose.core.track.records import LASTING
from evidential_pose.core.track.track import Track
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.learning.constant import MIN_STD, fit_constant, steady_bias
from evidential_pose.learning.dataset import Run, beginnings
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.tracking import AXES, Axes, Span, Tracking
from evidential_pose.records import Records, joined

SPANS = (
    Span(size=6, stride=1, jitter_power=0, parallax=1),
    Span(size=24, stride=1, jitter_power=0, parallax=1),
    Span(size=128, stride=1, jitter_power=1, parallax=2),
    Span(size=128, stride=8, jitter_power=1, parallax=4),
    Span(size=128, stride=64, jitter_power=0, parallax=4),
    Span(size=128, stride=64, jitter_power=2.5, parallax=1),
)
"""Each is a few times as long as the one before. Of the last two, one serves an estimator whose
errors average out across views, and one an estimator that is right only while its noise is low."""
PARALLAXES, PARALLAX_GAIN = (1.0, 4.0, 0.25, 16.0), 0.03
"""Multiples of the longer spans' parallax. Each must be this share better than those before it."""
DOF = 2.0
"""Heavy enough that a wrong mode is outvoted, not averaged in."""
JITTER_MEMORY = 8
LONGEST_MEMORY = 120.0
"""Seconds. With a camera, a track outlasts a look at something else."""
MOVE_LEVEL, MOVE_MARGIN, LEAST_MOVE = 0.99, 1.5, 4.0
"""A limit is this margin over this quantile of the displacements, and at least so many steps."""
CONFIRM_LEVEL, CONFIRM_MARGIN = 0.999, 3.0
"""The same for confirming a move, which cannot be undone."""
JUMP_LEVEL, JUMP_MARGIN, LEAST_JUMP = 0.999, 2.0, 3.0
"""The same for the camera's jumps, which are rarer."""
AXES_PENALTY, RUN_PENALTY = 0.02, 1.0
"""Nats per frame that other axes must gain over the parent's. The ray's for translation, which
optics favours, need the first. Any other needs the second over the number of runs, because it may
only be fitting the offsets of a few."""
CAMERA_LAG = 5
"""Frames over which the camera must explain the motion: enough to stand clear of its jitter."""
logger = logging.getLogger("evidential_pose")


def fit_tracking(runs: Sequence[Run], inputs: InputDescription) -> Tracking:
    """Return the track for these runs."""
    runs = beginnings(runs)
    follows_camera = bool(inputs.camera_type) and _camera_explains_motion(runs)
    units = _units(runs, inputs, follows_camera)
    tracking = Tracking(
        spans=SPANS,
        dof=DOF,
        jitter_memory=JITTER_MEMORY,
        units=tuple(units),
        scatter=tuple(_scatter(runs, inputs, units)),
        follows_camera=follows_camera,
        longest_memory=max(inputs.longest_gap, LONGEST_MEMORY * follows_camera),
    )
    tracking = _with_parallax(runs, inputs, tracking)
    # A move is confirmed only after it was suspected, so the limits are found in turn.
    contexts, limits = _tracked(runs, inputs, tracking)[1], np.array(tracking.move_limits)
    found = MOVE_MARGIN * np.quantile(contexts["moves"], MOVE_LEVEL, 0)
    limits[:-1] = found[:-1].clip(LEAST_MOVE)
    step = np.sqrt([2 * units[0] ** 2 + units[1] ** 2, 3 * units[2] ** 2])
    jumps = (JUMP_MARGIN * np.quantile(contexts["camera_jump"], JUMP_LEVEL, 0)).clip(
        LEAST_JUMP * step
    )
    tracking = _with(tracking, move_limits=limits.tolist(), camera_jump_limits=jumps.tolist())
    candidates, contexts = _tracked(runs, inputs, tracking)
    found = CONFIRM_MARGIN * np.quantile(contexts["moves"], CONFIRM_LEVEL, 0)
    limits[-1] = found[-1].clip(LEAST_MOVE)
    anchor, anchors, errors = _anchor(runs, inputs, candidates, contexts)
    counts = [int(run.known.sum()) for run in runs]
    kinds = [kind for kind in AXES if not (inputs.is_planar and kind == "ray")]  # Rays lean.
    axes, forward = _axes(anchors, errors, sum(counts) ** 2 / sum(n * n for n in counts), kinds)
    chosen = {"anchor": anchor, "axes": axes, "forward": forward.tolist()}
    return _with(tracking, move_limits=limits.tolist(), **chosen)


def _with(tracking: Tracking, **changes: object) -> Tracking:
    return Tracking.model_validate(dict(tracking) | changes)


def _with_parallax(runs: Sequence[Run], inputs: InputDescription, tracking: Tracking) -> Tracking:
    """Return the track whose lasting spans lie nearest to the true position."""
    truth = np.concatenate([run.truth for run in runs])[:, :3, None]
    options, errors = [], []
    for multiple in PARALLAXES:
        longer = [s.model_copy(update={"parallax": multiple * s.parallax}) for s in SPANS[2:]]
        options.append(_with(tracking, spans=[*SPANS[:2], *longer]))
        candidates, contexts = _tracked(runs, inputs, options[-1])
        lasting = contexts["anchor"][:, :3, None] + candidates[:, :3, -1 - LASTING : -1]
        errors.append(np.linalg.norm(truth - lasting, axis=1))
    # Adding a large error keeps gains on frames that were good anyway from deciding.
    losses = np.nanmean(np.log(errors + np.nanquantile(errors[0], 0.75) + MIN_STD), (1, 2))
    return options[np.argmin(losses + PARALLAX_GAIN * np.arange(len(losses)))]


def _travel(path: Floats) -> float:
    return float(np.linalg.norm((path[CAMERA_LAG:] - path[:-CAMERA_LAG])[:, :3], axis=1).sum())


def _camera_explains_motion(runs: Sequence[Run]) -> bool:
    """Say whether the object stands at least as still in the fixed frame as in the camera's."""
    fixed = relative = 0.0
    for run in runs:
        assert run.frames.cameras is not None
        seen = run.truth[run.known]
        fixed += _travel(poses.compose(run.frames.cameras[run.known], seen))
        relative += _travel(seen)
    if fixed <= 1.2 * relative + MIN_STD:  # A camera that stands still gives a tie.
        return True
    logger.warning(
        "the object moves more in the fixed frame than in the camera's, so the track ignores the "
        "camera's motion; unless the object travels with the camera, check that --camera gives "
        "the camera in the fixed frame, and not the inverse"
    )
    return False


def _by_group(steps: Floats, seen: Floats) -> Floats:
    """Return mean squares for one axis: across the poses' rays, along them, and in rotation."""
    squares = (steps[:, None] @ axes_of(seen, ("ray", "parent"), np.eye(3)[2]))[:, 0] ** 2
    return np.asarray(np.c_[squares[:, :2].mean(1), squares[:, 2], squares[:, 3:].mean(1)])


def _scatter(runs: Sequence[Run], inputs: InputDescription, units: Floats) -> Floats:
    """A range is often wrong in the same way for many frames, so its steps understate its error."""
    squares = np.concatenate([_by_group(r.errors(inputs.symmetry()), r.given) for r in runs])
    return np.maximum(2 * units, [0, np.sqrt(np.nanmedian(squares[:, 1])), 0])


def _units(runs: Sequence[Run], inputs: InputDescription, follows_camera: bool) -> Floats:
    """Return the median step by group."""
    squares = []
    for run in runs:
        seen, cameras = run.given, run.frames.cameras
        before = seen[:-1]
        if follows_camera and cameras is not None:
            before = poses.compose(poses.inverse(cameras[1:]), poses.compose(cameras[:-1], before))
        steps = poses.error(seen[1:], inputs.symmetry().nearest(before, seen[1:]))
        squares.append(_by_group(steps, seen[1:]))
    every = np.concatenate(squares)
    moving = every[every.sum(1) > MIN_STD**2]  # Some estimators repeat a pose until the next.
    units: Floats = np.sqrt(np.median(moving, 0)) if len(moving) else np.zeros(3)
    return np.maximum(units, [units[:2].max() / 100] * 2 + [0]).clip(10 * MIN_STD)


def _axes(
    given: Floats, errors: Floats, runs: float, kinds: Sequence[Axes]
) -> tuple[tuple[Axes, Axes], Floats]:
    """Return the error axes along which a constant fits best, and the usual viewing ray."""
    rays = given[:, :3] / np.linalg.norm(given[:, :3], axis=1, keepdims=True).clip(MIN_STD)
    forward = rays.mean(0) + MIN_STD * np.eye(3)[2]
    forward /= np.linalg.norm(forward)
    losses = {}
    for pair in itertools.product(kinds, kinds):
        local = torch.from_numpy((errors[:, None] @ axes_of(given, pair, forward))[:, 0])
        unusual = (pair[0] == "body") + (pair[1] != "parent")
        penalty = AXES_PENALTY * (pair[0] == "ray") + RUN_PENALTY / runs * unusual
        losses[pair] = fit_constant(local - steady_bias(local)).loss + penalty
    return min(losses, key=losses.__getitem__), forward


def _tracked(
    runs: Sequence[Run], inputs: InputDescription, tracking: Tracking
) -> tuple[Floats, Records[Any]]:
    """Return the candidates and the contexts of every frame."""
    candidates, contexts = [], []
    for run in runs:
        features, found = Track(tracking, inputs).add(
            Frames(run.frames.stamps_ns, run.given, cameras=run.frames.cameras)
        )
        candidates.append(features["candidates"].copy())
        contexts.append(found)
    return np.concatenate(candidates), joined(contexts)


def _anchor(
    runs: Sequence[Run], inputs: InputDescription, candidates: Floats, contexts: Records[Any]
) -> tuple[int, Floats, Floats]:
    """Return the best of the candidates that follow a move at once, its poses and its errors."""
    truth = np.concatenate([run.truth for run in runs])
    known = np.isfinite(truth[:, 0])
    steps = candidates[known, :, : 1 + len(SPANS) - LASTING].transpose(2, 0, 1)
    options = poses.moved(contexts["anchor"][known], steps)
    errors = poses.error(inputs.symmetry().nearest(truth[known], options), options)
    sizes = np.linalg.norm(errors.reshape(len(options), -1, 3), axis=2)
    best = int(np.log(sizes + MIN_STD).mean(1).argmin())
    return best, options[best], errors[best]

"""Fit the mesh to the depth of held-out frames, as the node would, and train a head on that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Arrays, Floats
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.depth.check import DepthCheck
from evidential_pose.core.depth.fit import DepthFit
from evidential_pose.core.depth.head import head_inputs
from evidential_pose.geometry import poses
from evidential_pose.learning.dataset import Run
from evidential_pose.learning.fit_monitor import monitored
from evidential_pose.learning.head.fit_depth import Looks, fit_depth_head
from evidential_pose.learning.held_out import Held
from evidential_pose.learning.picks import cut_picks
from evidential_pose.model.file import Model
from evidential_pose.settings import TakeoverSettings

MOST_LOOKS = 2000
"""Of whole runs, and again of picks. Each takes an image from the disk, and a fit."""
HoldOut = Callable[[Sequence[Run]], Held]


def _confirmed(
    model: Model, fitter: DepthFit, runs: Sequence[Run], held: Held
) -> Iterator[tuple[Arrays, Floats, Floats, int]]:
    """Yield the rows of `Looks`, for evenly spaced frames."""
    predictions = apply_calibration(model.calibration, held.contexts, held.terms)
    predictions = monitored(model.manifest, runs, predictions)[0]
    frames = [frame for run in runs for frame in run.frames.select(run.known)]
    rows = [row for row, frame in enumerate(frames) if frame.depth is not None]
    check, settings = DepthCheck(fitter, model.manifest), TakeoverSettings()
    for row in rows[:: 1 + len(rows) // MOST_LOOKS]:
        one = predictions[row : row + 1]
        given, axes = one["pose"][0].copy(), poses.axes(one["pose"])[0]
        prior = axes @ one["in_body"][0] @ axes.T
        check.check([frames[row]], one, settings)
        if (fit := check.fit) and one["is_confirmed"][0] and not one["weights"].any():
            inputs, root = head_inputs(fit, fitter.size, given, prior)
            truth = model.manifest.inputs.symmetry().nearest(held.truth[row][None], fit.pose[None])
            white = np.linalg.inv(root)
            error = white @ poses.error(truth[0], fit.pose)
            yield inputs, error, white @ fit.bias @ white.T, held.groups[row]


def with_depth_head(
    model: Model, triangles: Floats, runs: Sequence[Run], hold_out: HoldOut, effort: float
) -> Model:
    """Return the model with a head for the fits of this mesh, if that helps."""
    fitter = DepthFit(triangles, model.manifest.predictive)
    both = runs, cut_picks(runs, model.manifest.inputs).runs
    found = [look for some in both for look in _confirmed(model, fitter, some, hold_out(some))]
    if not found:
        return model
    inputs, *columns = zip(*found, strict=True)
    joined = {name: np.concatenate([one[name] for one in inputs]) for name in inputs[0]}
    looks = Looks(joined, *map(np.array, columns))
    return replace(model, depth_graph=fit_depth_head(looks, model.manifest.predictive, effort))

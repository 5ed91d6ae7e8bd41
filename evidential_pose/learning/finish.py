"""What is fitted once there is a network, in training and in `calibrate` alike. No torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.prediction import Prediction
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.calibrate import fit_student_t
from evidential_pose.learning.dataset import MISS, Dataset, Run
from evidential_pose.learning.fit_fusion import fusion_gains
from evidential_pose.learning.fit_monitor import fit_monitor, monitored
from evidential_pose.learning.held_out import Held
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.learning.picks import cut_picks
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import Holdout, Picks
from evidential_pose.records import Records

HOLDOUT_ROWS = 4096

MISHAP = 0.1
"""The share of all frames, below which one wrong run is put down to its recording."""


def _estimators_own(dataset: Dataset) -> list[Run]:
    """Return the runs that are wrong throughout, but for a lone and brief one: a bad recording."""
    wrong, right = (sum(len(r.truth) for r in runs) for runs in (dataset.set_aside, dataset.runs))
    is_mishap = len(dataset.set_aside) == 1 and wrong < MISHAP * (wrong + right)
    return [] if is_mishap else dataset.set_aside


def _with_misses(holdout: Holdout, model: Model, held: Held) -> Holdout:
    """Add frames that depth left open, or of a wrong run, as misses as dense as the rest."""
    rows = np.arange(0, len(held.truth), holdout.stride).astype(np.int64)
    found = apply_calibration(model.calibration, held.contexts, held.terms)[rows]
    in_body = poses.covariance_in_body(found["covariance"], found["pose"])
    more = found["pose"], np.tile(MISS, (len(rows), 1)), in_body, held.groups[rows]
    columns = [np.concatenate(pair) for pair in zip(holdout[:4], more, strict=True)]
    return Holdout._make([*columns, holdout.stride])


def finished(
    model: Model, dataset: Dataset, held: Held, hold_out: Callable[[Sequence[Run]], Held]
) -> Model:
    """Return the model with its monitor, and with the risk and the gains of what it then serves.

    `hold_out` gives a network's results on runs, or parts of them, that it has not seen.
    """
    manifest, inputs = model.manifest, model.manifest.inputs
    served = apply_calibration(model.calibration, held.contexts, held.terms)
    unseen, picks = np.zeros(6), None
    if not inputs.is_relative:
        monitoring = fit_monitor(manifest, dataset, served)
        # A bias that the reference hides is in no error, so the holdout gets it by drawing.
        unseen = np.array(monitoring.unseen_bias)
        seen = monitoring.model_copy(update={"unseen_bias": (0.0,) * 6})
        manifest = manifest.model_copy(update={"monitoring": seen})
        served = monitored(manifest, dataset.runs, served)[0]
        gains = fusion_gains(manifest, dataset.runs, served)
        manifest = manifest.model_copy(update={"monitoring": monitoring, "fusion_gains": gains})
        cut = cut_picks(dataset.for_the_flag() + _estimators_own(dataset), inputs)
        young = hold_out(cut.runs)
        found = apply_calibration(model.calibration, young.contexts, young.terms)
        picks = Picks(results_of(model, found, young, len(found)).with_bias(unseen), *cut[1:])
    holdout = results_of(model, served, held, is_monitored=not inputs.is_relative)
    axes = poses.axes(holdout.poses)
    in_parent = axes @ holdout.covariances @ axes.swapaxes(1, 2)
    distances = ellipsoids(holdout.parent_errors, in_parent, inputs.axes).distances
    predictive = fit_student_t(distances + 1e-12, len(inputs.axes))[0]
    head = fit_miss_head(holdout, predictive, inputs.symmetry())
    wrong = _estimators_own(dataset) if picks else []
    if runs := [run for run in (*dataset.unconfirmed, *wrong) if run.known.any()]:
        holdout = _with_misses(holdout, model, hold_out(runs))
    manifest = manifest.model_copy(
        update={"predictive": predictive.model_copy(update={"head": head})}
    )
    return replace(model, manifest=manifest, holdout=holdout.with_bias(unseen), picks=picks)


def results_of(
    model: Model,
    predictions: Records[Prediction],
    held: Held,
    most: int = HOLDOUT_ROWS,
    is_monitored: bool = False,
) -> Holdout:
    """Return evenly spaced results."""
    kept = np.linspace(0, len(predictions) - 1, min(len(predictions), most)).astype(np.int64)
    some = predictions[kept]
    found = some["pose"].copy()
    errors = poses.error(model.manifest.inputs.symmetry().nearest(held.truth[kept], found), found)
    in_body = (
        some["in_body"].copy()
        if is_monitored
        else poses.covariance_in_body(some["covariance"], found)
    )
    return Holdout(
        found,
        poses.in_body(errors, found),
        in_body,
        held.groups[kept],
        len(predictions) / len(kept),
    )

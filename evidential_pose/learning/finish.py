"""What is fitted once there is a network, in training and in `calibrate` alike. No torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.prediction import LAG, Prediction
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.calibrate import fit_student_t
from evidential_pose.learning.dataset import MISS, Dataset, Run
from evidential_pose.learning.fit_fusion import fusion_gains
from evidential_pose.learning.fit_monitor import fit_monitor, monitored
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.learning.picks import cut_picks
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import Holdout, Picks
from evidential_pose.records import Records

HoldOut = Callable[[Sequence[Run]], Held]
"""Gives a network's results on runs, or parts of them, that it has not seen."""
HOLDOUT_ROWS = 4096
MISHAP = 0.1
"""The share of all frames, below which one wrong run is put down to its recording."""


def _wrong_runs(dataset: Dataset) -> list[Run]:
    """Return the runs that are wrong throughout, but for a lone and brief one: a bad recording."""
    wrong, right = (sum(len(r.truth) for r in runs) for runs in (dataset.set_aside, dataset.runs))
    is_mishap = len(dataset.set_aside) == 1 and wrong < MISHAP * (wrong + right)
    return [] if is_mishap else dataset.set_aside


def _served(model: Model, held: Held) -> Records[Prediction]:
    return apply_calibration(model.calibration, held.contexts, held.terms)


def _changed(model: Model, **changes: object) -> Model:
    return replace(model, manifest=model.manifest.model_copy(update=changes))


def _calibrated_as_served(model: Model, dataset: Dataset, held: Held) -> Model:
    """Calibrate anew without the frames that the monitor objects to. It covers those itself."""
    served = _served(model, held)
    trial = _changed(model, monitoring=fit_monitor(model.manifest, dataset, served))
    served = monitored(trial.manifest, dataset.runs, served)[0]
    is_plain = ~np.delete(served["weights"], LAG, 1).any(1) & (served["fault"] == 0)
    if not 1 / 2 < is_plain.mean() < 1:
        return model
    found = calibrated_on(held.select(is_plain), model.manifest.inputs, FLOORS)[1].calibration
    return replace(model, calibration=model.calibration.with_scale_of(found))


def with_risk(model: Model, holdout: Holdout) -> Model:
    """Return the model with these results, and with the tail and the miss head that fit them."""
    inputs, axes = model.manifest.inputs, poses.axes(holdout.poses)
    in_parent = axes @ holdout.covariances @ axes.swapaxes(1, 2)
    distances = ellipsoids(holdout.parent_errors, in_parent, inputs.axes).distances
    predictive = fit_student_t(distances + 1e-12, len(inputs.axes))[0]
    head = fit_miss_head(holdout, predictive, inputs.symmetry())
    model = _changed(model, predictive=predictive.model_copy(update={"head": head}))
    return replace(model, holdout=holdout)


def held_out_picks(model: Model, runs: Sequence[Run], hold_out: HoldOut) -> Picks:
    """Return the results of picks from all through these runs."""
    cut = cut_picks(runs, model.manifest.inputs)
    young = hold_out(cut.runs)
    return Picks(results_of(model, _served(model, young), young, len(young.truth)), *cut[1:])


def finished(
    model: Model, dataset: Dataset, held: Held, hold_out: HoldOut, may_narrow: bool = True
) -> Model:
    """Return the model with its monitor, and with the risk and the gains of what it then serves."""
    if model.manifest.inputs.is_relative:
        return with_risk(model, results_of(model, _served(model, held), held))
    if may_narrow and model.calibration.floor.any():
        model = _calibrated_as_served(model, dataset, held)
    served = _served(model, held)
    monitoring = fit_monitor(model.manifest, dataset, served)
    # A bias that the reference hides is in no error, so the held-out results get it by drawing.
    model = _changed(model, monitoring=monitoring.model_copy(update={"unseen_bias": (0.0,) * 6}))
    served = monitored(model.manifest, dataset.runs, served)[0]
    gains = fusion_gains(model.manifest, dataset.runs, served)
    model = with_risk(model, results_of(model, served, held))
    holdout, wrong, unseen = model.holdout, _wrong_runs(dataset), np.array(monitoring.unseen_bias)
    if runs := [run for run in (*dataset.unconfirmed, *wrong) if run.known.any()]:
        holdout = _with_misses(model, hold_out(runs))
    picks = held_out_picks(model, dataset.for_the_flag() + wrong, hold_out)
    return replace(
        _changed(model, monitoring=monitoring, fusion_gains=gains),
        holdout=holdout.with_bias(unseen),
        picks=picks._replace(frames=picks.frames.with_bias(unseen)),
    )


def _with_misses(model: Model, held: Held) -> Holdout:
    """Add frames that depth left open, or of a wrong run, as misses as dense as the rest."""
    more = results_of(model, _served(model, held), held, len(held.truth) / model.holdout.stride)
    return model.holdout.joined(more._replace(errors=np.tile(MISS, (len(more.errors), 1))))


def results_of(
    model: Model, predictions: Records[Prediction], held: Held, most: float = HOLDOUT_ROWS
) -> Holdout:
    """Return evenly spaced results."""
    count = min(len(predictions), math.ceil(most))
    kept = np.linspace(0, len(predictions) - 1, count).astype(np.int64)
    some = predictions[kept]
    found = some["pose"].copy()
    errors = poses.error(model.manifest.inputs.symmetry().nearest(held.truth[kept], found), found)
    is_monitored = some["in_body"].any()
    in_body = (
        some["in_body"] if is_monitored else poses.covariance_in_body(some["covariance"], found)
    )
    stride = len(predictions) / count
    return Holdout(found, poses.in_body(errors, found), in_body.copy(), held.groups[kept], stride)

"""Fit a model's calibration, limits and threshold anew, to runs that it has not seen. No torch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from evidential_pose.core.calibration import scaled_terms
from evidential_pose.core.engines import open_engine
from evidential_pose.core.features import chunk_size, tracked
from evidential_pose.core.network import Network, Terms
from evidential_pose.core.parts import track_for
from evidential_pose.errors import TrainingError
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.calibrate import COVERAGE
from evidential_pose.learning.dataset import Run, build_dataset
from evidential_pose.learning.finish import finished
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import Holdout, Picks
from evidential_pose.model.manifest import Predictive
from evidential_pose.odometry.steps import Steps
from evidential_pose.recordings import Recording
from evidential_pose.records import joined
from evidential_pose.settings import LineupSettings, TrainingSettings

ENOUGH_RUNS = 8
"""From so many on, or as many as were trained on, new runs replace all that earlier ones showed."""


def recalibrated(model: Model, recordings: Sequence[Recording], lineup: LineupSettings) -> Model:
    """Return the model with the same network, and all else from these recordings."""
    earlier, manifest, inputs = model, model.manifest, model.manifest.inputs
    if manifest.is_format_1 or not model.graph:
        raise TrainingError("this model has no calibration that can be refitted; use `train`")
    for recording in recordings:
        if model.was_trained_on(recording.fingerprint(), lineup):
            raise TrainingError(f"{recording.path} was trained on, and would flatter; leave it out")
    settings = TrainingSettings(
        lineup=lineup, symmetries=inputs.symmetries, relative=inputs.is_relative
    )
    dataset = build_dataset(recordings, settings, like=inputs)
    floors = FLOORS if manifest.tracking else (0.0,)
    held, found = calibrated_on(_held(model, dataset.runs), inputs, floors)
    changes = {
        "recordings": manifest.summary.recordings | dataset.names,
        "caveats": dataset.caveats,
    }
    manifest = manifest.model_copy(update={"summary": manifest.summary.model_copy(update=changes)})
    model = replace(
        model, manifest=manifest, calibration=model.calibration.with_scale_of(found.calibration)
    )
    if len(recordings) >= min(len(earlier.manifest.summary.recordings), ENOUGH_RUNS):
        return finished(model, dataset, held, partial(_held, model))
    # So few runs may all be lucky. They can show that the errors have grown, but not the reverse.
    distances = ellipsoids(
        held.errors(), np.add(*scaled_terms(earlier.calibration, held.terms)), inputs.axes
    ).distances
    growth = max(np.quantile(distances, COVERAGE) / chdtri(len(inputs.axes), 1 - COVERAGE), 1.0)
    before = earlier.calibration
    grown = before._replace(
        coefficients=before.coefficients + np.array([np.log(growth), 0, 0]),
        floor=growth * before.floor,
    )
    fitted = finished(
        replace(model, calibration=grown), dataset, held, partial(_held, model), may_narrow=False
    )
    return _pooled(earlier, fitted, growth)


def _pooled(earlier: Model, fitted: Model, growth: float) -> Model:
    """Return the second with the first's held-out results too, at so many times their variance."""

    def both(old: Holdout, new: Holdout) -> Holdout:
        new = new._replace(groups=new.groups + old.groups.max() + 1)
        old = old._replace(errors=growth**0.5 * old.errors, covariances=growth * old.covariances)
        return old.joined(new)

    old, new, picks = earlier.picks, fitted.picks, None
    if old and new:
        numbers = np.r_[old.numbers, new.numbers + old.numbers[-1] + 1]
        picks = Picks(
            both(old.frames, new.frames),
            numbers,
            np.r_[old.seconds, new.seconds],
            np.r_[old.every, new.every],
        )
    manifest = fitted.manifest.model_copy(
        update={"predictive": _grown(earlier.manifest.predictive, growth)}
    )
    return replace(
        fitted, manifest=manifest, holdout=both(earlier.holdout, fitted.holdout), picks=picks
    )


def _grown(predictive: Predictive, growth: float) -> Predictive:
    if not predictive.head:
        return predictive
    sizes = tuple(size + np.log(growth) / 2 for size in predictive.head.sizes)
    return predictive.model_copy(
        update={"head": predictive.head.model_copy(update={"sizes": sizes})}
    )


def _held(model: Model, runs: Sequence[Run]) -> Held:
    """Only the frames with a truth are kept, so that a long recording takes no more memory."""
    manifest, inputs, kept, contexts = model.manifest, model.manifest.inputs, [], []
    track = Steps(inputs, manifest.odometry) if manifest.odometry else track_for(manifest)
    network = Network(open_engine(model, "cpu"))
    for run in runs:
        targets = run.targets(inputs)
        for rows, features in tracked(track, run.frames, chunk_size(inputs)):
            known = np.isfinite(targets[rows, 0]) & ~features.contexts["is_refused"]
            own = vars(network(features)) | {"truth": targets[rows], "groups": run.groups[rows]}
            kept.append({name: values[known] for name, values in own.items()})
            contexts.append(features.contexts[known])
    found = {name: np.concatenate([part.pop(name) for part in kept]) for name in list(kept[0])}
    truth, groups = found.pop("truth"), found.pop("groups")
    held = Held(joined(contexts), Terms(**found), truth, groups)
    return held._replace(truth=inputs.symmetry().nearest(truth, held.poses()))

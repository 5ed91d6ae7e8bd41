"""Fit a model's calibration, limits and threshold anew, to runs that it has not seen. No torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.core.calibration import Terms
from evidential_pose.errors import TrainingError
from evidential_pose.learning.dataset import Run, build_dataset
from evidential_pose.learning.finish import finished
from evidential_pose.learning.fit_normal import served
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on, holdout_of
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.model.file import Model
from evidential_pose.recordings import Recording
from evidential_pose.settings import LineupSettings, TrainingSettings


def recalibrated(model: Model, recordings: Sequence[Recording], lineup: LineupSettings) -> Model:
    """Return the model with the same network, and all else from these recordings."""
    manifest, inputs = model.manifest, model.manifest.inputs
    if manifest.format_version == 1 or not model.graph:
        raise TrainingError("this model has no calibration that can be refitted; use `train`")
    for recording in recordings:
        if model.was_trained_on(recording.fingerprint(), lineup):
            raise TrainingError(f"{recording.path} was trained on, and would flatter; leave it out")
    settings = TrainingSettings(
        lineup=lineup, symmetries=inputs.symmetries, relative=inputs.is_relative
    )
    dataset, symmetry = build_dataset(recordings, settings, like=inputs), inputs.symmetry()
    held = [_held(model, runs) for runs in (dataset.runs, dataset.set_aside) if runs]
    floors = FLOORS if manifest.tracking else (0.0,)
    held[0], (found, predictive, _) = calibrated_on(held[0], inputs, floors)
    kept = ("familiar", "fallback", "usual_residual")
    calibration = found._replace(**{name: getattr(model.calibration, name) for name in kept})
    head = fit_miss_head(holdout_of(held[:1], calibration, symmetry), predictive, symmetry)
    holdout, summary = holdout_of(held, calibration, symmetry), manifest.summary
    constant = np.reshape(summary.constant_covariance, (6, 6))
    changes = {"recordings": summary.recordings | dataset.names, "caveats": dataset.caveats}
    manifest = manifest.model_copy(
        update={
            "predictive": predictive.model_copy(update={"head": head}),
            "normal": holdout.normal(constant, predictive, bool(manifest.tracking)),
            "summary": summary.model_copy(update=changes),
        }
    )
    model = replace(model, manifest=manifest, calibration=calibration, holdout=holdout)
    return finished(model, dataset, held[0])


def _held(model: Model, runs: Sequence[Run]) -> Held:
    """Only the frames with a truth are kept, so that a long recording takes no more memory."""
    inputs, symmetry, kept = model.manifest.inputs, model.manifest.inputs.symmetry(), []
    for run, parts in zip(runs, served(model, runs), strict=True):
        targets = run.targets(inputs)
        for part in parts:
            known = np.isfinite(targets[part.rows, 0])
            rows, found = part.rows[known], part.predictions["pose"][known]
            own = {"places": part.places[known], "groups": run.groups[rows]}
            own["truth"] = symmetry.nearest(targets[rows], found)
            kept.append(own | {name: values[known] for name, values in part.outputs.items()})
    joined = {name: np.concatenate([part.pop(name) for part in kept]) for name in list(kept[0])}
    places, truth, groups = (joined.pop(name) for name in ("places", "truth", "groups"))
    return Held(places, Terms(**joined), truth, groups)

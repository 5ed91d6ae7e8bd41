"""Fit a model's calibration, limits and threshold anew, to runs that it has not seen. No torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.core.engines import open_engine
from evidential_pose.core.features import chunk_size, tracked
from evidential_pose.core.network import Network, Terms
from evidential_pose.core.parts import track_for
from evidential_pose.errors import TrainingError
from evidential_pose.learning.dataset import Run, build_dataset
from evidential_pose.learning.finish import finished
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on
from evidential_pose.model.file import Model
from evidential_pose.odometry.steps import Steps
from evidential_pose.recordings import Recording
from evidential_pose.records import joined
from evidential_pose.settings import LineupSettings, TrainingSettings


def recalibrated(model: Model, recordings: Sequence[Recording], lineup: LineupSettings) -> Model:
    """Return the model with the same network, and all else from these recordings."""
    manifest, inputs = model.manifest, model.manifest.inputs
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
    kept = {
        name: getattr(model.calibration, name)
        for name in ("familiar", "fallback", "usual_residual")
    }
    changes = {
        "recordings": manifest.summary.recordings | dataset.names,
        "caveats": dataset.caveats,
    }
    manifest = manifest.model_copy(update={"summary": manifest.summary.model_copy(update=changes)})
    model = replace(model, manifest=manifest, calibration=found.calibration._replace(**kept))
    set_aside = _held(model, dataset.set_aside) if dataset.set_aside else None
    return finished(model, dataset, held, set_aside)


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

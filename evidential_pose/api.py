"""The command line's jobs as functions."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from evidential_pose.engines import resolve_device
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.evaluation import Evaluation
from evidential_pose.evaluation.metrics import figures
from evidential_pose.evaluation.scored import pool, score_frames
from evidential_pose.files import PathLike
from evidential_pose.inputs.description import Sources
from evidential_pose.model_file import Model
from evidential_pose.predictor import Predictor
from evidential_pose.recordings import Recording, read_recording
from evidential_pose.settings import TakeoverSettings, TrainingSettings
from evidential_pose.takeover.risk import box_matrix

logger = logging.getLogger("evidential_pose")


def _paths(recordings: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = (
        [recordings]
        if isinstance(recordings, str) or not isinstance(recordings, Sequence)
        else recordings
    )
    if not paths:
        raise RecordingError("no recording was given; name at least one")
    return [Path(path) for path in paths]


def _read(path: PathLike, sources: Sources | None, **options: Any) -> Recording:
    recording = read_recording(path, sources, **options)
    for note in recording.notes:
        logger.warning("%s: %s", path, note)
    return recording


def train(
    recordings: PathLike | Sequence[PathLike],
    settings: TrainingSettings | None = None,
    *,
    sources: Sources | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Model:
    """Train and calibrate a model on recordings that have a reference pose."""
    device = resolve_device(device)
    settings = settings or TrainingSettings()
    runs = [_read(path, sources, image_size=settings.image_size) for path in _paths(recordings)]
    from evidential_pose.training.dataset import build_dataset

    dataset = build_dataset(runs, settings.max_reference_gap)
    from evidential_pose.training.pipeline import train_model

    shape = "training {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1.001, bar_format=shape, disable=not progress, mininterval=0.5) as bar:
        return train_model(dataset, settings, device, bar.update)


def predict(
    model: Model,
    recording: PathLike,
    settings: TakeoverSettings | None = None,
    *,
    sources: Sources | None = None,
    device: str = "auto",
) -> Estimates:
    """Return what the node would have published for a recording. No reference is needed."""
    frames = _read(recording, sources, like=model.manifest.inputs, reference=False).frames
    return Predictor(model, settings, device).run(frames)


def evaluate(
    model: Model,
    recordings: PathLike | Sequence[PathLike],
    settings: TakeoverSettings | None = None,
    *,
    sources: Sources | None = None,
    device: str = "auto",
) -> Evaluation:
    """Score a model on recordings that have a reference pose."""
    predictor, manifest = Predictor(model, settings, device), model.manifest
    box = box_matrix(predictor.settings.tolerance)
    parts, warnings, frames = [], [], 0
    paths = _paths(recordings)
    for path in paths:
        recording = _read(path, sources, like=manifest.inputs)
        truth = recording.reference_poses(manifest.inputs.max_reference_gap)
        parts.append(score_frames(recording, predictor.run(recording.frames), truth, box))
        frames += int(np.isfinite(truth[:, 0]).sum())
        if recording.fingerprint() in manifest.summary.recordings:
            warnings.append(f"{path} was trained on, so these figures flatter the model")
    scored, constant = pool(parts), np.reshape(manifest.summary.constant_covariance, (6, 6))
    return Evaluation(list(map(str, paths)), figures(scored, frames, constant), warnings, scored)

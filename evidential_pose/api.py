"""The command line's jobs as functions. Each imports only what it needs."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evidential_pose.core.depth.mesh import load_mesh
from evidential_pose.core.engines import resolve_device
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates, Stream
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.geometry.symmetry import Symmetry
from evidential_pose.model.file import Model
from evidential_pose.model.inputs import Sources
from evidential_pose.predictor import Predictor
from evidential_pose.recordings import Recording, read_recording
from evidential_pose.recordings.recording import DEPTH
from evidential_pose.settings import LineupSettings, TakeoverSettings, Tolerance, TrainingSettings

if TYPE_CHECKING:
    from torch import nn

    from evidential_pose.evaluation.evaluation import Evaluation

Recordings = PathLike | Sequence[PathLike]
logger = logging.getLogger("evidential_pose")


def _paths(recordings: Recordings) -> list[Path]:
    if isinstance(recordings, str) or not isinstance(recordings, Sequence):
        return [Path(recordings)]
    if not recordings:
        raise RecordingError("no recording was given; name at least one")
    return [Path(path) for path in recordings]


def _told(recording: Recording) -> Recording:
    for note in recording.notes:
        logger.warning("%s: %s", recording.path, note)
    return recording


def _read(
    path: Path,
    sources: Sources | None,
    mesh: str | Path | None,
    mesh_scale: float,
    symmetries: Sequence[Symmetry],
    **options: Any,
) -> Recording:
    """Read a recording with its reference, which may be the depth."""
    if not sources or sources.reference != DEPTH:
        return read_recording(path, sources, for_mesh=bool(mesh), **options)
    if not mesh:
        raise RecordingError("--reference depth needs the part's mesh; name it with --mesh")
    from evidential_pose.learning.depth_reference import with_depth_reference

    recording = read_recording(path, sources, reference=False, for_mesh=True, **options)
    return with_depth_reference(recording, mesh, mesh_scale, symmetries)


def train(
    recordings: Recordings,
    settings: TrainingSettings | None = None,
    *,
    sources: Sources | None = None,
    backbone: "PathLike | nn.Module | None" = None,
    device: str = "auto",
    progress: bool = True,
    mesh: str | Path | None = None,
    mesh_scale: float = 1.0,
) -> Model:
    """Train and calibrate a model on recordings that have a reference pose.

    `backbone` is an image network's name on the Hugging Face hub, its folder, or any module.
    With a `mesh`, the model learns how far to believe its fit to the depth, or with
    `Sources(reference="depth")` takes that fit as the reference.
    """
    from tqdm import tqdm

    from evidential_pose.learning.dataset import build_dataset

    settings, device = settings or TrainingSettings(), resolve_device(device)
    name = "" if backbone is None else type(backbone).__name__
    if isinstance(backbone, str | os.PathLike):
        name = Path(backbone).resolve().name
    side = settings.image_side(bool(name))
    is_fitted = not (sources and sources.reference == DEPTH)  # No fit can be judged by itself.
    triangles = load_mesh(mesh, mesh_scale) if mesh and is_fitted else None
    part = mesh, mesh_scale, settings.symmetries
    runs = [
        _told(_read(path, sources, *part, image_size=side, for_backbone=bool(name)))
        for path in _paths(recordings)
    ]
    dataset = build_dataset(runs, settings, backbone=name)
    from evidential_pose.learning.pipeline import train_model

    shape = "training {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1.001, bar_format=shape, disable=not progress, mininterval=0.5) as bar:
        return train_model(dataset, settings, device, bar.update, backbone, triangles)


def calibrate(
    model: Model,
    recordings: Recordings,
    *,
    sources: Sources | None = None,
    lineup: LineupSettings | None = None,
    mesh: str | Path | None = None,
    mesh_scale: float = 1.0,
) -> Model:
    """Return the model with its calibration and threshold refitted to new runs. Needs no torch."""
    from evidential_pose.learning.recalibrate import recalibrated

    like = model.manifest.inputs
    part = mesh, mesh_scale, like.symmetries
    runs = [_told(_read(path, sources, *part, like=like)) for path in _paths(recordings)]
    return recalibrated(model, runs, lineup or lineup_for(model))


def frames_for(
    model: Model, recording: PathLike, sources: Sources | None, for_mesh: bool = False
) -> Frames:
    """Read the streams that a model takes, and the depth for a mesh."""
    like = model.manifest.inputs
    found = read_recording(recording, sources, like=like, reference=False, for_mesh=for_mesh)
    return _told(found).frames


def predict(
    model: Model,
    recording: PathLike,
    settings: TakeoverSettings | None = None,
    *,
    sources: Sources | None = None,
    device: str = "auto",
    stream: Stream = "pose",
    mesh: str | Path | None = None,
    mesh_scale: float = 1.0,
) -> Estimates:
    """Return what the node would have published for a recording. No reference is needed."""
    predictor = Predictor(model, settings, device, mesh=mesh, mesh_scale=mesh_scale)
    return predictor.run(frames_for(model, recording, sources, bool(mesh)), stream)


def lineup_for(model: Model) -> LineupSettings:
    """Return the alignment that the model was trained with, for whole recordings."""
    return model.manifest.lineup.updated({"span": LineupSettings().span})


def evaluate(
    model: Model,
    recordings: Recordings,
    settings: TakeoverSettings | None = None,
    *,
    sources: Sources | None = None,
    lineup: LineupSettings | None = None,
    device: str = "auto",
    watch: float = 3.0,
    mesh: str | Path | None = None,
    mesh_scale: float = 1.0,
) -> "Evaluation":
    """Score a model on recordings, lined up as in training. With no reference, check the camera."""
    from evidential_pose.evaluation.checkup import Checkup
    from evidential_pose.evaluation.picks import PickScoring
    from evidential_pose.evaluation.scoring import Scoring

    # Against the depth's own fit, only what the poses alone support can be scored.
    served, like = None if sources and sources.reference == DEPTH else mesh, model.manifest.inputs
    predictor = Predictor(model, settings, device, mesh=served, mesh_scale=mesh_scale)
    picks = None if like.is_relative else PickScoring(predictor, watch)
    job: Checkup | None = None
    settings = predictor.settings
    for path in _paths(recordings):
        recording = _read(path, sources, mesh, mesh_scale, like.symmetries, like=like)
        if not job and recording.reference:
            job = Scoring(model, settings, lineup or lineup_for(model), like.is_relative, picks)
        job = job or Checkup(model, settings.tolerance)
        job.add(recording, predictor.stream(recording.frames))
    assert job
    return job.result()


def evaluate_topic(
    topic: str,
    recordings: Recordings,
    tolerance: Tolerance | None = None,
    *,
    reference: str | None = None,
    lineup: LineupSettings | None = None,
    relative: bool = False,
    fusion_horizon: int = TakeoverSettings().fusion_horizon,
) -> "Evaluation":
    """Score the covariance on a recorded topic: its pose's, or with `relative` its twist's."""
    from evidential_pose.evaluation.recorded import read_recorded
    from evidential_pose.evaluation.scoring import Scoring

    settings = TakeoverSettings(tolerance=tolerance or Tolerance(), fusion_horizon=fusion_horizon)
    scoring = Scoring(None, settings, lineup or LineupSettings(), relative)
    for path in _paths(recordings):
        scoring.add(*read_recorded(path, topic, reference, settings.tolerance, relative))
    return scoring.result()

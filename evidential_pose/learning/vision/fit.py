"""Run a backbone over the recordings once, and let held-out runs say whether it is of use."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from evidential_pose.arrays import Bools, Floats
from evidential_pose.core.features import own_inputs
from evidential_pose.errors import EvidentialPoseError, SettingsError, TrainingError
from evidential_pose.files import PathLike
from evidential_pose.geometry import poses
from evidential_pose.learning.crossfit.folds import FOLDS
from evidential_pose.learning.crossfit.optimise import Advance
from evidential_pose.learning.dataset import Dataset, Run, gathered
from evidential_pose.learning.head.public import EvidentialHead
from evidential_pose.learning.manifolds import SE3
from evidential_pose.learning.vision.encoder import ImageEncoder
from evidential_pose.learning.vision.pretrained import Pretrained
from evidential_pose.learning.vision.readout import Readout, cross_fitted
from evidential_pose.limits import MAX_MODEL_BYTES
from evidential_pose.model.inputs import InputDescription
from evidential_pose.settings import TrainingSettings

BATCH = 16
READOUT_FOLDS = 12
"""They cost little, and the fewer runs each leaves out, the more it is like the final fit."""
LEAST_CORRELATION = 0.2
"""With what the features leave of some held-out error. Less is not worth a backbone's time."""
OVERFITTED = 1.2
"""The ratio of held-out to training error from which a readout flatters itself."""
WILD = 0.08
"""This share of the errors is clipped at each end. A few flips would drown all the others."""
TUNED_ROWS, TUNING_STEPS = 2000, 300
BACKBONE_RATE, HEAD_RATE = 3e-4, 3e-3


class Vision(nn.Module):
    """An image encoder and a ridge regression, whose outputs are inputs of the pose network."""

    def __init__(self, encoder: ImageEncoder, readout: Readout) -> None:
        super().__init__()
        self.encoder, self.readout = encoder, readout

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = self.readout(*self.encoder(inputs))
        return found


def _network(backbone: PathLike | nn.Module, inputs: InputDescription) -> nn.Module:
    """Return a copy of a user's module, or the pretrained network of this name."""
    if isinstance(backbone, nn.Module):
        network = copy.deepcopy(backbone)
    elif inputs.image and inputs.image.kind != "depth":
        network = Pretrained(str(backbone))
    else:
        raise TrainingError(f"{backbone} takes colour or grey images; name them with --image")
    if 4 * sum(weights.numel() for weights in network.parameters()) > 0.9 * MAX_MODEL_BYTES:
        raise TrainingError(f"{inputs.backbone} is too large for a model file; take a smaller one")
    return network


def _batches(
    run: Run, rows: Bools, inputs: InputDescription, device: str
) -> Iterator[dict[str, Tensor]]:
    chosen = np.flatnonzero(rows)
    for start in range(0, len(chosen), BATCH):
        found = own_inputs(run.frames.select(chosen[start : start + BATCH]), inputs)
        yield {name: torch.as_tensor(values, device=device) for name, values in found.items()}


def _folds(runs: list[Run], count: int = READOUT_FOLDS) -> Tensor:
    groups = np.concatenate([run.groups[run.known] for run in runs])
    return torch.from_numpy(np.unique(groups, return_inverse=True)[1] % count)


def _wanted(runs: list[Run], inputs: InputDescription) -> Floats:
    """Return the (n, 7) true poses, or else the input's errors as poses."""
    symmetry = inputs.symmetry()
    if inputs.takes_pose:
        errors = np.concatenate([run.errors(symmetry)[run.known] for run in runs])
        return poses.moved(poses.IDENTITY, errors)
    return gathered(np.concatenate([run.truth[run.known] for run in runs]), symmetry)


def _targets(runs: list[Run], inputs: InputDescription) -> Tensor:
    """Return what the readout predicts: the pose, or the input's error and its two log sizes."""
    wanted = _wanted(runs, inputs)
    if inputs.takes_pose:
        errors = poses.error(wanted, poses.IDENTITY)
        sizes = np.linalg.norm(errors.reshape(-1, 2, 3), axis=2)
        both = np.c_[np.log(sizes + np.median(sizes, 0) / 2 + 1e-9), errors]
        found = torch.from_numpy(both.clip(*np.quantile(both, [WILD, 1 - WILD], 0)))
    else:
        found = SE3().embed(torch.from_numpy(wanted))
    return ((found - found.mean(0)) / (found.std(0) + 1e-9)).float()


def _tuned(encoder: ImageEncoder, dataset: Dataset, effort: float, device: str) -> list[Run]:
    """Train the backbone on one fold, and return the runs without it: its errors would flatter."""
    runs, inputs = dataset.runs, dataset.description
    taken = (_folds(runs, FOLDS) == 0).numpy()
    used = taken & (np.cumsum(taken) % (1 + taken.sum() // TUNED_ROWS) == 0)
    targets = torch.as_tensor(_wanted(runs, inputs)[used], device=device)
    crops: list[Tensor] = []
    rest, ends = [], np.cumsum([run.known.sum() for run in runs])[:-1]
    for run, own, shown in zip(runs, np.split(taken, ends), np.split(used, ends), strict=True):
        places, truth = np.flatnonzero(run.known), run.truth.copy()
        rows = np.isin(np.arange(len(truth)), places[shown])
        crops += map(encoder.view, _batches(run, rows, inputs, device))
        truth[places[own]] = np.nan
        rest.append(run._replace(truth=truth))
    x = torch.cat(crops)
    head = EvidentialHead(encoder.embedding(x[:1]).shape[1], targets).to(device)
    own_weights = [w for w in encoder.parameters() if w.requires_grad]
    optimiser = torch.optim.AdamW(head.parameters(), HEAD_RATE)
    optimiser.add_param_group({"params": own_weights, "lr": BACKBONE_RATE})
    for _ in range(round(TUNING_STEPS * effort)):
        batch = torch.randint(len(x), (BATCH,), device=device)
        optimiser.zero_grad()
        head.loss(encoder.embedding(x[batch]), targets[batch]).backward()
        optimiser.step()
    return [run for run in rest if run.known.any()]


@torch.no_grad()
def _check(encoder: ImageEncoder, dataset: Dataset, device: str) -> None:
    """Try the backbone on the first frames, and see whether it has noise of its own."""
    run = dataset.runs[0]
    inputs = next(_batches(run, run.known, dataset.description, device))
    shape = tuple(encoder.view(inputs).shape)
    try:
        found = encoder.embedding(encoder.view(inputs))
    except EvidentialPoseError:
        raise
    except Exception as error:  # It is the user's code.
        raise SettingsError(f"the backbone fails on an input of shape {shape}: {error}") from error
    if found.dim() != 2 or len(found) != shape[0] or not found.isfinite().all():
        raise SettingsError("the backbone must give finite vectors, tokens or a feature map")
    encoder.is_noisy = bool(encoder.is_noisy and encoder(inputs)[1].any())


def _helps(readout: Readout, targets: Tensor, runs: list[Run]) -> bool:
    """Say whether the look tells of held-out errors what the features do not."""
    own = [run.frames.features[run.known] for run in runs if run.frames.features is not None]
    if own:
        ranks = torch.from_numpy(np.concatenate(own)).argsort(0).argsort(0) / len(targets) - 0.5
        targets = targets - cross_fitted(ranks, targets, _folds(runs))[1]
    best = nn.functional.cosine_similarity(targets, readout.held_out, 0).max()
    return bool(best > max(LEAST_CORRELATION, 3 / len(targets) ** 0.5))


def fit_vision(
    backbone: PathLike | nn.Module,
    dataset: Dataset,
    settings: TrainingSettings,
    device: str,
    advance: Advance,
) -> tuple[Vision | None, Dataset]:
    """Return the encoder and readout, and the runs with their numbers in place of the images."""
    inputs = dataset.description
    encoder = ImageEncoder(_network(backbone, inputs), inputs, settings.image_side(True))
    encoder.to(device).eval().float()
    _check(encoder, dataset, device)
    runs = (
        _tuned(encoder, dataset, settings.effort, device)
        if settings.tune_backbone
        else dataset.runs
    )
    every, parts = [*runs, *dataset.set_aside], []
    counts = [int(run.known.sum()) for run in every]
    with torch.no_grad():
        for run in every:
            for batch in _batches(run, run.known, inputs, device):
                parts.append(torch.stack(encoder(batch)).cpu())
                advance(parts[-1].shape[1] / sum(counts))
    mean, variance = torch.cat(parts, 1)
    targets = _targets(runs, inputs)
    readout = Readout(mean[: len(targets)], targets, _folds(runs))
    found = {name: values.numpy() for name, values in readout(mean, variance).items()}
    # The head must learn how far the look can be believed on frames that are new to it. Where
    # that is no less, the folds' slight differences would only pass for novelty.
    looks = np.stack([readout.held_out.numpy(), found["look"][: len(targets)]])
    new, old = np.square(looks - targets.numpy()).mean(1)
    found["look"][: len(targets)] = np.where(new > OVERFITTED * old, *looks)
    embeddings = np.zeros(
        len(mean), [(name, "f4", values.shape[1:]) for name, values in found.items()]
    )
    for name, values in found.items():
        embeddings[name] = values
    is_used = not (inputs.image and inputs.takes_pose) or _helps(readout, targets, runs)
    seen = []
    for run, own in zip(every, np.split(embeddings, np.cumsum(counts)[:-1]), strict=True):
        # A frame with no truth only feeds the track, and takes the numbers of the one before.
        rows = (np.cumsum(run.known) - 1).clip(0)
        frames = replace(
            run.frames, images=None, intrinsics=None, embeddings=own[rows] if is_used else None
        )
        seen.append(run._replace(frames=frames))
    dataset = dataset._replace(runs=seen[: len(runs)], set_aside=seen[len(runs) :])
    if is_used:
        return Vision(encoder.cpu(), readout), dataset
    return None, dataset._replace(description=inputs.without_image())

"""From recordings to training rows, through the same input stream that the node uses."""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose import poses
from evidential_pose.arrays import NS_PER_SECOND, Floats, Ints
from evidential_pose.errors import TrainingError
from evidential_pose.inputs.description import InputDescription
from evidential_pose.inputs.images import ImageFormat
from evidential_pose.inputs.stream import NEAR_ORIGIN, InputStream
from evidential_pose.inputs.symmetry import SymmetryGroup
from evidential_pose.limits import MAX_IMAGE_SIDE
from evidential_pose.lineup.lineup import CAVEATS, Lined, advice, line_up
from evidential_pose.recordings import Recording
from evidential_pose.recordings.recording import feature_keys
from evidential_pose.settings import LineupSettings, TrainingSettings

MIN_FRAMES = 100
MAX_FRAMES, MAX_NUMBERS = 100_000, 250_000_000
"""Beyond either, evenly spaced frames are trained on; each still has its whole history."""
logger = logging.getLogger("evidential_pose")


class Dataset(NamedTuple):
    """Usable frames that have a reference."""

    description: InputDescription
    rows: Floats
    reference: Floats
    recordings: Ints
    """The number of each row's recording."""
    names: dict[str, str]
    """The recordings' names by fingerprint."""
    caveats: tuple[str, ...]


def build_dataset(recordings: Sequence[Recording], settings: TrainingSettings) -> Dataset:
    """Screen the frames and pair them with the reference."""
    # A recording given twice would sit in two folds, and flatter the calibration.
    unique = {recording.fingerprint(): recording for recording in recordings}
    recordings = list(unique.values())
    symmetry = SymmetryGroup(settings.symmetries)
    lined = _line_up_all(recordings, settings.lineup, symmetry)
    truths = [line.truth for line in lined]
    description = _describe(recordings, np.concatenate(truths))
    description = description.model_copy(update={"symmetries": settings.symmetries})
    size, known = InputStream(description).row_size, sum(np.isfinite(t[:, 0]).sum() for t in truths)
    stride = int(-(-known // min(MAX_FRAMES, MAX_NUMBERS // size)))
    rows = np.empty((known // stride + len(recordings) + 1, size))
    kept, count = [], 0
    for recording, truth in zip(recordings, truths, strict=True):
        stream, usable = InputStream(description), np.isfinite(truth[:, 0])
        usable &= (np.cumsum(usable) - 1) % stride == 0
        for index, frame in enumerate(recording.frames):
            if stream.push(frame, rows[count]):
                usable[index] = False
            count += int(usable[index])
        kept.append(truth[usable])
    if count < MIN_FRAMES:
        paths = ", ".join(str(recording.path) for recording in recordings)
        raise TrainingError(
            f"{paths}: {count} of {sum(map(len, truths))} frames are usable "
            f"and have a reference, but training needs at least {MIN_FRAMES}; record more"
        )
    sizes = [len(truth) for truth in kept if len(truth)]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return Dataset(
        description,
        rows[:count],
        _targets(
            np.concatenate(kept),
            rows[:count, 2:9] if "pose" in description.types else None,
            symmetry,
        ),
        owners,
        {key: r.path.name for key, r in unique.items()},
        tuple(note for note in CAVEATS if any(note in line.notes for line in lined)),
    )


def _targets(truth: Floats, given: Floats | None, symmetry: SymmetryGroup) -> Floats:
    """Return the look-alikes of the truth that lie nearest to the input, or else to each other."""
    if symmetry.is_trivial:
        return truth
    if given is None:
        return symmetry.nearest(truth, poses.robust_mean(symmetry.nearest(truth, truth[0])))
    truth = symmetry.nearest(truth, given)
    if symmetry.free_axis is None:
        return truth
    # The error about a free axis is exactly zero, and fitting that would swamp the other five.
    size = np.median(np.linalg.norm(poses.error(truth, given)[:, 3:], axis=1))
    turns = np.random.default_rng(0).normal(0, size / 2, (len(truth), 1)) * symmetry.free_axis
    return poses.compose(truth, poses.moved(poses.IDENTITY, np.c_[0 * turns, turns]))


def _line_up_all(
    recordings: Sequence[Recording], settings: LineupSettings, symmetry: SymmetryGroup
) -> list[Lined]:
    """Line each recording up. Refuse where a third of the frames would teach an offset as noise."""
    lined = [line_up(recording, settings, symmetry) for recording in recordings]
    pairs = list(zip(recordings, lined, strict=True))
    spoiled = [pair for pair in pairs if any(finding.serious for finding in pair[1].findings)]
    if 3 * sum(len(line.truth) for _, line in spoiled) > sum(len(line.truth) for line in lined):
        recording, line = spoiled[0]
        raise TrainingError(
            f"{recording.path}: {advice(line.findings, settings)}, "
            "or --align none to learn it as noise"
        )
    for recording, (_, findings, notes) in pairs:
        for note in [*notes, *([advice(findings, settings)] if findings else [])]:
            logger.warning("%s: %s", recording.path, note)
    return lined


def _describe(recordings: Sequence[Recording], truth: Floats) -> InputDescription:
    first = recordings[0]
    frame_ids = {r.frame_id: r for r in recordings if r.frame_id}
    if len(frame_ids) > 1:
        found = ", ".join(f"{name!r} in {r.path}" for name, r in frame_ids.items())
        raise TrainingError(
            f"the poses are in different frames ({found}); train one model for each"
        )
    for other in recordings:
        if _inputs_of(other) != _inputs_of(first):
            raise TrainingError(
                f"{first.path} has {_inputs_of(first)}, but {other.path} has {_inputs_of(other)}; "
                "make them alike, or leave a stream out with --features none"
            )
    gaps = np.concatenate([np.diff(r.frames.stamps_ns) for r in recordings]) / NS_PER_SECOND
    gaps = gaps[gaps > 0]
    if not len(gaps):
        raise TrainingError(f"the stamps in {first.path} never advance; stamp each frame")
    period = float(np.median(gaps))
    return InputDescription(
        sources=first.sources,
        types=first.types,
        feature_names=first.feature_names,
        image=_image_format(first),
        frame_id=next(iter(frame_ids), ""),
        period=period,
        longest_gap=max(20 * period, float(np.quantile(gaps, 0.995))),
        far_from_origin=not (np.linalg.norm(truth[:, :3], axis=1) < NEAR_ORIGIN).any(),
        frozen_after=_frozen_after(recordings),
    )


def _image_format(recording: Recording) -> ImageFormat | None:
    images = recording.frames.images
    return None if images is None else ImageFormat.of(images[0], MAX_IMAGE_SIDE)


def _inputs_of(recording: Recording) -> str:
    names = recording.feature_names
    listed = f" {', '.join(feature_keys(names))}" if any(names) else ""
    details = {
        "features": f"{len(names)} features{listed}",
        "image": f"images ({_image_format(recording)})",
    }
    return " and ".join(details.get(role, role) for role in recording.types)


def _frozen_after(recordings: Sequence[Recording]) -> int | None:
    """Return how many identical frames are too many, or None if the estimator often repeats."""
    runs = []
    for recording in recordings:
        values = recording.frames.leading_values
        values = values[values[:, :3].any(1)] if "pose" in recording.types else values
        repeated = (values[1:] == values[:-1]).all(1).tolist()
        runs += [1 + len(list(run)) for same, run in itertools.groupby(repeated) if same]
    total = sum(len(recording.frames) for recording in recordings)
    if sum(runs) < 0.2 * total:
        return max(5, 2 * int(np.median(runs or [1])))
    return None if max(runs) > 100 else 2 * max(runs)

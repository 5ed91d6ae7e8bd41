"""From recordings to runs with a truth, through the same validator that the node uses."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats, Ints
from evidential_pose.core.assumptions import names_a_robot
from evidential_pose.core.repeats import Repeats
from evidential_pose.core.validate import Validator, watched
from evidential_pose.errors import TrainingError
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry import poses
from evidential_pose.geometry.planar import is_planar
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.learning.crossfit.folds import split_into_blocks
from evidential_pose.limits import MAX_CROPPED_SIDE, NEAR_ORIGIN
from evidential_pose.model.images import Crop, ImageFormat
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.manifest import Caveat
from evidential_pose.model.reported import ReportedCovariance
from evidential_pose.odometry.steps import SHORTEST
from evidential_pose.reasons import NO_REASON, Reason
from evidential_pose.recordings import Recording
from evidential_pose.recordings.alignment.findings import advice
from evidential_pose.recordings.alignment.reference import Aligned, align_reference
from evidential_pose.recordings.recording import STILL, feature_keys
from evidential_pose.settings import TrainingSettings

MIN_FRAMES = 100
MAX_FRAMES, MAX_NUMBERS = 100_000, 250_000_000
"""Beyond either, evenly spaced blocks are trained on; each still has its whole history."""
MAX_EMBEDDED = 10_000
"""The same for images that pass through a backbone."""
BLOCK = 256
"""Frames in a row that are kept together, so that they show how errors hang together in time."""
GROSS, MIN_GROSS = 10.0, 1e-4
"""An error this many times both the usual one and its own step is no noise. The least is for
axes that have no error at all."""
MAX_SET_ASIDE = 0.15
"""Of the frames. Any more, and such runs are what this estimator is like."""
MISS = np.repeat([10.0, 1.5], 3)
"""An error beyond any tolerance."""
LEAST_FROZEN = 5
"""Like frames in a row."""
MEASURED = 20_000
"""About this many frames are enough to set a limit by."""
logger = logging.getLogger("evidential_pose")


class Run(NamedTuple):
    """The frames of one recording that pass the validator."""

    frames: Frames
    truth: Floats
    """NaN where a frame only feeds the track."""
    groups: Ints
    """Frames of one group are held out together."""

    @property
    def known(self) -> Bools:
        """Which frames are trained on."""
        return np.isfinite(self.truth[:, 0])

    @property
    def given(self) -> Floats:
        """The estimator's poses."""
        assert self.frames.poses is not None
        return self.frames.poses

    def errors(self, symmetry: SymmetryGroup) -> Floats:
        """Return the (n, 6) errors of those poses."""
        return poses.error(symmetry.nearest(self.truth, self.given), self.given)

    def targets(self, inputs: InputDescription) -> Floats:
        """Return the truth, or for odometry each true pose in the frame of the one before."""
        if not inputs.is_relative:
            return self.truth
        return np.concatenate([np.full((1, 7), np.nan), poses.steps(self.truth)])

    def select(self, rows: slice | Bools) -> "Run":
        """Return some of the frames."""
        return Run(self.frames.select(rows), self.truth[rows], self.groups[rows])


class Dataset(NamedTuple):
    """What there is to train on."""

    description: InputDescription
    runs: list[Run]
    set_aside: list[Run]
    """Runs that are wrong throughout. They are not learned as noise."""
    names: dict[str, str]
    """The recordings' names by fingerprint."""
    caveats: tuple[Caveat, ...]
    names_a_robot: bool
    """The messages say that the poses are a robot's."""
    unconfirmed: Sequence[Run] = ()
    """For each run, a copy whose truth is a `MISS` where the depth, as reference, left it open."""
    reference_bias: Floats | None = None
    """The (6,) variances of that reference's own bias."""

    def for_the_flag(self) -> list[Run]:
        """Return the runs with those misses. They are never learned from."""
        pairs = zip(self.runs, self.unconfirmed, strict=False)
        both = [b._replace(truth=np.where(a.known[:, None], a.truth, b.truth)) for a, b in pairs]
        return both or self.runs


def beginnings(runs: Sequence[Run]) -> list[Run]:
    """Return the same share of each run's frames with a truth, so that there are few enough."""
    share, parts = min(1.0, MEASURED / sum(len(run.frames) for run in runs)), []
    for run in runs:
        rows = np.flatnonzero(run.known)
        parts.append(run.select(slice(int(rows[round(share * (len(rows) - 1))]) + 1)))
    return parts


def gathered(truth: Floats, symmetry: SymmetryGroup) -> Floats:
    """Return (n, 7) poses, each under the symmetry rotation that brings it nearest to the rest."""
    return symmetry.nearest(truth, poses.robust_mean(symmetry.nearest(truth, truth[0])))


def build_dataset(
    recordings: Sequence[Recording],
    settings: TrainingSettings,
    like: InputDescription | None = None,
    backbone: str = "",
) -> Dataset:
    """Validate the frames, as a model of these inputs would if one is given, and add the truth."""
    # A recording given twice would sit in two folds, and flatter the calibration.
    unique = {recording.fingerprint(): recording for recording in recordings}
    recordings = list(unique.values())
    if settings.relative:
        _check_relative(recordings, settings)
    aligned = _align_all(recordings, settings)
    truth = np.concatenate([line.truth for line in aligned])
    description = like or _describe(recordings, truth, settings)
    if backbone:
        description = _with_backbone(description, backbone, recordings, settings)
    description = description.model_copy(update={"symmetries": settings.symmetries})
    validated = (
        _validated(r, line.truth, description) for r, line in zip(recordings, aligned, strict=True)
    )
    named = {
        r.path: run for r, run in zip(recordings, validated, strict=True) if run and run.known.any()
    }
    runs = list(named.values())
    count = sum(int(run.known.sum()) for run in runs)
    if count < MIN_FRAMES:
        paths = ", ".join(str(recording.path) for recording in recordings)
        raise TrainingError(
            f"{paths}: {count} of {sum(len(line.truth) for line in aligned)} frames are usable "
            f"and have a reference, but training needs at least {MIN_FRAMES}; "
            + _remedy(recordings, description)
        )
    is_embedded = description.backbone and description.image
    most = MAX_EMBEDDED if is_embedded else MAX_NUMBERS // description.numbers_per_frame
    stride = -(-count // min(MAX_FRAMES, most))
    for run in runs:
        run.truth[(np.cumsum(run.known) - 1) // BLOCK % stride != 0] = np.nan
    owners = np.repeat(np.arange(len(runs)), [run.known.sum() for run in runs])
    groups = split_into_blocks(owners)
    for index, run in enumerate(runs):
        run.groups[run.known] = groups[owners == index]
    is_corrected = description.takes_pose and not settings.relative
    wrong = _wrong_throughout(named, description.symmetry()) if is_corrected else []
    biases = [r.reference_bias for r in recordings if r.reference_bias is not None]
    unconfirmed = [
        _as_misses(r, line, named[r.path], description)
        for r, line in zip(recordings, aligned, strict=True)
        if biases and r.path in named and r.path not in wrong
    ]
    return Dataset(
        description,
        [run for path, run in named.items() if path not in wrong],
        [named[path] for path in wrong],
        {key: r.path.name for key, r in unique.items()},
        tuple(caveat for caveat in Caveat if any(caveat in line.caveats for line in aligned)),
        names_a_robot(next(iter(recordings[0].frames))),
        unconfirmed,
        np.mean(biases, 0) if biases else None,
    )


def _as_misses(recording: Recording, line: Aligned, run: Run, inputs: InputDescription) -> Run:
    """Return the run with a truth only where it is unconfirmed, each in its neighbour's group."""
    assert recording.frames.poses is not None
    truth = np.where(line.unconfirmed[:, None], poses.moved(recording.frames.poses, MISS), np.nan)
    misses, rows = _validated(recording, truth, inputs), np.flatnonzero(run.known)
    assert misses
    neighbours = rows[np.searchsorted(rows, np.arange(len(run.truth))).clip(max=len(rows) - 1)]
    return run._replace(truth=misses.truth, groups=run.groups[neighbours])


def _with_backbone(
    inputs: InputDescription, name: str, recordings: Sequence[Recording], settings: TrainingSettings
) -> InputDescription:
    """Add the backbone, and its crop if the poses can be found in the images."""
    first = recordings[0]
    if settings.relative or not (inputs.image or inputs.feature_names):
        raise TrainingError(
            f"{first.path}: a backbone needs images or features, and no --relative; name --image"
        )
    crop, lens, given = None, first.frames.intrinsics, first.frames.poses
    if lens is not None and given is not None:
        crop = Crop(size=settings.crop_size, intrinsics=lens[0])
        centres = crop.boxes(given[given[:, :3].any(1)], None)[:, :2]
        if (np.abs(centres - 0.5) < 0.5).all(1).mean() < 0.5:
            raise TrainingError(
                f"{first.path}: most poses fall outside the image; give them in the camera's "
                "optical frame, which has z ahead and y down"
            )
    elif inputs.image and given is not None:
        logger.warning("%s has no intrinsics, so the backbone sees the whole image", first.path)
    return inputs.model_copy(update={"backbone": name, "crop": crop})


def _check_relative(recordings: Sequence[Recording], settings: TrainingSettings) -> None:
    for one in recordings:
        is_still = (one.sources.reference or "").startswith(STILL)
        if "pose" not in one.types or "image" in one.types or one.camera_type or is_still:
            raise TrainingError(
                f"{one.path}: --relative takes the robot's poses, a reference for them and any "
                "features; leave a camera out with --camera none"
            )
    if settings.symmetries:
        raise TrainingError("a robot's motion has no symmetries; leave them out with --relative")


def _wrong_throughout(runs: Mapping[Path, Run], symmetry: SymmetryGroup) -> list[Path]:
    """Name the few runs whose error is both huge and steady, as a flipped object's is.

    Nothing in such a run shows its error. A covariance that covered it would be useless in all.
    """
    sizes: dict[Path, Floats] = {}
    steps: dict[Path, Floats] = {}
    for path, run in runs.items():
        if run.known.sum() > 1:
            truth = symmetry.nearest(run.truth, run.given)[run.known]
            off = poses.compose(poses.inverse(run.given[run.known]), truth)
            for found, errors in (
                (sizes, poses.error(off, poses.IDENTITY)),
                (steps, poses.error(off[1:], off[:-1])),
            ):
                found[path] = np.median(np.linalg.norm(errors.reshape(-1, 2, 3), axis=2), 0)
    usual = np.median([*sizes.values()] or [np.full(2, np.inf)], 0)
    wrong = [
        p
        for p, size in sizes.items()
        if (size > GROSS * np.maximum(usual, steps[p]) + MIN_GROSS).any()
    ]
    counts = {path: run.known.sum() for path, run in runs.items()}
    if sum(counts[path] for path in wrong) > MAX_SET_ASIDE * sum(counts.values()):
        return []
    for path in wrong:
        logger.warning(
            "%s: the estimate is steadily off by %.3g m and %.0f degrees, so it is not trained on, "
            "and the flag will not notice such a run; check its reference or its symmetry",
            *(path, sizes[path][0], np.degrees(sizes[path][1])),
        )
    return wrong


def _remedy(recordings: Sequence[Recording], description: InputDescription) -> str:
    """Say why frames are refused, if most are."""
    found = [frame for r in recordings for frame in map(Validator(description), r.frames)]
    refused = [reason for reason in found if isinstance(reason, Reason)]
    if 2 * len(refused) <= len(found):
        return "record more"
    return f"most are refused, as in `{refused[len(refused) // 2]}`"


def _validated(recording: Recording, truth: Floats, description: InputDescription) -> Run | None:
    passed = np.array([isinstance(f, Frame) for f in map(Validator(description), recording.frames)])
    frames = recording.frames
    numbers = replace(
        frames,
        frame_ids=None,
        faults=None,
        fixed_frame_ids=None,
        child_frame_ids=None,
        covariances=frames.reported(description.is_relative) if description.reported else None,
        twist_covariances=None,
    )
    if description.is_relative and passed.any():  # The track skips a pose that comes too soon.
        gaps = np.diff(frames.stamps_ns[passed], prepend=-(2**62)) / NS_PER_SECOND
        passed[passed] = (gaps < 0) | (gaps >= SHORTEST * description.period)
    if not passed.any():
        return None
    return Run(numbers.select(passed), truth[passed], np.zeros(passed.sum(), np.int64))


def _align_all(recordings: Sequence[Recording], training: TrainingSettings) -> list[Aligned]:
    """Line each recording up. Refuse where a third of the frames would teach an offset as noise."""
    settings, symmetry = training.lineup, SymmetryGroup(training.symmetries)
    aligned = [
        align_reference(recording, settings, symmetry, training.relative)
        for recording in recordings
    ]
    pairs = list(zip(recordings, aligned, strict=True))
    spoiled = [pair for pair in pairs if any(finding.serious for finding in pair[1].findings)]
    if 3 * sum(len(line.truth) for _, line in spoiled) > sum(len(line.truth) for line in aligned):
        recording, line = spoiled[0]
        drifts = any("drift" in finding.kinds for finding in line.findings)
        otherwise = "" if drifts else ", or --align none to learn it as noise"
        raise TrainingError(f"{recording.path}: {advice(line.findings, settings)}{otherwise}")
    told: dict[str, list[Path]] = {}
    for recording, line in pairs:
        for note in line.told(settings):
            told.setdefault(note, []).append(recording.path)
    for note, (path, *others) in told.items():
        logger.warning("%s%s: %s", path, f" and {len(others)} more" * bool(others), note)
    return aligned


def _describe(
    recordings: Sequence[Recording], truth: Floats, settings: TrainingSettings
) -> InputDescription:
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
                "make them alike, or leave a stream out with --features none or --camera none"
            )
    gaps = np.concatenate([np.diff(r.frames.stamps_ns) for r in recordings]) / NS_PER_SECOND
    gaps = gaps[gaps > 0]
    if not len(gaps):
        raise TrainingError(f"the stamps in {first.path} never advance; stamp each frame")
    period = float(np.median(gaps))
    children = sorted({name for r in recordings for name in r.frames.child_frame_ids or () if name})
    if len(children) > 1:
        raise TrainingError(f"the poses are those of {' and '.join(children)}; train on one")
    relative, planar = settings.relative, all(map(_is_planar, recordings))
    frozen_after = _frozen_after(repeats := _repeats(recordings, period), recordings)
    if relative and (planar or max(repeats, default=0) >= LEAST_FROZEN):
        frozen_after = None  # Wheels that stand give one pose. The track tells that from a freeze.
    is_far = not (relative or (np.linalg.norm(truth[:, :3], axis=1) < NEAR_ORIGIN).any())
    return InputDescription(
        sources=first.sources,
        types=first.types,
        camera_type=first.camera_type,
        feature_names=first.feature_names,
        image=_image_format(first),
        frame_id=next(iter(frame_ids), ""),
        child_frame_id=next(iter(children), ""),
        period=period,
        longest_gap=max(20 * period, float(np.quantile(gaps, 0.995))),
        far_from_origin=is_far,
        frozen_after=frozen_after,
        is_planar=planar,
        is_relative=relative,
        reported=_reported(recordings, relative) if settings.own_covariance else None,
    )


def _is_planar(recording: Recording) -> bool:
    frames = recording.frames
    if frames.poses is None or (frames.cameras is not None and not is_planar(frames.cameras)):
        return False
    faultless = np.array([not fault for fault in frames.faults or [NO_REASON] * len(frames)])
    return is_planar(frames.poses[faultless])


def _reported(recordings: Sequence[Recording], relative: bool) -> ReportedCovariance | None:
    given = [r.frames.reported(relative) for r in recordings]
    found = [rows for rows in given if rows is not None]
    return ReportedCovariance.of(np.concatenate(found)) if len(found) == len(given) else None


def _image_format(recording: Recording) -> ImageFormat | None:
    images = recording.frames.images
    return None if images is None else ImageFormat.of(np.asarray(images[0]), MAX_CROPPED_SIDE)


def _inputs_of(recording: Recording) -> str:
    names = recording.feature_names
    listed = f" {', '.join(feature_keys(names))}" if any(names) else ""
    roles = [*recording.types, *["camera"] * bool(recording.camera_type)]
    details = {
        "features": f"{len(names)} features{listed}",
        "image": f"images ({_image_format(recording)})"
        + " with intrinsics" * (recording.frames.intrinsics is not None),
    }
    return " and ".join(details.get(role, role) for role in roles)


def _repeats(recordings: Sequence[Recording], period: float) -> list[int]:
    """Return the length of each run of like frames."""
    runs = []
    for recording in recordings:
        repeats, repeated = Repeats(period), []
        for frame in recording.frames:
            values = watched(frame)
            if math.isfinite(sum(values)) and (frame.pose is None or any(frame.pose[:3])):
                repeats.add(frame.stamp_ns, values)
                repeated.append(bool(repeats.values))
        runs += [1 + len(list(run)) for same, run in itertools.groupby(repeated) if same]
    return runs


def _frozen_after(runs: Sequence[int], recordings: Sequence[Recording]) -> int | None:
    """Return how many like frames are too many, or None if the estimator often repeats."""
    total = sum(len(recording.frames) for recording in recordings)
    if sum(runs) < 0.2 * total:
        return max(LEAST_FROZEN, 2 * int(np.median(runs or [1])))
    return None if max(runs) > 100 else 2 * max(runs)

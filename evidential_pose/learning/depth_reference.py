"""A reference for users with no motion capture: the poses that the depth confirms. No torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidential_pose.arrays import Bools, Floats, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates
from evidential_pose.geometry import poses
from evidential_pose.geometry.interpolation import interpolate
from evidential_pose.geometry.symmetry import Symmetry, SymmetryGroup
from evidential_pose.model.file import load_model
from evidential_pose.model.inputs import POSE_STAMPED
from evidential_pose.predictor import Predictor
from evidential_pose.recordings.recording import DEPTH, Recording
from evidential_pose.recordings.series import Series

SAME_PLACE = (0.01, 0.1)
"""Metres and radians. A part that is confirmed so near on both sides of a gap has stayed there."""


def with_depth_reference(
    recording: Recording, mesh: str | Path, mesh_scale: float, symmetries: Sequence[Symmetry]
) -> Recording:
    """Return a recording that was read with depth, with a reference in place of that depth."""
    model, frames = load_model("untrained"), recording.frames
    if frames.poses is None:
        raise RecordingError(f"{recording.path}: --reference depth needs poses; name --pose")
    inputs = model.manifest.inputs.model_copy(update={"symmetries": tuple(symmetries)})
    model = replace(model, manifest=model.manifest.model_copy(update={"inputs": inputs}))
    predictor = Predictor(model, mesh=mesh, mesh_scale=mesh_scale)
    found = predictor.run(frames)
    # The depth also confirms a box that is turned over. Then the risk is high.
    is_sure = found.is_confirmed & (found.risk <= predictor.settings.tolerance.max_risk)
    if not is_sure.any():
        raise RecordingError(
            f"{recording.path}: the depth confirms no pose, so it is no reference; the last frame "
            f"says `{found.reasons[-1]}`"
        )
    truth = _bridged(found, is_sure, inputs.symmetry())
    # A frame that had no image says nothing. One that had, and stays open, is likely a bad one.
    unconfirmed = np.isfinite(found.depth_shares[:, 0]) & np.isnan(truth[:, 0])
    stamps, bias = frames.stamps_ns, np.median(found.epistemic[is_sure].diagonal(0, 1, 2), 0)
    note = (
        f"the reference is the depth's fit, which hides its own bias: it confirms {is_sure.sum()} "
        f"of {found.answered.sum()} poses, and {unconfirmed.sum()} that it could not confirm or "
        "bridge have no reference"
    )
    return replace(
        recording,
        frames=replace(frames, depths=None, camera_matrices=None, depth_cameras=None),
        sources=recording.sources.model_copy(update={"reference": DEPTH}),
        reference=Series(DEPTH, POSE_STAMPED, stamps, stamps, truth),
        notes=(*recording.notes, note),
        unconfirmed=unconfirmed,
        reference_bias=bias,
    )


def _bridged(found: Estimates, is_sure: Bools, symmetry: SymmetryGroup) -> Floats:
    """Return the (n, 7) sure poses, those between two in the same place, and else NaN."""
    has_camera = np.isfinite(found.cameras[is_sure]).all()
    cameras = found.cameras if has_camera else np.tile(poses.IDENTITY, (len(is_sure), 1))
    rows: Ints = np.flatnonzero(is_sure)
    places = poses.compose(cameras[rows], found.poses[rows])
    for k in range(1, len(places) * (not symmetry.is_trivial)):
        places[k] = symmetry.nearest(places[k : k + 1], places[k - 1 : k])[0]
    steps = np.linalg.norm(poses.error(places[1:], places[:-1]).reshape(-1, 2, 3), axis=2)
    has_stayed, every = np.append((steps < SAME_PLACE).all(1), False), np.arange(len(is_sure))
    truth = interpolate(rows * 10**6, places, every * 10**6, np.inf)
    truth[~(is_sure | has_stayed[np.searchsorted(rows, every) - 1])] = np.nan
    return poses.compose(poses.inverse(cameras), truth)

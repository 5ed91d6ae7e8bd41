"""Take a recorded topic's own poses and covariances as the estimates."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.geometry import poses
from evidential_pose.model.inputs import Sources
from evidential_pose.model.manifest import GAUSSIAN
from evidential_pose.recordings import Recording, read_recording
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.reading import NONE, open_container
from evidential_pose.recordings.series import Series
from evidential_pose.runtime.estimates import Estimates
from evidential_pose.runtime.reasons import NO_REASON, Kind, Reason
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.patience import Patience
from evidential_pose.takeover.risk import RiskModel

CHUNK = 8192


def read_recorded(
    path: PathLike, topic: str, reference: str | None, tolerance: Tolerance
) -> tuple[Recording, Iterator[Estimates]]:
    """Read a topic with a covariance. Our node's other topics count if they stand beside it."""
    with closing(open_container(path)) as bag:
        if not isinstance(bag, Bag) or not bag.has(topic):
            choices = bag.choices("covariance") if isinstance(bag, Bag) else "it is not a bag"
            raise RecordingError(f"{path} has no topic {topic}; {choices}")
        stem = topic.rpartition("/")[0]
        siblings = {
            "covariance aleatoric": f"{topic}_aleatoric",
            "covariance epistemic": f"{topic}_epistemic",
            "features takeover": f"{stem}/takeover:data",
            "features risk": f"{stem}/risk:data",
        }
        names = {key: name for key, name in siblings.items() if bag.has(name)}
        streams = bag.read({"covariance": topic} | names, 0)
    recording = read_recording(path, Sources(pose=topic, features=NONE, reference=reference))
    return recording, _estimates(recording, streams, tolerance)


def _estimates(
    recording: Recording, streams: dict[str, Series], tolerance: Tolerance
) -> Iterator[Estimates]:
    lead, box = streams.pop("covariance"), Box(tolerance)
    usable_count, patience, waits = 0, Patience(), TakeoverSettings().patience
    for start in range(0, len(lead.values), CHUNK):
        rows = slice(start, start + CHUNK)
        pose, matrices = (
            lead.values[rows, :7].copy(),
            lead.values[rows, 7:].reshape(-1, 6, 6).copy(),
        )
        usable = poses.is_pose(pose) & (np.abs(matrices) < 1e30).all((1, 2))
        usable[[row - start for row in lead.faults if rows.start <= row < rows.stop]] = False
        scale = np.sqrt(np.abs(matrices[usable].diagonal(0, 1, 2)) + 1e-300)
        usable[usable] = (
            np.linalg.eigvalsh(matrices[usable] / scale[:, None] / scale[..., None])[:, 0] > 1e-12
        )
        pose[~usable] = matrices[~usable] = np.nan
        usable_count += int(usable.sum())

        beside = {key.split()[1]: _beside(lead, rows, series) for key, series in streams.items()}
        risk = np.ones(len(pose))
        if "risk" in beside:
            risk = np.nan_to_num(beside["risk"][:, 0], nan=1)
        elif usable.any():
            body = poses.covariance_in_body(matrices[usable], pose[usable])
            risk[usable] = RiskModel(GAUSSIAN).in_box(box, body, pose[usable]).risk
        flagged = (
            beside["takeover"][:, 0] != 0 if "takeover" in beside else risk > tolerance.max_risk
        )
        reasons = [
            Reason(Kind.RECORDED, "takeover") if up else NO_REASON
            for up in (flagged | ~usable).tolist()
        ]
        aleatoric, epistemic = (
            beside[name][:, 7:].reshape(-1, 6, 6)
            if name in beside
            else np.full_like(matrices, np.nan)
            for name in ("aleatoric", "epistemic")
        )
        stamps = recording.frames.stamps_ns[rows]
        yield replace(
            Estimates.refused(stamps),
            risk=risk,
            reasons=reasons,
            actions=[
                patience.note(r, waits, t) for r, t in zip(reasons, stamps.tolist(), strict=True)
            ],
            poses=pose,
            covariance=matrices,
            aleatoric=aleatoric,
            epistemic=epistemic,
        )
    if not usable_count:
        raise RecordingError(
            f"{recording.path}: {lead.name} never has a positive definite covariance (zeros mean "
            "`not supplied`), so there is nothing to score; train a model on it instead"
        )


def _beside(lead: Series, rows: slice, other: Series) -> Floats:
    """Return the other series's nearest rows: by stamp if it has any, else by arrival."""
    times = lead.arrivals_ns[rows] if other.stamps_ns is None else lead.times_ns[rows]
    order = np.argsort(other.times_ns, kind="stable")
    ordered = other.times_ns[order]
    nearest = np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, times, side="right")
    return np.asarray(other.values[order[nearest]], np.float64)

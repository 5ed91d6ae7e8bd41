"""Take a recorded topic's own poses or twists, and their covariances, as the estimates."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Bools, Floats
from evidential_pose.errors import RecordingError
from evidential_pose.estimates import Estimates
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.geometry.planar import only_on, supplied
from evidential_pose.model.inputs import Sources
from evidential_pose.model.manifest import GAUSSIAN
from evidential_pose.model.odometry import HORIZON
from evidential_pose.reasons import NO_REASON, Kind, Reason
from evidential_pose.recordings import Recording, read_recording
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.reading import NONE, open_container
from evidential_pose.recordings.series import Series
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.patience import Patience
from evidential_pose.takeover.risk import RiskModel

CHUNK, TAKEOVER = 8192, Reason(Kind.RECORDED, "takeover")
LONGEST = 1.5
"""Usual intervals. After a longer one, a twist may not be the mean of all that time."""


def read_recorded(
    path: PathLike, topic: str, reference: str | None, tolerance: Tolerance, relative: bool
) -> tuple[Recording, Iterator[Estimates], tuple[int, ...]]:
    """Read a topic with a covariance. Our node's other topics count if they stand beside it.

    Also return the axes for which most messages supply a variance.
    """
    role = "twist" if relative else "covariance"
    with closing(open_container(path)) as bag:
        if not isinstance(bag, Bag) or not bag.has(topic):
            choices = bag.choices(role) if isinstance(bag, Bag) else "it is not a bag"
            raise RecordingError(f"{path} has no topic {topic}; {choices}")
        stem = topic.rpartition("/")[0]
        siblings = {
            "covariance aleatoric": f"{topic}_aleatoric",
            "covariance epistemic": f"{topic}_epistemic",
            "features takeover": f"{stem}/takeover:data",
            "features risk": f"{stem}/risk:data",
        }
        names = {key: name for key, name in siblings.items() if bag.has(name)}
        if relative and (name := reference or bag.default("reference", {role: topic})):
            if not (bag.has(name) or bag.files.find(name)):
                raise RecordingError(f"{path} has no {name}; {bag.choices('reference')}")
            names["reference"] = name
        streams = bag.read({role: topic} | names)
    lead, truth = streams.pop(role), streams.pop("reference", None)
    given = supplied(lead.values[:, -36:])
    axes = tuple(np.flatnonzero(2 * given.sum(0) > given.any(1).sum()).tolist())
    if not axes or not _is_usable(lead, axes).any():
        hint = "" if relative else ", or score an Odometry's twist with --relative"
        raise RecordingError(
            f"{path}: {topic} never has a positive definite covariance (zeros mean `not "
            f"supplied`), so there is nothing to score; train a model on it instead{hint}"
        )
    if relative:
        frames = Frames(lead.times_ns, _travelled(lead))
        sources = Sources(pose=topic, reference=names.get("reference"))
        recording = Recording(bag.path, frames, sources, {"pose": lead.message_type}, (), truth)
    else:
        recording = read_recording(path, Sources(pose=topic, features=NONE, reference=reference))
    assert recording.frames.poses is not None
    beside = {key.split()[1]: _beside(lead, series) for key, series in streams.items()}
    chunks = _estimates(recording.frames.poses, lead, beside, axes, tolerance, relative)
    return recording, chunks, axes


def _intervals(lead: Series) -> Floats:
    """Return the seconds since the message before; 0 after a gap, or a step back in time."""
    seconds = np.diff(lead.times_ns, prepend=lead.times_ns[0]) / NS_PER_SECOND
    return np.asarray(seconds * (seconds > 0) * (seconds < LONGEST * np.median(seconds)))


def _travelled(twists: Series) -> Floats:
    """Return the poses to which the twists add up."""
    velocities = np.nan_to_num(twists.values[:, :6], posinf=0, neginf=0)
    path = poses.moved(poses.IDENTITY, velocities * _intervals(twists)[:, None])
    for power in range(len(path).bit_length()):
        path[2**power :] = poses.compose(path[: -(2**power)], path[2**power :])
    return path


def _is_usable(lead: Series, axes: tuple[int, ...]) -> Bools:
    values = lead.values
    usable = np.isfinite(values).all(1) & supplied(values[:, -36:])[:, axes].all(1)
    sizes = ellipsoids(np.zeros((len(values), 6)), values[:, -36:].reshape(-1, 6, 6), axes)
    return np.asarray(usable & np.isfinite(sizes.log_radii))


def _estimates(
    path: Floats,
    lead: Series,
    beside: dict[str, Floats],
    axes: tuple[int, ...],
    tolerance: Tolerance,
    relative: bool,
) -> Iterator[Estimates]:
    seconds, matrices = _intervals(lead), only_on(axes, lead.values[:, -36:].reshape(-1, 6, 6))
    usable = poses.is_pose(path) & _is_usable(lead, axes) & (not relative or seconds > 0)
    usable[list(lead.faults)] = False
    risk = np.nan_to_num(beside["risk"][:, 0], nan=1) if "risk" in beside else np.ones(len(path))
    if "risk" not in beside and usable.any():
        body = poses.covariance_in_body(matrices[usable], path[usable])
        body = matrices[usable] * HORIZON * seconds[usable, None, None] if relative else body
        risk[usable] = RiskModel(GAUSSIAN).in_box(Box(tolerance), body, path[usable]).risk
    is_up = beside["takeover"][:, 0] != 0 if "takeover" in beside else risk > tolerance.max_risk
    reasons = [TAKEOVER if up else NO_REASON for up in is_up | ~usable]
    patience, waits, stamps = Patience(), TakeoverSettings().patience, lead.times_ns.tolist()
    actions = [patience.note(r, waits, t) for r, t in zip(reasons, stamps, strict=True)]
    columns = {k: v[:, 7:].reshape(-1, 6, 6) for k, v in beside.items() if v.shape[1] > 1}
    columns |= {"pose": path, "covariance": matrices}
    if relative:
        columns |= {"twist": lead.values[:, :6], "twist_covariance": matrices, "seconds": seconds}
    for rows in (slice(start, start + CHUNK) for start in range(0, len(path), CHUNK)):
        chunk = Estimates.refused(stamps[rows])
        for name, values in columns.items():
            chunk.predictions[name][usable[rows]] = values[rows][usable[rows]]
        yield replace(chunk, risk=risk[rows], reasons=reasons[rows], actions=actions[rows])


def _beside(lead: Series, other: Series) -> Floats:
    """Return the other series's nearest rows: by stamp if it has any, else by arrival."""
    times = lead.arrivals_ns if other.stamps_ns is None else lead.times_ns
    order = np.argsort(other.times_ns, kind="stable")
    ordered = other.times_ns[order]
    nearest = np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, times, side="right")
    return np.asarray(other.values[order[nearest]], np.float64)

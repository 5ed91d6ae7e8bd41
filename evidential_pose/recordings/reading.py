"""Choose the streams of a recording, and join them into frames."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.inputs.description import InputDescription, Sources
from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.messages.parts import Part
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.recording import STILL, Recording, feature_keys
from evidential_pose.recordings.storage import storage_files
from evidential_pose.recordings.text import DEFAULT_FILES, TextFolder
from evidential_pose.recordings.track import Track

NONE = "none"
"""As the name of a source: leave this stream out."""
INPUT_ROLES = ("pose", "image", "features")
"""The first that is present sets the frames' stamps."""


def open_container(path: PathLike) -> Bag | TextFolder:
    """Open a bag or a folder of text files."""
    path = Path(path)
    if not path.exists():
        raise RecordingError(f"{path} does not exist; name a bag or a folder with estimate.tum")
    if path.suffix.lower() in (".tum", ".csv", ".txt") and path.is_file():
        raise RecordingError(f"{path} is one text file; name the folder that holds it")
    try:
        is_text = path.is_dir() and any(map(TextFolder(path).has, DEFAULT_FILES.values()))
        is_bag = not is_text and (path.is_file() or storage_files(path))
        return Bag(path) if is_bag else TextFolder(path)
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from error


def read_recording(
    path: PathLike,
    sources: Sources | None = None,
    *,
    like: InputDescription | None = None,
    reference: bool = True,
    image_size: int = 64,
) -> Recording:
    """Read a recording. With `like`, read the streams that such a model takes, and no others."""
    with closing(open_container(path)) as container:
        names = _choose(container, sources or Sources(), like, reference)
        plain = {role: name.removeprefix(STILL) for role, name in names.items()}
        tracks = container.read(plain, (like and like.image) or image_size)
    inputs = {role: tracks[role] for role in INPUT_ROLES if role in tracks}
    if not inputs:
        raise RecordingError(f"{path} has no pose, features or images; {container.choices('pose')}")
    feature_names: tuple[str, ...] = ()
    values = {role: track.values for role, track in inputs.items()}
    if "features" in inputs:
        feature_names, values["features"] = _features(container.path, inputs["features"], like)
    return Recording(
        container.path,
        _join(inputs, values),
        Sources(**names),
        {role: track.message_type for role, track in inputs.items()},
        feature_names,
        tracks.get("reference"),
        tuple(container.notes),
    )


def _choose(
    container: Bag | TextFolder, sources: Sources, like: InputDescription | None, reference: bool
) -> dict[str, str]:
    """Take the named source, else the one that the model remembers, else the default."""
    roles = [*(INPUT_ROLES if like is None else like.types), *["reference"] * reference]
    names = {role: name for role, name in sources if name and role in roles}
    for role in roles:
        remembered = like and getattr(like.sources, role)
        if role not in names and remembered and container.has(remembered.removeprefix(STILL)):
            names[role] = remembered
    for role in sorted(roles, key=lambda role: role == "image"):
        # Most bags hold a camera's images, so they count only if asked for or if nothing else does.
        if role == "image" and like is None and role not in names and set(names) - {"reference"}:
            continue
        name = names.get(role) or container.default(role, names)
        if name is None or name == NONE:
            if like is not None and role in like.types:
                raise RecordingError(
                    f"{container.path} lacks the model's {role}; {container.choices(role)}; "
                    f"name one with --{role}"
                )
            names.pop(role, None)
        elif container.has(name.removeprefix(STILL)):
            names[role] = name
        else:
            raise RecordingError(f"{container.path} has no {name}; {container.choices(role)}")
    return names


def _features(
    path: Path, track: Track, like: InputDescription | None
) -> tuple[tuple[str, ...], Floats]:
    """Return the features' names and values; named columns are put in the model's order."""
    width = track.values.shape[1]
    names = track.columns or ("",) * width
    if not width:
        raise RecordingError(
            f"{path}: {track.name} holds no numbers; leave it out with --features none"
        )
    if like is None:
        return names, track.values
    found, wanted = (feature_keys(group) for group in (names, like.feature_names))
    if found != wanted and all(found) and all(wanted):
        if missing := [name for name in wanted if found.count(name) != 1]:
            raise RecordingError(
                f"{path}: {track.name} needs one column {missing[0]!r}; "
                f"the model takes {', '.join(like.feature_names[:20])}"
            )
        return like.feature_names, track.values[:, [found.index(name) for name in wanted]]
    if width != len(wanted):
        raise RecordingError(
            f"{path}: {track.name} has {width} features, but the model takes {len(wanted)}"
        )
    return names, track.values


def _join(tracks: Mapping[str, Track], values: Mapping[str, Floats]) -> Frames:
    """Pair the tracks as the node would. There is one frame for each row of the first."""
    lead_role, lead = next(iter(tracks.items()))
    count = len(lead.values)
    if all(np.array_equal(track.stamps_ns, lead.stamps_ns) for track in tracks.values()):  # type: ignore[arg-type]
        faults = [""] * count
        for track in reversed(list(tracks.values())):
            for row, fault in track.faults.items():
                faults[row] = fault
    else:
        gaps = np.diff(lead.times_ns)
        period = float(np.median(gaps[gaps > 0])) / NS_PER_SECOND if (gaps > 0).any() else 1.0
        pairing, faults = Pairing(list(tracks), skew_for(period)), []
        rows = {role: np.zeros(count, np.int64) for role in tracks}
        for index, group in enumerate(_groups(pairing, tracks, lead_role)):
            faults.append(pairing.fault(group))
            for role, arrival in group.items():
                rows[role][index] = arrival.part.values
        values = {role: values[role][rows[role]] for role in tracks}
    frame_ids = lead.frame_ids
    return Frames(
        lead.times_ns,
        values.get("pose"),
        values.get("features"),
        frame_ids,
        faults,
        values.get("image"),
    )


def _groups(
    pairing: Pairing, tracks: Mapping[str, Track], lead: str
) -> Iterator[dict[str, Arrival]]:
    """Feed row numbers to the pairing in order of arrival; on a tie, partners come first."""
    roles = sorted(tracks, key=lambda role: role == lead)
    times = np.concatenate([tracks[role].arrivals_ns for role in roles])
    owners = np.repeat(np.arange(len(roles)), [len(tracks[role].values) for role in roles])
    rows = np.concatenate([np.arange(len(tracks[role].values)) for role in roles])
    for index in np.argsort(times, kind="stable"):
        role, row = roles[owners[index]], int(rows[index])
        track = tracks[role]
        stamp_ns = None if track.stamps_ns is None else int(track.stamps_ns[row])
        part = Part(stamp_ns, row, fault=track.faults.get(row, ""))
        yield from pairing.add(role, Arrival(int(times[index]), part))
    yield from pairing.flush()

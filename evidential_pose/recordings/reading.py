"""Choose the streams of a recording, and join them into frames."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.limits import MAX_CROPPED_SIDE
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.pairing import Arrival, Pairing, skew_for
from evidential_pose.messages.parts import Part
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.images import ImageFormat
from evidential_pose.model.inputs import InputDescription, Sources
from evidential_pose.reasons import NO_REASON
from evidential_pose.recordings.alignment.faults import stamp_faults, unit_faults
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.cameras import with_cameras
from evidential_pose.recordings.depth import depth_sources, with_depth
from evidential_pose.recordings.recording import DEPTH, STILL, Recording, feature_keys
from evidential_pose.recordings.series import Series
from evidential_pose.recordings.storage import storage_files
from evidential_pose.recordings.text.folder import DEFAULT_FILES, TextFolder, is_source
from evidential_pose.recordings.text.formats import W_FIRST
from evidential_pose.recordings.text.order import has_w_first
from evidential_pose.recordings.tf_log import TfLog

NONE = "none"
"""As the name of a source: leave this stream out."""
TEXT_SUFFIXES = (".tum", ".csv", ".txt", ".tsv", ".yaml", ".yml")
INPUT_ROLES = ("pose", "image", "features")
"""The first that is present sets the frames' stamps."""


def open_container(path: PathLike) -> Bag | TextFolder:
    """Open a bag or a folder of text files."""
    path = Path(path)
    if not path.exists():
        raise RecordingError(f"{path} does not exist; name a bag or a folder with estimate.tum")
    try:
        if path.is_file():
            return TextFolder(path) if path.suffix.lower() in TEXT_SUFFIXES else Bag(path)
        folder = TextFolder(path)
        has_inputs = any(folder.has(DEFAULT_FILES[role]) for role in INPUT_ROLES)
        return Bag(path) if not has_inputs and storage_files(path) else folder
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from error


def read_recording(
    path: PathLike,
    sources: Sources | None = None,
    *,
    like: InputDescription | None = None,
    reference: bool = True,
    image_size: int = 64,
    for_backbone: bool = False,
    for_mesh: bool = False,
) -> Recording:
    """Read a recording. With `like`, read the streams that such a model takes, and no others."""
    sources = sources or Sources()
    with closing(open_container(path)) as container:
        names = _choose(container, sources, like, reference, for_backbone)
        plain = {role: name.removeprefix(STILL) for role, name in names.items()}
        files = {r: _file_for(container, n) for r, n in plain.items() if not container.has(n)}
        plain = {role: name for role, name in plain.items() if role not in files}
        may_crop = (like.crop if like else for_backbone) and {"pose", "image"} <= names.keys()
        lens = container.lens(names["image"]) if may_crop else None
        size = (like and like.image) or (MAX_CROPPED_SIDE if lens else image_size)
        streams = container.read(plain, size)
        streams |= {role: _read_file(container, role, file, size) for role, file in files.items()}
        _check_order(container.path, streams)
        camera: Series | TfLog | None = streams.get("camera")
        if "camera" in names and not camera and isinstance(container, Bag):
            camera = container.tf_log(names["camera"])
    inputs = {role: streams[role] for role in INPUT_ROLES if role in streams}
    if not inputs:
        raise RecordingError(f"{path} has no pose, features or images; {container.choices('pose')}")
    feature_names: tuple[str, ...] = ()
    values = {role: series.values for role, series in inputs.items()}
    if "features" in inputs:
        feature_names, values["features"] = _features(container.path, inputs["features"], like)
    frames, camera_type, lead = _join(inputs, values), "", next(iter(inputs.values()))
    if "pose" in inputs:
        container.notes += unit_faults(inputs["pose"].values)
    if lens:
        frames = replace(frames, intrinsics=np.broadcast_to(lens.intrinsics, (len(frames), 4)))
    if camera:
        selector = split_source(names["camera"])[1]
        frames = with_cameras(frames, inputs["pose"].arrivals_ns, camera, selector)
        camera_type = camera.message_type if isinstance(camera, Series) else TF_MESSAGE
    if for_mesh:
        frames = _add_depth(frames, lead, path, sources.depth, container.notes)
    elif sources.depth not in (None, NONE):
        raise RecordingError(
            "--depth checks the poses against the part's mesh; name it with --mesh"
        )
    return Recording(
        container.path,
        frames,
        Sources(**{role: _remembered(name, role in files) for role, name in names.items()}),
        {role: series.message_type for role, series in inputs.items()},
        feature_names,
        streams.get("reference"),
        (*container.notes, *stamp_faults(lead.times_ns, lead.arrivals_ns)),
        camera_type,
    )


def _add_depth(
    frames: Frames, lead: Series, path: PathLike, name: str | None, notes: list[str]
) -> Frames:
    with closing(open_container(path)) as container:
        found, known = [name] if name else depth_sources(container), len(container.notes)
        if len(found) > 1:
            raise RecordingError(f"{path}: choose one of {', '.join(found)} with --depth")
        if not found:
            notes.append("it has no depth, so the mesh is of no use; name it with --depth")
        elif container.has(found[0]):
            frames = with_depth(frames, lead.arrivals_ns, container, found[0])
        elif name != NONE:
            raise RecordingError(f"{path} has no {name}; {container.choices('image')}")
        notes += container.notes[known:]
    return frames


def _file_for(container: Bag | TextFolder, name: str) -> str:
    """Return a source that is a file in a bag's folder, or else from the working directory."""
    file, selector = split_source(name)
    places = container.path / file, Path(file).expanduser()
    found = next((place for place in places if is_source(place)), None)
    return f"{found.resolve()}:{selector}" if found else ""


def _is_own(container: Bag | TextFolder, name: str) -> bool:
    """A file from elsewhere belongs to another recording, and is not taken unasked."""
    file = Path(split_source(name)[0])
    if isinstance(container, Bag) and container.has(name):
        return True
    is_inside = not file.is_absolute() and ".." not in file.parts and container.path.is_dir()
    return is_inside and (container.has(name) or is_source(container.path / file))


def _remembered(name: str, is_file: bool) -> str:
    """A model keeps a file's name, but not its place."""
    still, (file, selector) = STILL * name.startswith(STILL), split_source(name.removeprefix(STILL))
    return f"{still}{Path(file).name}:{selector}".removesuffix(":") if is_file else name


def _read_file(
    container: Bag | TextFolder, role: str, source: str, image_size: ImageFormat | int
) -> Series:
    folder = TextFolder(Path(split_source(source)[0]))
    series = folder.read({role: source}, image_size)[role]
    container.notes += folder.notes
    return series


def _check_order(path: Path, streams: Mapping[str, Series]) -> None:
    """Refuse a file without a header whose w is first, or may well be."""
    for role, series in streams.items():
        other = streams.get({"pose": "reference", "reference": "pose"}.get(role, ""))
        where = f"{path}: {series.name.removesuffix(':')}"
        if series.is_order_assumed and other and has_w_first(series, other):
            raise RecordingError(
                f"{where} fits {other.name.removesuffix(':')} only with the quaternion's w first; "
                f"add the header row `{W_FIRST}`"
            )
        if series.refusal:
            raise RecordingError(f"{where}: {series.refusal}")


def _choose(
    container: Bag | TextFolder,
    sources: Sources,
    like: InputDescription | None,
    reference: bool,
    for_backbone: bool,
) -> dict[str, str]:
    """Take the named source, else the one that the model remembers, else the default."""
    needed = [] if like is None else [*like.types, *["camera"] * bool(like.camera_type)]
    roles = [*(needed or (*INPUT_ROLES, "camera")), *["reference"] * reference]
    roles += ["camera"] * bool(like and like.is_untrained)
    if like and sources.camera not in (None, NONE) and not like.takes_camera:
        raise RecordingError("the model was trained without a camera; train one with --camera")
    names = {role: name for role, name in sources if name and role in roles}
    if like and "features" in roles and like.sources.features == like.sources.pose and sources.pose:
        names.setdefault("features", sources.pose)  # They are of the same detection.
    for role in roles:
        remembered = like and getattr(like.sources, role)
        remembered = None if (role, remembered) == ("reference", DEPTH) else remembered
        if role not in names and remembered and _is_own(container, remembered.removeprefix(STILL)):
            names[role] = remembered
    for role in sorted(roles, key=lambda role: role == "image"):
        # Most bags hold a camera's images, so they count only if asked for or if nothing else does.
        is_wanted = like or for_backbone or role in names
        if role == "image" and not is_wanted and names.keys() & INPUT_ROLES:
            continue
        if role == "camera" and "pose" not in names:
            if names.pop(role, NONE) != NONE:
                raise RecordingError(
                    f"{container.path}: --camera needs poses to track; name --pose"
                )
            continue
        name = names.get(role) or container.default(role, names)
        if name is None or name == NONE:
            if role in needed:
                raise RecordingError(
                    f"{container.path} lacks the model's {role}; {container.choices(role)}; "
                    f"name one with --{role}"
                )
            names.pop(role, None)
        elif container.has(plain := name.removeprefix(STILL)) or _file_for(container, plain):
            names[role] = name
        else:
            raise RecordingError(f"{container.path} has no {name}; {container.choices(role)}")
    return names


def _features(
    path: Path, series: Series, like: InputDescription | None
) -> tuple[tuple[str, ...], Floats]:
    """Return the features' names and values; named columns are put in the model's order."""
    width = series.values.shape[1]
    names = series.columns or ("",) * width
    if not width:
        raise RecordingError(
            f"{path}: {series.name} holds no numbers; leave it out with --features none"
        )
    if like is None:
        return names, series.values
    found, wanted = (feature_keys(group) for group in (names, like.feature_names))
    if found != wanted and all(found) and all(wanted):
        if missing := [name for name in wanted if found.count(name) != 1]:
            raise RecordingError(
                f"{path}: {series.name} needs one column {missing[0]!r}; "
                f"the model takes {', '.join(like.feature_names[:20])}"
            )
        return like.feature_names, series.values[:, [found.index(name) for name in wanted]]
    if width != len(wanted):
        raise RecordingError(
            f"{path}: {series.name} has {width} features, but the model takes {len(wanted)}"
        )
    return names, series.values


def _join(streams: Mapping[str, Series], values: Mapping[str, Floats]) -> Frames:
    """Pair the streams as the node would. There is one frame for each row of the first."""
    lead_role, lead = next(iter(streams.items()))
    count = len(lead.values)
    if all(np.array_equal(series.stamps_ns, lead.stamps_ns) for series in streams.values()):  # type: ignore[arg-type]
        faults = [NO_REASON] * count
        for series in reversed(list(streams.values())):
            for row, fault in series.faults.items():
                faults[row] = fault
    else:
        gaps = np.diff(lead.times_ns)
        period = float(np.median(gaps[gaps > 0])) / NS_PER_SECOND if (gaps > 0).any() else 1.0
        pairing, faults = Pairing(list(streams), skew_for(period)), []
        rows = {role: np.zeros(count, np.int64) for role in streams}
        for index, group in enumerate(_groups(pairing, streams, lead_role)):
            faults.append(pairing.fault(group))
            for role, arrival in group.items():
                rows[role][index] = arrival.part.values
        values = {role: values[role][rows[role]] for role in streams}
    frame_ids = lead.frame_ids
    return Frames(
        lead.times_ns,
        values.get("pose"),
        values.get("features"),
        frame_ids,
        faults,
        images=values.get("image"),
        child_frame_ids=lead.child_frame_ids,
        covariances=lead.covariances,
        twist_covariances=lead.twist_covariances,
    )


def _groups(
    pairing: Pairing, streams: Mapping[str, Series], lead: str
) -> Iterator[dict[str, Arrival]]:
    """Feed row numbers to the pairing in order of arrival; on a tie, partners come first."""
    roles = sorted(streams, key=lambda role: role == lead)
    times = np.concatenate([streams[role].arrivals_ns for role in roles])
    owners = np.repeat(np.arange(len(roles)), [len(streams[role].values) for role in roles])
    rows = np.concatenate([np.arange(len(streams[role].values)) for role in roles])
    for index in np.argsort(times, kind="stable"):
        role, row = roles[owners[index]], int(rows[index])
        series = streams[role]
        stamp_ns = None if series.stamps_ns is None else int(series.stamps_ns[row])
        part = Part(stamp_ns, row, fault=series.faults.get(row, NO_REASON))
        yield from pairing.add(role, Arrival(int(times[index]), part))
    yield from pairing.flush()

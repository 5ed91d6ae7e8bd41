"""Choose the streams of a recording, and join them into frames."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.frames import Frames
from evidential_pose.limits import MAX_CROPPED_SIDE
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.detections import ARRAYS
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import IMAGE, InputDescription, Sources
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.faults import stamp_faults, unit_faults
from evidential_pose.recordings.joins import Container, paired, with_cameras, with_depth
from evidential_pose.recordings.recording import DEPTH, STILL, Recording, feature_keys
from evidential_pose.recordings.series import Series, image_series
from evidential_pose.recordings.storage import storage_files
from evidential_pose.recordings.text.folder import DEFAULT_FILES, TextFolder
from evidential_pose.recordings.text.formats import W_FIRST
from evidential_pose.recordings.text.order import has_w_first

NONE = "none"
"""As the name of a source: leave this stream out."""
TEXT_SUFFIXES = (".tum", ".csv", ".txt", ".tsv", ".yaml", ".yml")
INPUT_ROLES = ("pose", "image", "features")
"""The first that is present sets the frames' stamps."""


def open_container(path: PathLike) -> Container:
    """Open a bag or a folder of text files."""
    path = Path(path)
    if not path.exists():
        raise RecordingError(f"{path} does not exist; name a bag or a folder with estimate.tum")
    try:
        folder = TextFolder(path)
        if path.is_file():
            return folder if path.suffix.lower() in TEXT_SUFFIXES else Bag(path)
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
    if sources.depth not in (None, NONE) and not for_mesh:
        raise RecordingError("--depth checks the poses against a mesh; name that with --mesh")
    with closing(open_container(path)) as container:
        names = _choose(container, sources, like, reference, for_backbone)
        if not names.keys() & INPUT_ROLES:
            choices = container.choices("pose")
            raise RecordingError(f"{path} has no pose, features or images; {choices}")
        numbers = {role: n.removeprefix(STILL) for role, n in names.items() if role != "image"}
        streams, lens = container.read(numbers), None
        _check_order(container.path, streams)
        if name := names.get("image"):
            may_crop = (like.crop if like else for_backbone) and "pose" in names
            lens = container.lens(name) if may_crop else None
            size = (like and like.image) or (MAX_CROPPED_SIDE if lens else image_size)
            kind = isinstance(container, Bag) and container.types.get(container.topic(name) or "")
            streams["image"] = image_series(name, kind or IMAGE, container.shots(name), size)
        lead = next(streams[role] for role in INPUT_ROLES if role in streams)
        camera = streams.get("camera", names.get("camera"))
        if camera and isinstance(container, Bag) and lead.message_type in ARRAYS:
            bare = Frames(lead.times_ns, frame_ids=lead.frame_ids)
            cameras = with_cameras(bare, lead.arrivals_ns, container, camera).cameras
            arrays = {role: lead.name for role in INPUT_ROLES if names.get(role) == lead.name}
            streams |= container.read(arrays, cameras)
        if "features" in streams:
            streams["features"] = _as_trained(container.path, streams["features"], like)
        inputs = {role: streams[role] for role in INPUT_ROLES if role in streams}
        frames = paired(inputs)
        if lens:
            frames.intrinsics = np.broadcast_to(lens.intrinsics, (len(frames), 4))
        if camera:
            frames = with_cameras(frames, lead.arrivals_ns, container, camera)
        if for_mesh and (name := _depth_source(container, sources.depth)):
            frames = with_depth(frames, lead.arrivals_ns, container, name)
    faults = unit_faults(frames.poses) + stamp_faults(lead.times_ns, lead.arrivals_ns)
    return Recording(
        container.path,
        frames,
        Sources(**{role: _remembered(container, name) for role, name in names.items()}),
        {role: series.message_type for role, series in inputs.items()},
        inputs["features"].columns if "features" in inputs else (),
        streams.get("reference"),
        (*container.notes, *faults),
        camera.message_type if isinstance(camera, Series) else TF_MESSAGE * bool(camera),
    )


def _depth_source(container: Container, named: str | None) -> str | None:
    if not (name := named or container.default("depth", {})):
        container.notes.append("it has no depth, so the mesh is of no use; name it with --depth")
    return _checked(container, "depth", name) if name and name != NONE else None


def _checked(container: Container, role: str, name: str) -> str:
    if not (container.has(plain := name.removeprefix(STILL)) or container.files.find(plain)):
        raise RecordingError(f"{container.path} has no {name}; {container.choices(role)}")
    return name


def _is_own(container: Container, name: str) -> bool:
    """A file from elsewhere belongs to another recording, and is not taken unasked."""
    file = Path(split_source(name)[0])
    is_inside = not file.is_absolute() and ".." not in file.parts and container.path.is_dir()
    is_topic = isinstance(container, Bag) and container.has(name)
    return is_topic or (is_inside and container.files.has(name))


def _remembered(container: Container, name: str) -> str:
    """A model keeps the name of a file from elsewhere, but not its place."""
    still, (file, selector) = STILL * name.startswith(STILL), split_source(name.removeprefix(STILL))
    return name if container.has(file) else f"{still}{Path(file).name}:{selector}".removesuffix(":")


def _check_order(path: Path, streams: Mapping[str, Series]) -> None:
    """Refuse a file without a header whose w is first, or may well be."""
    for role, series in streams.items():
        other = streams.get({"pose": "reference", "reference": "pose"}.get(role, ""))
        where = f"{path}: {series.name}"
        if series.is_order_assumed and other and has_w_first(series, other):
            raise RecordingError(
                f"{where} fits {other.name} only with the quaternion's w first; "
                f"add the header row `{W_FIRST}`"
            )
        if series.refusal:
            raise RecordingError(f"{where}: {series.refusal}")


def _choose(
    container: Container,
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
                raise RecordingError(f"{container.path}: --camera needs poses; name --pose")
        elif (name := names.pop(role, None) or container.default(role, names)) and name != NONE:
            names[role] = _checked(container, role, name)
        elif role in needed:
            raise RecordingError(
                f"{container.path} lacks the model's {role}; {container.choices(role)}; "
                f"name one with --{role}"
            )
    return names


def _as_trained(path: Path, series: Series, like: InputDescription | None) -> Series:
    """Return the features with a name for each. Named columns are put in the model's order."""
    width, where = series.values.shape[1], f"{path}: {series.name}"
    if not width:
        raise RecordingError(f"{where} holds no numbers; leave it out with --features none")
    names = series.columns or ("",) * width
    found, wanted = feature_keys(names), feature_keys(like.feature_names if like else names)
    if like and found != wanted and all(found) and all(wanted):
        if missing := [name for name in wanted if found.count(name) != 1]:
            own = ", ".join(like.feature_names[:20])
            raise RecordingError(f"{where} needs one column {missing[0]!r}; the model takes {own}")
        values = series.values[:, [found.index(name) for name in wanted]]
        return replace(series, columns=like.feature_names, values=values)
    if width != len(wanted):
        raise RecordingError(f"{where} has {width} features, but the model takes {len(wanted)}")
    return replace(series, columns=names)

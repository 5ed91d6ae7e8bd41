"""Options that several commands share, in groups."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evidential_pose.files import check_output

if TYPE_CHECKING:
    from evidential_pose.model.inputs import Sources
    from evidential_pose.settings import LineupSettings, TakeoverSettings

ModelPath = Annotated[Path, Argument(help="A file that `train` wrote, or `untrained`.")]
RecordingPath = Annotated[Path, Argument(help="A bag, a folder of text files, or one such file.")]
RecordingPaths = Annotated[list[Path], Argument(help="Bags, or folders of text files.")]
Text = str | None
Number = float | None
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Motion = Annotated[Text, Option(help="Whether the part rests: still, moving or auto.")]
PoseOf = Annotated[Text, Option(help="Whose poses these are: object, robot or auto.")]


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given."""
    return {name: value for name, value in values.items() if value is not None}


@dataclass
class Inputs:
    """What the estimator and the sensors gave."""

    pose: Annotated[Text, Option(help="The estimator's topic or file, or `none`.")] = None
    features: Annotated[Text, Option(help="The features' topic or file, or `none`.")] = None
    image: Annotated[Text, Option(help="The images' topic or list file.")] = None
    camera: Annotated[
        Text, Option(help="Its pose in a fixed frame: a topic, a file, /tf:FIXED:CAMERA or `none`.")
    ] = None
    depth: Annotated[Text, Option(help="The depth images' topic or list file, for --mesh.")] = None
    mesh: Annotated[Text, Option(help="The part's PLY, OBJ or STL file, to fit to depth.")] = None
    mesh_scale: Annotated[float, Option(help="Metres in one of the mesh's units.")] = 1.0

    def sources(self, reference: str | None = None) -> "Sources":
        """Return them by role."""
        from evidential_pose.model.inputs import Sources

        named = {name: value for name, value in vars(self).items() if name in Sources.model_fields}
        return Sources(**named, reference=reference)

    def for_api(self, truth: "Truth") -> dict[str, Any]:
        """Return the keywords that the functions of `api` share."""
        sources = self.sources(truth.reference)
        return {"sources": sources, "mesh": self.mesh, "mesh_scale": self.mesh_scale}


@dataclass
class Truth:
    """The reference, and its alignment."""

    reference: Annotated[
        Text, Option(help="The true pose: a topic, FILE[:BODY], still:CAMERA_POSE or `depth`.")
    ] = None
    align: Annotated[
        Text, Option(help="What to fit and remove: clock,scale,world,body,drift; auto; none.")
    ] = None
    clock_offset: Annotated[Number, Option(help="Seconds to add to the reference's stamps.")] = None
    span: Annotated[
        tuple[float, float] | None,
        Option(metavar="FROM TO", help="Use only these seconds from each recording's start."),
    ] = None

    def applied_to(self, start: "LineupSettings") -> "LineupSettings":
        """Return the settings with these options."""
        align = self.align and self.align.replace(",", " ").split()
        span = self.span and (self.span[0], min(self.span[1], 1e10))
        changes = {"align": align, "clock_offset": self.clock_offset, "span": span}
        return start.updated(given(changes))


@dataclass
class Takeover:
    """The node's settings."""

    tolerance: Annotated[
        tuple[float, float, float, float, float, float] | None,
        Option(
            metavar="X Y Z RX RY RZ",
            help="Half-widths in metres and radians; `inf` frees an axis. [default: 0.05, 0.26]",
        ),
    ] = None
    grasp: Annotated[
        tuple[float, float, float, float, float, float, float] | None,
        Option(metavar="X Y Z QX QY QZ QW", help="The grasp frame, relative to the object."),
    ] = None
    max_risk: Annotated[Number, Option(help="The highest accepted risk. [default: 0.05]")] = None
    bias_allowance: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="ACROSS ALONG RADIANS", help="The bias that `untrained` allows for."),
    ] = None
    fusion_horizon: Annotated[
        int | None, Option(help="The messages that a filter remembers. [default: 60]")
    ] = None
    depth_bias: Annotated[
        Number, Option(help="The depth's steady error, as a share of range. [default: 0.005]")
    ] = None
    motion: Motion = None
    pose_of: PoseOf = None

    def settings(self) -> "TakeoverSettings":
        """Return the defaults with these options."""
        from evidential_pose.settings import TakeoverSettings

        inner = {"tolerance": "half_widths", "grasp": "grasp_pose", "max_risk": "max_risk"}
        changes = {f"tolerance.{inner[k]}" if k in inner else k: v for k, v in vars(self).items()}
        return TakeoverSettings().updated(given(changes))


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of each parameter that is a dataclass as options of the command."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    options = [one for name, one in own.items() if name not in groups]
    for group in groups.values():
        options += inspect.signature(group).parameters.values()

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    run.__annotations__ = {one.name: one.annotation for one in options}
    vars(run)["__signature__"] = inspect.Signature(options)
    return run


def protect(output: Path, paths: list[Path], *sources: "Sources") -> None:
    """Refuse an output that would replace one of these paths, or a file of theirs."""
    from evidential_pose.recordings.storage import storage_files
    from evidential_pose.recordings.text.folder import DEFAULT_FILES

    named = [n.removeprefix("still:").partition(":")[0] for s in sources for _, n in s if n]
    files = [*paths, *(Path(name).expanduser() for name in named)]
    for path in paths:
        files += [(path if path.is_dir() else path.parent) / name for name in named]
        if path.is_dir():
            files += [path / name for name in (*DEFAULT_FILES.values(), "metadata.yaml")]
            files += storage_files(path)
    check_output(output, files)

"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from evidential_pose.model.inputs import Sources
    from evidential_pose.settings import LineupSettings, TakeoverSettings

Six = tuple[float, float, float, float, float, float]
Seven = tuple[float, float, float, float, float, float, float]

ModelPath = Annotated[Path, Argument(help="A file that `train` wrote, or `untrained`.")]
RecordingPath = Annotated[Path, Argument(help="A bag, a folder of text files, or one such file.")]
RecordingPaths = Annotated[list[Path], Argument(help="Bags, or folders of text files.")]
Pose = Annotated[str | None, Option(help="The estimator's topic or file; `none` leaves it out.")]
Features = Annotated[str | None, Option(help="The features' topic or file; `none` leaves it out.")]
Image = Annotated[str | None, Option(help="The images' topic or list file.")]
Camera = Annotated[
    str | None,
    Option(
        help="The pose of the estimates' frame in a fixed frame: a topic, a file or "
        "/tf:FIXED:CAMERA; `none` leaves it out."
    ),
]
Reference = Annotated[
    str | None,
    Option(
        help="The true pose's topic or FILE[:BODY], still:CAMERA_POSE for a still object, or "
        "`depth` with --mesh."
    ),
]
Mesh = Annotated[
    str | None, Option(help="The part's PLY, OBJ or STL file, to check the poses against depth.")
]
MeshScale = Annotated[float, Option(help="Metres in one of the mesh's units.")]
Depth = Annotated[str | None, Option(help="The depth images' topic or list file, for --mesh.")]
DepthBias = Annotated[
    float | None, Option(help="The depth's steady error, as a share of range. [default: 0.005]")
]
Align = Annotated[
    str | None,
    Option(
        help="What to fit and remove: clock, scale, world, body, drift (joined by commas), "
        "auto or none."
    ),
]
Span = Annotated[
    tuple[float, float] | None,
    Option(metavar="FROM TO", help="Use only these seconds, counted from each recording's start."),
]
ClockOffset = Annotated[float | None, Option(help="Seconds to add to the reference's stamps.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
HalfWidths = Annotated[
    Six | None,
    Option(
        "--tolerance",
        metavar="X Y Z RX RY RZ",
        help="Half-widths in metres and radians; `inf` frees an axis. [default: 0.05 m, 0.26 rad]",
    ),
]
Grasp = Annotated[
    Seven | None,
    Option(metavar="X Y Z QX QY QZ QW", help="The grasp frame, relative to the object."),
]
Bias = Annotated[
    tuple[float, float, float] | None,
    Option(metavar="ACROSS ALONG RADIANS", help="The bias that `untrained` allows for."),
]
Horizon = Annotated[int | None, Option(help="The messages that a filter remembers. [default: 60]")]
Motion = Annotated[
    str | None, Option(help="Whether the part rests in the fixed frame: still, moving or auto.")
]
PoseOf = Annotated[str | None, Option(help="Whose poses these are: object, robot or auto.")]
MaxRisk = Annotated[float | None, Option(help="The highest accepted risk. [default: 0.05]")]


def takeover_settings(
    half_widths: Six | None,
    grasp: Seven | None,
    max_risk: float | None,
    bias_allowance: tuple[float, float, float] | None,
    fusion_horizon: int | None,
    motion: str | None,
    pose_of: str | None,
    depth_bias: float | None,
) -> "TakeoverSettings":
    """Return the default settings with the given options applied."""
    from evidential_pose.settings import TakeoverSettings

    given = {
        "tolerance.half_widths": half_widths,
        "tolerance.grasp_pose": grasp,
        "tolerance.max_risk": max_risk,
        "bias_allowance": bias_allowance,
        "fusion_horizon": fusion_horizon,
        "motion": motion,
        "pose_of": pose_of,
        "depth_bias": depth_bias,
    }
    return TakeoverSettings().updated({k: value for k, value in given.items() if value is not None})


def lineup_settings(
    start: "LineupSettings",
    align: str | None,
    clock_offset: float | None,
    span: tuple[float, float] | None,
) -> "LineupSettings":
    """Return the settings with the given options applied."""
    given = {
        "align": align and align.replace(",", " ").split(),
        "clock_offset": clock_offset,
        "span": span and (span[0], min(span[1], 1e10)),
    }
    return start.updated({name: value for name, value in given.items() if value is not None})


def files_of(recordings: list[Path], *sources: "Sources") -> list[Path]:
    """Return the files that belong to these recordings, so that no output replaces one."""
    from evidential_pose.recordings.storage import storage_files
    from evidential_pose.recordings.text.folder import DEFAULT_FILES

    names = [
        *DEFAULT_FILES.values(),
        *(
            name.removeprefix("still:").partition(":")[0]
            for group in sources
            for _, name in group
            if name
        ),
    ]
    files = [*recordings, *(Path(n).expanduser() for n in names[len(DEFAULT_FILES) :])]
    files += [*(path / name for path in recordings for name in names)]
    for path in recordings:
        if path.is_dir():
            files += [path / "metadata.yaml", *storage_files(path)]
    return files

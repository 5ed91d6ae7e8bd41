"""The commands. Each imports what it needs, so that `--help` is quick."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from evidential_pose.cli import options
from evidential_pose.errors import EvidentialPoseError, SettingsError
from evidential_pose.files import check_output

app = Typer(
    help="Calibrated pose uncertainty and takeover for ROS 2.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def inspect(
    recording: options.RecordingPath,
    json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """List a recording's topics, TF tree and stamp faults, and suggest a `train` command."""
    from json import dumps

    from evidential_pose.recordings import inspection

    found = inspection.inspect(recording)
    print(dumps(found, indent=1) if json else inspection.describe(found))


@app.command()
def train(
    recordings: options.RecordingPaths,
    output: Annotated[Path, Option(help="The model file to write.")],
    seed: Annotated[int | None, Option(help="Overrides the config's seed.")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of training settings.")] = None,
    relative: Annotated[
        bool, Option("--relative", help="For odometry and SLAM: learn the error of the motion.")
    ] = False,
    backbone: Annotated[
        str | None,
        Option(help="A pretrained image network: its hub name (microsoft/resnet-50) or folder."),
    ] = None,
    motion: options.Motion = None,
    pose_of: options.PoseOf = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    camera: options.Camera = None,
    mesh: options.Mesh = None,
    mesh_scale: options.MeshScale = 1.0,
    depth: options.Depth = None,
    reference: options.Reference = None,
    align: options.Align = None,
    clock_offset: options.ClockOffset = None,
    span: options.Span = None,
) -> None:
    """Train a model on recordings that have a reference pose."""
    from evidential_pose import Sources, api
    from evidential_pose.settings import TrainingSettings, load_settings

    sources = Sources(
        pose=pose, features=features, image=image, camera=camera, depth=depth, reference=reference
    )
    check_output(output, [*options.files_of(recordings, sources), *filter(None, [config])])
    settings = load_settings(TrainingSettings, config) if config else TrainingSettings()
    lineup = options.lineup_settings(settings.lineup, align, clock_offset, span)
    settings = settings.updated({"seed": settings.seed if seed is None else seed, "lineup": lineup})
    settings = settings.updated({"relative": relative or settings.relative})
    settings = settings.updated(
        {"motion": motion or settings.motion, "pose_of": pose_of or settings.pose_of}
    )
    model = api.train(
        recordings,
        settings,
        sources=sources,
        backbone=backbone,
        device=device,
        mesh=mesh,
        mesh_scale=mesh_scale,
    )
    model.save(output)
    summary = model.manifest.summary
    print(f"Trained on {summary.frames} frames. Validation chose {summary.choice}. Wrote {output}.")


@app.command()
def calibrate(
    model: options.ModelPath,
    recordings: options.RecordingPaths,
    output: Annotated[Path, Option(help="The new model file to write.")],
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    camera: options.Camera = None,
    mesh: options.Mesh = None,
    mesh_scale: options.MeshScale = 1.0,
    depth: options.Depth = None,
    reference: options.Reference = None,
    align: options.Align = None,
    clock_offset: options.ClockOffset = None,
    span: options.Span = None,
) -> None:
    """Refit a model's calibration and threshold to new recordings that have a reference pose."""
    from evidential_pose import Sources, api, load_model

    loaded = load_model(model)
    sources = Sources(
        pose=pose, features=features, image=image, camera=camera, depth=depth, reference=reference
    )
    remembered = loaded.manifest.inputs.sources
    check_output(output, [model, *options.files_of(recordings, sources, remembered)])
    lineup = options.lineup_settings(api.lineup_for(loaded), align, clock_offset, span)
    api.calibrate(
        loaded, recordings, sources=sources, lineup=lineup, mesh=mesh, mesh_scale=mesh_scale
    ).save(output)
    print(f"Wrote {output}.")


@app.command()
def predict(
    model: options.ModelPath,
    recording: options.RecordingPath,
    output: Annotated[Path, Option(help="A .csv or .mcap file to write.")],
    stream: Annotated[
        str, Option(help="The rows of a .csv: pose, fixed or fusion. A bag has them all.")
    ] = "pose",
    half_widths: options.HalfWidths = None,
    grasp: options.Grasp = None,
    max_risk: options.MaxRisk = None,
    bias_allowance: options.Bias = None,
    fusion_horizon: options.Horizon = None,
    motion: options.Motion = None,
    pose_of: options.PoseOf = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    camera: options.Camera = None,
    mesh: options.Mesh = None,
    mesh_scale: options.MeshScale = 1.0,
    depth: options.Depth = None,
    depth_bias: options.DepthBias = None,
) -> None:
    """Write what the node would have published for a recording."""
    from evidential_pose import Predictor, Sources, api, load_model
    from evidential_pose.estimates import checked_stream
    from evidential_pose.recordings.estimates_file import check_suffix, save_estimates

    settings = options.takeover_settings(
        half_widths, grasp, max_risk, bias_allowance, fusion_horizon, motion, pose_of, depth_bias
    )
    loaded, sources = (
        load_model(model),
        Sources(pose=pose, features=features, image=image, camera=camera, depth=depth),
    )
    check_output(
        output, [model, *options.files_of([recording], sources, loaded.manifest.inputs.sources)]
    )
    inputs = loaded.manifest.inputs
    rows = checked_stream(stream, inputs.takes_camera, inputs.is_relative)
    rows = "pose" if check_suffix(output) == ".mcap" else rows
    frames = api.frames_for(loaded, recording, sources, bool(mesh))
    predictor = Predictor(loaded, settings, device, mesh=mesh, mesh_scale=mesh_scale)
    estimates = chain.from_iterable(predictor.stream(frames, rows))
    save_estimates(estimates, output, settings.tolerance, bool(mesh))
    print(f"Wrote the results for {len(frames)} frames to {output}.")


@app.command()
def evaluate(
    paths: Annotated[
        list[Path], Argument(metavar="MODEL RECORDING...", help="With --topic, no model.")
    ],
    report: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    json: Annotated[Path | None, Option(help="A JSON file to write.")] = None,
    topic: Annotated[
        str | None, Option(help="Score this recorded topic's covariance, not a model.")
    ] = None,
    relative: Annotated[
        bool, Option("--relative", help="With --topic, score its twist and not its pose.")
    ] = False,
    watch: Annotated[float, Option(help="The seconds for which a pick may look.")] = 3.0,
    half_widths: options.HalfWidths = None,
    grasp: options.Grasp = None,
    max_risk: options.MaxRisk = None,
    bias_allowance: options.Bias = None,
    fusion_horizon: options.Horizon = None,
    motion: options.Motion = None,
    pose_of: options.PoseOf = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    camera: options.Camera = None,
    mesh: options.Mesh = None,
    mesh_scale: options.MeshScale = 1.0,
    depth: options.Depth = None,
    depth_bias: options.DepthBias = None,
    reference: options.Reference = None,
    align: options.Align = None,
    clock_offset: options.ClockOffset = None,
    span: options.Span = None,
) -> None:
    """Score a model, or a recorded topic, on recordings. With no reference, check the camera."""
    from evidential_pose import LineupSettings, Sources, api, load_model

    settings = options.takeover_settings(
        half_widths, grasp, max_risk, bias_allowance, fusion_horizon, motion, pose_of, depth_bias
    )
    sources = Sources(
        pose=pose, features=features, image=image, camera=camera, depth=depth, reference=reference
    )
    if not topic and len(paths) < 2:
        raise SettingsError("name a model and a recording, or a recording and its --topic")
    if topic and mesh:
        raise SettingsError("--topic scores what was recorded, so it takes no --mesh")
    model = None if topic else load_model(paths[0])
    if relative and model and not model.manifest.inputs.is_relative:
        raise SettingsError(f"{paths[0]} is no model of odometry; train one with --relative")
    remembered = model.manifest.inputs.sources if model else sources
    if report and json and report.resolve() == json.resolve():
        raise SettingsError(f"--report and --json are both {report}; name two files")
    for output in filter(None, (report, json)):
        check_output(output, options.files_of(paths, sources, remembered))
    lineup = options.lineup_settings(
        api.lineup_for(model) if model else LineupSettings(), align, clock_offset, span
    )
    if model:
        evaluation = api.evaluate(
            model,
            paths[1:],
            settings,
            sources=sources,
            lineup=lineup,
            device=device,
            watch=watch,
            mesh=mesh,
            mesh_scale=mesh_scale,
        )
    else:
        evaluation = api.evaluate_topic(
            topic or "",
            paths,
            settings.tolerance,
            reference=reference,
            lineup=lineup,
            relative=relative,
            fusion_horizon=settings.fusion_horizon,
        )
    print(evaluation.summary())
    if json:
        evaluation.save_json(json)
    if report:
        evaluation.save_report(report)


@app.command()
def replay(
    recording: options.RecordingPath,
    rate: Annotated[float, Option(help="A multiple of the recorded speed.")] = 1.0,
    clock: Annotated[bool, Option("--clock", help="Publish the recorded time on /clock.")] = False,
    wait: Annotated[float, Option(help="Seconds to wait for a listener before starting.")] = 10.0,
    pose_topic: Annotated[str, Option(help="Where a folder's poses go.")] = "input/pose",
    features_topic: Annotated[str, Option(help="Where a folder's features go.")] = "input/features",
    image_topic: Annotated[str, Option(help="Where a folder's images go.")] = "input/image",
    camera_topic: Annotated[str, Option(help="Where a folder's camera goes.")] = "input/camera",
    depth_topic: Annotated[str, Option(help="Where a folder's depth goes.")] = "input/depth",
    frame_id: Annotated[str, Option(help="The frame of a folder's poses.")] = "",
    fixed_frame_id: Annotated[str, Option(help="The frame of a folder's camera.")] = "",
) -> None:
    """Publish a recording on live topics. A bag keeps its own topic names."""
    from evidential_pose.recordings.playback import play, with_clock
    from evidential_pose.recordings.reading import open_container
    from evidential_pose.ros import require_ros

    if not rate > 0:
        raise SettingsError(f"--rate cannot be {rate}; give a number above 0")
    topics = {
        "camera": camera_topic,
        "features": features_topic,
        "pose": pose_topic,
        "image": image_topic,
        "depth": depth_topic,
        "reference": "reference",
    }
    require_ros()
    from evidential_pose.ros.replay import replay_alone

    with closing(open_container(recording)) as container:
        playback = play(container, topics, frame_id, fixed_frame_id)
        count = replay_alone(with_clock(playback) if clock else playback, rate, wait)
    print(f"Published {count} messages.")


@app.command()
def demo(
    output: Annotated[Path, Option(help="The folder for the results.")] = Path("demo_output"),
) -> None:
    """Run the main job on simulated data: record, train, serve, report."""
    from evidential_pose.cli.demo import run_demo

    run_demo(output)


def main(args: Sequence[str] | None = None) -> None:
    """Run a command; a failure that the user can put right ends in one line."""
    logging.basicConfig(format="%(message)s")
    try:
        app(args, prog_name="evidential-pose")
    except EvidentialPoseError as error:
        print(f"evidential-pose: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(1)

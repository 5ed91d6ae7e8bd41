"""The commands. Each imports what it needs, so that `--help` is quick."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from evidential_pose.cli import options
from evidential_pose.cli.options import Inputs, Takeover, Text, Truth, given, protect, with_groups
from evidential_pose.errors import EvidentialPoseError, SettingsError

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
@with_groups
def train(
    recordings: options.RecordingPaths,
    output: Annotated[Path, Option(help="The model file to write.")],
    inputs: Inputs,
    truth: Truth,
    seed: Annotated[int | None, Option(help="Overrides the config's seed.")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of training settings.")] = None,
    relative: Annotated[
        bool, Option("--relative", help="For odometry and SLAM: learn the error of the motion.")
    ] = False,
    backbone: Annotated[
        Text, Option(help="A pretrained image network: a hub name (microsoft/resnet-50) or folder.")
    ] = None,
    motion: options.Motion = None,
    pose_of: options.PoseOf = None,
    device: options.Device = "auto",
) -> None:
    """Train a model on recordings that have a reference pose."""
    from evidential_pose import api
    from evidential_pose.settings import TrainingSettings, load_settings

    shared = inputs.for_api(truth)
    protect(output, [*recordings, *filter(None, [config])], shared["sources"])
    settings = load_settings(TrainingSettings, config) if config else TrainingSettings()
    changes = {"seed": seed, "relative": relative or None, "motion": motion, "pose_of": pose_of}
    settings = settings.updated({**given(changes), "lineup": truth.applied_to(settings.lineup)})
    model = api.train(recordings, settings, backbone=backbone, device=device, **shared)
    model.save(output)
    summary = model.manifest.summary
    print(f"Trained on {summary.frames} frames. Validation chose {summary.choice}. Wrote {output}.")


@app.command()
@with_groups
def calibrate(
    model: options.ModelPath,
    recordings: options.RecordingPaths,
    output: Annotated[Path, Option(help="The new model file to write.")],
    inputs: Inputs,
    truth: Truth,
) -> None:
    """Refit a model's calibration and threshold to new recordings that have a reference pose."""
    from evidential_pose import api, load_model

    loaded, shared = load_model(model), inputs.for_api(truth)
    protect(output, [model, *recordings], shared["sources"], loaded.manifest.inputs.sources)
    lineup = truth.applied_to(api.lineup_for(loaded))
    api.calibrate(loaded, recordings, lineup=lineup, **shared).save(output)
    print(f"Wrote {output}.")


@app.command()
@with_groups
def predict(
    model: options.ModelPath,
    recording: options.RecordingPath,
    output: Annotated[Path, Option(help="A .csv or .mcap file to write.")],
    takeover: Takeover,
    inputs: Inputs,
    stream: Annotated[str, Option(help="The rows of a .csv: pose, fixed or fusion.")] = "pose",
    device: options.Device = "auto",
) -> None:
    """Write what the node would have published for a recording."""
    from evidential_pose import Predictor, api, load_model
    from evidential_pose.estimates import checked_stream
    from evidential_pose.recordings.estimates_file import check_suffix, save_estimates

    settings, loaded, mesh = takeover.settings(), load_model(model), inputs.mesh
    trained = loaded.manifest.inputs
    protect(output, [model, recording], inputs.sources(), trained.sources)
    rows = checked_stream(stream, trained.takes_camera, trained.is_relative)
    rows = "pose" if check_suffix(output) == ".mcap" else rows  # A bag has every stream.
    frames = api.frames_for(loaded, recording, inputs.sources(), bool(mesh))
    predictor = Predictor(loaded, settings, device, mesh=mesh, mesh_scale=inputs.mesh_scale)
    save_estimates(predictor.stream(frames, rows), output, settings.tolerance, bool(mesh))
    print(f"Wrote the results for {len(frames)} frames to {output}.")


@app.command()
@with_groups
def evaluate(
    paths: Annotated[
        list[Path], Argument(metavar="MODEL RECORDING...", help="With --topic, no model.")
    ],
    takeover: Takeover,
    inputs: Inputs,
    truth: Truth,
    report: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    json: Annotated[Path | None, Option(help="A JSON file to write.")] = None,
    topic: Annotated[Text, Option(help="Score this topic's covariance, not a model.")] = None,
    relative: Annotated[
        bool, Option("--relative", help="With --topic, score its twist and not its pose.")
    ] = False,
    watch: Annotated[float, Option(help="The seconds for which a pick may look.")] = 3.0,
    device: options.Device = "auto",
) -> None:
    """Score a model, or a recorded topic, on recordings. With no reference, check the camera."""
    from evidential_pose import LineupSettings, api, load_model

    settings, shared = takeover.settings(), inputs.for_api(truth)
    if not topic and len(paths) < 2:
        raise SettingsError("name a model and a recording, or a recording and its --topic")
    if topic and inputs.mesh:
        raise SettingsError("--topic scores what was recorded, so it takes no --mesh")
    if report and json and report.resolve() == json.resolve():
        raise SettingsError(f"--report and --json are both {report}; name two files")
    model = None if topic else load_model(paths[0])
    if relative and model and not model.manifest.inputs.is_relative:
        raise SettingsError(f"{paths[0]} is no model of odometry; train one with --relative")
    remembered = [model.manifest.inputs.sources] if model else []
    for output in filter(None, (report, json)):
        protect(output, paths, shared["sources"], *remembered)
    lineup = truth.applied_to(api.lineup_for(model) if model else LineupSettings())
    if model:
        shared |= {"lineup": lineup, "device": device, "watch": watch}
        evaluation = api.evaluate(model, paths[1:], settings, **shared)
    else:
        evaluation = api.evaluate_topic(
            topic or "",
            paths,
            settings.tolerance,
            reference=truth.reference,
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
    topics = {"camera": camera_topic, "features": features_topic, "pose": pose_topic}
    topics |= {"image": image_topic, "depth": depth_topic, "reference": "reference"}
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
    # Searching the libraries' objects for cycles, at import and at exit, is a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(args, prog_name="evidential-pose")
    except EvidentialPoseError as error:
        print(f"evidential-pose: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(1)

"""The commands. Each imports what it needs, so that `--help` is quick."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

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
def train(
    recordings: options.RecordingPaths,
    output: Annotated[Path, Option(help="The model file to write.")],
    seed: Annotated[int | None, Option(help="Overrides the config's seed.")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of training settings.")] = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    reference: options.Reference = None,
) -> None:
    """Train a model on recordings that have a reference pose."""
    from evidential_pose import Sources, api
    from evidential_pose.settings import TrainingSettings, load_settings

    sources = Sources(pose=pose, features=features, image=image, reference=reference)
    check_output(output, [*options.files_of(recordings, sources), *filter(None, [config])])
    settings = load_settings(TrainingSettings, config) if config else TrainingSettings()
    if seed is not None:
        settings = settings.updated({"seed": seed})
    model = api.train(recordings, settings, sources=sources, device=device)
    model.save(output)
    summary = model.manifest.summary
    print(f"Trained on {summary.frames} frames. Validation chose {summary.choice}. Wrote {output}.")


@app.command()
def predict(
    model: options.ModelPath,
    recording: options.RecordingPath,
    output: Annotated[Path, Option(help="A .csv or .mcap file to write.")],
    half_widths: options.HalfWidths = None,
    grasp: options.Grasp = None,
    max_risk: options.MaxRisk = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
) -> None:
    """Write what the node would have published for a recording."""
    from evidential_pose import Sources, api, load_model
    from evidential_pose.estimates_file import check_suffix, save_estimates

    settings = options.takeover_settings(half_widths, grasp, max_risk)
    loaded, sources = load_model(model), Sources(pose=pose, features=features, image=image)
    check_output(
        output, [model, *options.files_of([recording], sources, loaded.manifest.inputs.sources)]
    )
    check_suffix(output)
    estimates = api.predict(loaded, recording, settings, sources=sources, device=device)
    save_estimates(estimates, output)
    print(
        f"{len(estimates.risk)} frames: {(~estimates.answered).sum()} refused, "
        f"{estimates.takeover.sum()} with takeover. Wrote {output}."
    )


@app.command()
def evaluate(
    model: options.ModelPath,
    recordings: options.RecordingPaths,
    report: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    json: Annotated[Path | None, Option(help="A JSON file to write.")] = None,
    half_widths: options.HalfWidths = None,
    grasp: options.Grasp = None,
    max_risk: options.MaxRisk = None,
    device: options.Device = "auto",
    pose: options.Pose = None,
    features: options.Features = None,
    image: options.Image = None,
    reference: options.Reference = None,
) -> None:
    """Score a model on recordings that have a reference pose."""
    from evidential_pose import Sources, api, load_model

    settings = options.takeover_settings(half_widths, grasp, max_risk)
    loaded, sources = (
        load_model(model),
        Sources(pose=pose, features=features, image=image, reference=reference),
    )
    for output in filter(None, (report, json)):
        check_output(
            output, [model, *options.files_of(recordings, sources, loaded.manifest.inputs.sources)]
        )
    evaluation = api.evaluate(loaded, recordings, settings, sources=sources, device=device)
    print(evaluation.summary())
    if json:
        evaluation.save_json(json)
    if report:
        evaluation.save_report(report)


@app.command()
def replay(
    recording: options.RecordingPath,
    rate: Annotated[float, Option(help="A multiple of the recorded speed.")] = 1.0,
    wait: Annotated[float, Option(help="Seconds to wait for a listener before starting.")] = 10.0,
    pose_topic: Annotated[str, Option(help="Where a folder's poses go.")] = "input/pose",
    features_topic: Annotated[str, Option(help="Where a folder's features go.")] = "input/features",
    image_topic: Annotated[str, Option(help="Where a folder's images go.")] = "input/image",
    frame_id: Annotated[str, Option(help="The frame of a folder's poses.")] = "",
) -> None:
    """Publish a recording on live topics. A bag keeps its own topic names."""
    from evidential_pose.recordings.playback import play
    from evidential_pose.recordings.reading import open_container
    from evidential_pose.ros import require_ros

    if not rate > 0:
        raise SettingsError(f"--rate cannot be {rate}; give a number above 0")
    topics = {
        "features": features_topic,
        "pose": pose_topic,
        "image": image_topic,
        "reference": "reference",
    }
    playback = play(open_container(recording), topics, frame_id)
    require_ros()
    from evidential_pose.ros.replay import replay_alone

    print(f"Published {replay_alone(playback, rate, wait)} messages.")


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

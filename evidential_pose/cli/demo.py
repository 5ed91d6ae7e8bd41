"""The main job on simulated data: a pick cell in closed loop."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import trimesh

from evidential_pose import api
from evidential_pose.core.monitor.monitor import Monitor
from evidential_pose.core.prediction import blank_predictions
from evidential_pose.errors import OutputError
from evidential_pose.frames import Frames
from evidential_pose.model.file import load_model
from evidential_pose.model.inputs import Sources
from evidential_pose.predictor import Predictor
from evidential_pose.ros import NO_ROS, ros_is_available
from evidential_pose.simulation import cell
from evidential_pose.simulation.box import TOPICS

TRAINING, SCORED, PARTS, RATE = range(60), range(100, 112), range(1000, 1100), 10.0


def run_demo(folder: Path) -> None:
    """Record, train, pick and report, leaving the files in the folder."""
    mesh = folder / "simulated_box.stl"
    try:
        (folder / "bags").mkdir(parents=True, exist_ok=True)
        trimesh.Trimesh(**trimesh.triangles.to_kwargs(cell.MESH)).export(mesh)
    except OSError as error:
        raise OutputError(f"cannot write to {folder}: {error.strerror}") from error
    print("All of this demo is simulated: a wrist camera looks at one new box after another, and")
    print("from some views its estimator is steadily wrong. A grasp may be 15 mm and 0.15 rad off.")
    # Another core does all that training and picking need not wait for, so torch keeps to one.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with ProcessPoolExecutor(1, get_context("fork")) as aside:
        aside.submit(_compile, mesh)
        peers = aside.submit(cell.run_peers, TRAINING, PARTS, RATE)
        print(f"1. Recording {len(TRAINING)} looks with a reference, and training.", flush=True)
        trained = api.train(_recorded(folder, TRAINING), sources=Sources(camera=TOPICS["camera"]))
        trained.save(model := folder / "simulated.model")
        report, tallies = aside.submit(_report, model), peers.result()
        tallies |= pick(model, mesh)
        report.result()
    print(f"The bags, the model and a report are in {folder}.\n\n{cell.table(tallies)}")


def pick(model: Path, mesh: Path) -> dict[str, cell.Tally]:
    """Let the node advise on each box: without depth, and then with it."""
    how = "through the live node, over DDS" if ros_is_available() else f"WITHOUT the node: {NO_ROS}"
    print(f"2. Picking {len(PARTS)} new boxes {how}.", flush=True)
    with _adviser(model, mesh) as ours:
        tallies = {"evidential_pose": cell.run_cell(ours, PARTS, RATE)}
        ours.has_depth = True
        return tallies | {"evidential_pose with depth": cell.run_cell(ours, PARTS, RATE)}


def _compile(mesh: Path) -> None:
    """Fill the kernels' cache. Training compiles the track's itself, and then needs the monitor."""
    model = load_model("untrained")
    Monitor(model.manifest).check(Frames(np.empty(0, np.int64)), blank_predictions(0))
    Predictor(model, mesh=mesh)


def _recorded(folder: Path, seeds: range) -> list[Path]:
    bags = [folder / f"bags/simulated_{seed}.mcap" for seed in seeds]
    for seed, bag in zip(seeds, bags, strict=True):
        cell.record(seed, RATE).save(bag)
    return bags


def _report(model: Path) -> None:
    evaluation = api.evaluate(load_model(model), _recorded(model.parent, SCORED), cell.SETTINGS)
    evaluation.save_report(model.with_name("simulated_report.html"))


def _adviser(model: Path, mesh: Path) -> AbstractContextManager[cell.Adviser]:
    if not ros_is_available():
        return nullcontext(cell.Core(Predictor(load_model(model), cell.SETTINGS, mesh=mesh)))
    from evidential_pose.ros.live_cell import live_node

    return live_node(model, mesh)

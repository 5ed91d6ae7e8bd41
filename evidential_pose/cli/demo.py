"""The main job on simulated data: a pick cell in closed loop."""

import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import trimesh

from evidential_pose import api
from evidential_pose.errors import OutputError
from evidential_pose.model.file import load_model
from evidential_pose.model.inputs import Sources
from evidential_pose.predictor import Predictor
from evidential_pose.ros import NO_ROS, ros_is_available
from evidential_pose.simulation import cell
from evidential_pose.simulation.box import TOPICS

TRAINING, SCORED, PARTS, RATE = range(60), range(100, 112), range(1000, 1100), 10.0
COMPILE = """import sys, evidential_pose as ep
ep.Predictor(ep.load_model("untrained")).with_mesh(sys.argv[1])"""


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
    # On another core, a first run compiles the kernels in the order in which they are needed.
    with subprocess.Popen([sys.executable, "-c", COMPILE, mesh]):
        print(f"1. Recording {len(TRAINING)} looks with a reference, and training.", flush=True)
        bags = {seed: folder / f"bags/simulated_{seed}.mcap" for seed in (*TRAINING, *SCORED)}
        for seed, bag in bags.items():
            cell.record(seed, RATE).save(bag)
        sources = Sources(camera=TOPICS["camera"])
        model = api.train([bags[seed] for seed in TRAINING], sources=sources)
        model.save(path := folder / "simulated.model")
        evaluation = api.evaluate(model, [bags[seed] for seed in SCORED], cell.SETTINGS)
        evaluation.save_report(folder / "simulated_report.html")
    how = "through the live node, over DDS" if ros_is_available() else f"WITHOUT the node: {NO_ROS}"
    print(f"2. Picking {len(PARTS)} new boxes {how}.", flush=True)
    with _adviser(path, mesh) as ours:  # The node starts while the others pick.
        tallies = cell.compare(ours, TRAINING, PARTS, RATE)
    print(f"The bags, the model and a report are in {folder}.\n\n{cell.table(tallies)}")


def _adviser(model: Path, mesh: Path) -> AbstractContextManager[cell.Adviser]:
    if not ros_is_available():
        return nullcontext(cell.Core(Predictor(load_model(model), cell.SETTINGS, mesh=mesh)))
    from evidential_pose.ros.live_cell import live_node

    return live_node(model, mesh)

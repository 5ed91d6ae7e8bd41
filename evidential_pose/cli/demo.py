"""The main job on simulated data."""

import subprocess
import sys
from pathlib import Path

from evidential_pose import api
from evidential_pose.errors import OutputError
from evidential_pose.model.inputs import Sources
from evidential_pose.reasons import Kind, Reason
from evidential_pose.ros import NO_ROS, ros_is_available
from evidential_pose.simulation.box import RATE, TOPICS, simulate_wrist

TRAINING_RUNS = 6
RUN_SECONDS = 30
WARM_UP = "import evidential_pose as ep; ep.Predictor(ep.load_model('untrained'))"


class _Narrator:
    """Prints each takeover, each further kind of cause during it, and its end."""

    def __init__(self) -> None:
        self._told: set[Kind] = set()

    def __call__(self, seconds: float, reason: Reason) -> None:
        kind = reason.kind
        if reason and kind not in self._told and not (self._told and kind is Kind.RECOVERING):
            print(
                f"  {seconds:5.1f} s  {'        ' if self._told else 'TAKEOVER'}  {reason}",
                flush=True,
            )
            self._told.add(kind)
        elif not reason and self._told:
            print(f"  {seconds:5.1f} s  autonomous", flush=True)
            self._told.clear()


def run_demo(folder: Path) -> None:
    """Record, train, serve and report, leaving the files in the folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error
    # A first run compiles the node's kernels meanwhile, on another core.
    with subprocess.Popen([sys.executable, "-c", WARM_UP]):
        _run(folder)


def _run(folder: Path) -> None:
    print("All data in this demo is simulated: a wrist camera circles a box and finds it by PnP.")
    print(f"1. Recording {TRAINING_RUNS} runs in which a hand sometimes covers the box.")
    bags = [folder / f"simulated_train_{seed}.mcap" for seed in range(TRAINING_RUNS)]
    for seed, bag in enumerate(bags):
        simulate_wrist(seed, RUN_SECONDS).save(bag)
    new_run = folder / "simulated_new_run.mcap"
    simulate_wrist(TRAINING_RUNS, RUN_SECONDS, moved=True, unfamiliar=True).save(new_run)

    print("2. Training.", flush=True)
    model, model_path = (
        api.train(bags, sources=Sources(camera=TOPICS["camera"])),
        folder / "simulated.model",
    )
    model.save(model_path)

    narrator = _Narrator()
    if ros_is_available():
        from evidential_pose.ros.live_demo import run_live

        print(
            "3. Replaying a new run into the node over DDS, sped up. The box is moved; lights dim."
        )
        print(f"  The node published {run_live(model_path, new_run, narrator)} poses.")
    else:
        print(f"3. The node is NOT run: {NO_ROS}. These are its core's results for a new run.")
        for index, reason in enumerate(api.predict(model, new_run).reasons):
            narrator(index / RATE, reason)

    print("4. Scoring the new run against its reference.")
    evaluation = api.evaluate(model, new_run)
    evaluation.save_report(folder / "simulated_report.html")
    print(evaluation.summary())
    print(f"The bags, the model and the report are in {folder}.")

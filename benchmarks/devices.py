"""The CPU beside the GPU, on models of growing size, which is what `auto` chooses by.

    python benchmarks/devices.py

The pose model is trained on simulated runs. The others' weights are random: they do not change the
time.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from network_call import perturbed
from step import stepper, trained, wrist_frames
from timing import print_race, processor, race

import evidential_pose as ep
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.export import export_graph
from evidential_pose.learning.graph import Encoder, Graph
from evidential_pose.learning.head.fit_regression import REGRESSION_SHAPE
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.manifolds import SE3
from evidential_pose.learning.tasks.base import pose_as_step

DEVICES = ("cpu", "cuda")
INPUTS = {"2,048 features": ("features", (2048,))} | {
    f"{side}x{side * 3 // 4} colour image": ("image", (3, side * 3 // 4, side))
    for side in (64, 128, 192, 256, 512)
}


def graph_for(inputs: dict[str, torch.Tensor]) -> bytes:
    """Return the graph of a model that predicts the pose from these inputs."""
    encoder, image = Encoder(inputs, list(inputs)), inputs.get("image")
    shape = None if image is None else tuple(image.shape[1:])
    backbone = Backbone(len(encoder.groups), *REGRESSION_SHAPE, shape)
    network = perturbed(EvidentialNetwork(backbone, partial(Regression, SE3())))
    return export_graph(Graph(encoder, network, pose_as_step), inputs)


def at_30_hz(call: Callable[[], object]) -> float:
    """Return the median microseconds, with pauses in which the caches grow cold."""
    seconds = []
    for _ in range(25):
        time.sleep(1 / 30)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def print_both(title: str, calls: dict[str, Callable[[], object]]) -> None:
    """Print the calls' times back to back, and then as a camera paces them."""
    times = race(calls, 0.2)
    print_race(title, times | {f"{name}, at 30 Hz": at_30_hz(c) for name, c in calls.items()})


def main() -> None:
    """Print the tables."""
    print(processor(), torch.cuda.get_device_name())
    model, frames = [trained(device, "none") for device in DEVICES][-1], wrist_frames()
    torch.set_num_threads(1)
    print_both("The pose model's step", {d: stepper(model, frames, d) for d in DEVICES})
    runs = {d: partial(ep.Predictor(model, device=d).run, frames) for d in DEVICES}
    print_race(f"Predictor.run on {len(frames):,} frames", race(runs, 0.01, rounds=3))
    for title, (name, shape) in INPUTS.items():
        example = torch.rand(4, *shape)
        graph, frame = graph_for({name: example}), {name: example[:1].numpy()}
        engines = OnnxEngine(graph), TorchEngine(graph, "cuda")
        print_both(title, {engine.device: partial(engine, frame) for engine in engines})


if __name__ == "__main__":
    main()

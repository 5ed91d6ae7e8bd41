"""The whole step from a pose to a decision, grasp ranking, and the convolutional backbone.

    pip install gtsam && python benchmarks/step.py

It trains two models on simulated runs: of poses alone, and with the camera's motion.
"""

import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from network_call import INPUTS, in_our_runtime, peers
from timing import print_race, processor, race
from torch import Tensor, nn

import evidential_pose as ep
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.geometry import poses
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.export import export_graph
from evidential_pose.simulation.box import TOPICS, scatter, simulate_wrist

IMAGE = (3, 128, 128)


class Convolutional(nn.Module):
    """The image backbone, with or without its variance."""

    def __init__(self, propagate: bool) -> None:
        super().__init__()
        self.backbone, self.propagate = Backbone(18, 128, 3, 0.02, IMAGE), propagate

    def hidden(self, image: Tensor) -> Tensor:
        """Return the last hidden layer, and its variance if that is propagated."""
        x = image.flatten(1)[:, :18]
        if self.propagate:
            return torch.cat(self.backbone.moments(x, image), -1)
        return self.backbone(x, image)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"hidden": self.hidden(inputs["image"])}


def trained(device: str, camera: str) -> ep.Model:
    """Return a model without features, and print how long 20,000 frames took."""
    with tempfile.TemporaryDirectory() as folder:
        bags = [Path(folder, f"{seed}.mcap") for seed in range(10)]
        for seed, bag in enumerate(bags):
            simulate_wrist(seed, 70).save(bag)
        start = time.perf_counter()
        model = ep.train(
            bags,
            sources=ep.Sources(pose=TOPICS["pose"], features="none", camera=camera),
            device=device,
            progress=False,
        )
    print(
        f"{model.manifest.summary.frames} frames trained on {device} "
        f"in {time.perf_counter() - start:.1f} s"
    )
    return model


def wrist_frames() -> ep.Frames:
    """Return ten minutes that were not trained on."""
    run = simulate_wrist(99, 600)
    return ep.Frames(run.stamps_ns, run.estimates, cameras=run.cameras)


def stepper(model: ep.Model, frames: ep.Frames, device: str = "cpu") -> Callable[[], object]:
    """Return a call that takes the next frame that has a pose."""
    predictor = ep.Predictor(model, device=device)
    remaining = itertools.cycle([frame for frame in frames if any(frame.pose)])
    return lambda: predictor.update(next(remaining))


def eager(call: Callable[[Tensor], Tensor], x: np.ndarray) -> np.ndarray:
    """Call from and to NumPy."""
    return call(torch.from_numpy(x)).numpy()


def gtsam_stepper(frames: ep.Frames) -> Callable[[], object]:
    """Return a call that gives GTSAM the next pose in the fixed frame, and reads its result."""
    from smoothers import Smoother

    seen = frames.poses.any(1)
    placed = itertools.cycle(poses.compose(frames.cameras[seen], frames.poses[seen]))
    smoother, noise = Smoother(0.1, "Cauchy"), np.diag(np.repeat([1e-5, 1e-4], 3))
    return lambda: (smoother.update(next(placed), noise), smoother.covariance())


def time_step(models: dict[str, ep.Model]) -> None:
    """Race the predictor against GTSAM, and against an ensemble's network call alone."""
    frames = wrist_frames()
    ensemble, x = peers("cpu")["ensemble of 5"], np.ones((1, INPUTS), np.float32)
    calls = {
        "GTSAM, pose and covariance": gtsam_stepper(frames),
        **{f"whole step {name}": stepper(model, frames) for name, model in models.items()},
        "untrained": stepper(ep.load_model("untrained"), frames),
        "ensemble of 5, eager": partial(eager, ensemble, x),
        "ensemble of 5, in our runtime": in_our_runtime(ensemble, x),
    }
    print_race("One frame", race(calls))
    bulk = {name: partial(ep.Predictor(m, device="cpu").run, frames) for name, m in models.items()}
    print_race(f"Predictor.run on {len(frames):,} frames", race(bulk, 0.01, rounds=5))
    model = models["without a camera"]
    estimate, grasps = stepper(model, frames)(), scatter(0, 1000)
    widths = np.random.default_rng(0).uniform(0.005, 0.3, (1000, 6))
    rank = partial(ep.rank_grasps, model, estimate.pose, estimate.covariance)
    print_race(
        "rank_grasps",
        race({f"{n} grasps": partial(rank, grasps[:n], widths[:n]) for n in (10, 1000)}, 0.5),
    )


def time_images() -> None:
    """Race the propagating backbone against a plain pass and against sampling."""
    ours, plain, noisy = (
        Convolutional(True).eval(),
        Convolutional(False).eval(),
        Convolutional(False),
    )
    example = torch.randn(4, *IMAGE)
    x = example[:1].numpy()
    engines = [OnnxEngine(export_graph(module, {"image": example})) for module in (ours, plain)]
    calls = {
        "propagation, ONNX Runtime": partial(engines[0], {"image": x}),
        "plain pass, ONNX Runtime": partial(engines[1], {"image": x}),
        "plain pass, eager torch": partial(eager, plain.hidden, x),
        "MC dropout, 50 in one batch": partial(
            eager, lambda v: noisy.hidden(v.expand(50, -1, -1, -1)).var(0), x
        ),
    }
    print_race("One 128x128 image", race(calls))


def main() -> None:
    """Print the tables."""
    print(processor())
    models = {
        "without a camera": trained("cpu", "none"),
        "with a camera": trained("cpu", TOPICS["camera"]),
    }
    torch.set_num_threads(1)
    with torch.no_grad():
        time_step(models)
        time_images()


if __name__ == "__main__":
    main()

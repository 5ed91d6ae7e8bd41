"""The whole step from a pose to a decision, grasp ranking, and the convolutional backbone.

    python benchmarks/step.py [--device cuda]

It trains two models on simulated runs: of poses alone, and with the camera's motion.
"""

import argparse
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from network_call import INPUTS, in_our_runtime, peers
from smoothers import Smoother
from timing import print_race, processor, race
from torch import Tensor, nn

import evidential_pose as ep
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.engines.torch_engine import TorchEngine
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


def on_device(call, x: np.ndarray, device: str) -> np.ndarray:
    """Call from and to NumPy."""
    return call(torch.from_numpy(x).to(device)).cpu().numpy()


def time_step(models: dict[str, ep.Model], device: str) -> None:
    """Race the predictor against an ensemble's network call alone, and against GTSAM."""
    run = simulate_wrist(99, 600)
    frames = ep.Frames(run.stamps_ns, run.estimates, cameras=run.cameras)
    seen = [frame for frame in frames if any(frame.pose)]

    def stepper(model: ep.Model, where: str):
        predictor, remaining = ep.Predictor(model, device=where), itertools.cycle(seen)
        return lambda: predictor.update(next(remaining))

    calls = {
        f"whole step {name}, on {where}": stepper(model, where)
        for name, model in models.items()
        for where in dict.fromkeys([device, "cpu"])
    }
    ensemble, x = peers(device)["ensemble of 5"], np.ones((1, INPUTS), np.float32)
    smoother, noise = Smoother(0.1, "Cauchy"), np.diag(np.repeat([1e-5, 1e-4], 3))
    placed = itertools.cycle(
        poses.compose(*np.array([(f.camera, f.pose) for f in seen]).swapaxes(0, 1))
    )
    calls["untrained"] = stepper(ep.load_model("untrained"), "cpu")
    calls["GTSAM, pose and covariance"] = lambda: (
        smoother.update(next(placed), noise),
        smoother.covariance(),
    )
    calls["ensemble of 5, ONNX Runtime"] = in_our_runtime(ensemble, x) if device == "cpu" else None
    print_race(
        "One frame",
        race(
            {"ensemble of 5, eager": partial(on_device, ensemble, x, device)}
            | {k: v for k, v in calls.items() if v}
        ),
    )
    bulk = {name: partial(ep.Predictor(m, device=device).run, frames) for name, m in models.items()}
    print_race(f"Predictor.run on {len(frames):,} frames", race(bulk, 0.01))
    model = models["without a camera"]
    estimate, grasps = ep.Predictor(model, device="cpu").update(seen[0]), scatter(0, 1000)
    widths = np.random.default_rng(0).uniform(0.005, 0.3, (1000, 6))
    rank = partial(ep.rank_grasps, model, estimate.pose, estimate.covariance)
    print_race(
        "rank_grasps",
        race({f"{n} grasps": partial(rank, grasps[:n], widths[:n]) for n in (10, 1000)}, 0.5),
    )


def time_images(device: str) -> None:
    """Race the propagating backbone against a plain pass and against sampling."""
    ours, plain, noisy = (
        Convolutional(True).eval(),
        Convolutional(False).eval(),
        Convolutional(False),
    )
    example = torch.randn(4, *IMAGE)
    x, calls = example[:1].numpy(), {}
    graphs = [export_graph(module, {"image": example}) for module in (ours, plain)]
    if device == "cuda":
        calls["propagation, CUDA engine"] = partial(TorchEngine(graphs[0], device), {"image": x})
    calls["propagation, ONNX Runtime"] = partial(OnnxEngine(graphs[0]), {"image": x})
    calls["plain pass, ONNX Runtime"] = partial(OnnxEngine(graphs[1]), {"image": x})
    calls["plain pass, eager torch"] = partial(on_device, plain.to(device).hidden, x, device)
    noisy.to(device)
    calls["MC dropout, 50 in one batch"] = partial(
        on_device, lambda v: noisy.hidden(v.expand(50, -1, -1, -1)).var(0), x, device
    )
    print_race("One 128x128 image", race(calls))


def main() -> None:
    """Print the three tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    print(processor(), torch.cuda.get_device_name() if args.device == "cuda" else "")
    models = {
        "without a camera": trained(args.device, "none"),
        "with a camera": trained(args.device, TOPICS["camera"]),
    }
    torch.set_num_threads(1)
    with torch.no_grad():
        time_step(models, args.device)
        time_images(args.device)


if __name__ == "__main__":
    main()

"""The network call beside its peers: 64 inputs, three hidden layers of 128, six outputs.

    python benchmarks/network_call.py [--device cuda]

Ours returns the mean and both calibrated 6x6 terms. Every call goes from a NumPy array to NumPy
arrays, so copies to and from a GPU count. Weights are random: they do not change the time.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from distprop import SDP
from edl_pytorch import NormalInvGamma
from timing import print_race, processor, race
from torch import Tensor, nn
from torchadf import nn as adf

from evidential_pose.core.calibration import scaled_terms
from evidential_pose.core.engines import Fastest, with_kernel
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.core.network import Terms
from evidential_pose.learning.backbone import Backbone, dropout_mlp
from evidential_pose.learning.export import export_graph
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.manifolds import Euclidean
from evidential_pose.model.calibration import Calibration

INPUTS, WIDTH, DEPTH, OUTPUTS = 64, 128, 3, 6
SAMPLES, MEMBERS = 50, 5
EXPORTED = re.compile("edl|ensemble")
"""The two fastest peers are also timed in our runtime."""


def perturbed(module: nn.Module) -> nn.Module:
    """Return it without zeros and identities, which would let the exporter drop operators."""
    for values in module.state_dict().values():
        values.add_(0.01 * torch.rand_like(values))
    return module


class Ours(nn.Module):
    """The product's network, without the track."""

    def __init__(self) -> None:
        super().__init__()
        mean = partial(Regression, Euclidean(OUTPUTS))
        self.network = perturbed(EvidentialNetwork(Backbone(INPUTS, WIDTH, DEPTH, 0.1), mean))

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return vars(self.network(inputs["x"]))


def calibrated(engine: Callable, calibration: Calibration, x: np.ndarray) -> tuple:
    """Return the mean and both calibrated terms."""
    terms = Terms(**engine({"x": x}))
    return terms.point, *scaled_terms(calibration, terms)


def peers(device: str) -> dict[str, Callable[[Tensor], Tensor]]:
    """Return the usual ways to a mean and two variances, in eager torch."""
    edl = nn.Sequential(*dropout_mlp(INPUTS, WIDTH, DEPTH, 0), NormalInvGamma(WIDTH, OUTPUTS)).to(
        device
    )
    members = [
        nn.Sequential(*dropout_mlp(INPUTS, WIDTH, DEPTH, 0), nn.Linear(WIDTH, 2 * OUTPUTS)).to(
            device
        )
        for _ in range(MEMBERS)
    ]
    noisy = nn.Sequential(*dropout_mlp(INPUTS, WIDTH, DEPTH, 0.1), nn.Linear(WIDTH, 2 * OUTPUTS))
    noisy.to(device)

    def evidential(x: Tensor) -> Tensor:
        mean, nu, alpha, beta = edl(x)
        aleatoric = beta / (alpha - 1)
        return torch.cat([mean, aleatoric, aleatoric / nu], -1)

    def pooled(outputs: Tensor) -> Tensor:
        means, log_variances = outputs.chunk(2, -1)
        return torch.cat([means.mean(0), log_variances.exp().mean(0), means.var(0)], -1)

    filtered = adf.Sequential(
        *(
            adf.Linear(*layer.weight.T.shape) if isinstance(layer, nn.Linear) else adf.ReLU()
            for layer in members[0]
        )
    )
    filtered.to(device)
    plain = nn.Sequential(*dropout_mlp(INPUTS, WIDTH, DEPTH, 0), nn.Linear(WIDTH, OUTPUTS))
    stable = SDP(plain.requires_grad_(False), 0.1, OUTPUTS, create_graph=False, vectorize=True).to(
        device
    )

    return {
        "torch-adf (diagonal)": lambda x: torch.cat(filtered(x, torch.full_like(x, 0.01)), -1),
        "distprop": lambda x: stable(x)[1],
        "edl-pytorch (diagonal, no propagation)": evidential,
        f"ensemble of {MEMBERS}": lambda x: pooled(torch.stack([net(x) for net in members])),
        f"MC dropout, {SAMPLES} in one batch": lambda x: pooled(noisy(x.expand(SAMPLES, -1, -1))),
    }


class _Named(nn.Module):
    def __init__(self, call: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.call = call

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"y": self.call(inputs["x"])}


def in_our_runtime(call: Callable[[Tensor], Tensor], x: np.ndarray) -> Callable[[], object]:
    """Return a peer's call, exported and run by the faster of our engines for the CPU."""
    graph = export_graph(_Named(call), {"x": torch.randn(4, INPUTS)})
    return partial(Fastest([OnnxEngine(graph), with_kernel(graph, OnnxEngine(graph))]), {"x": x})


def main() -> None:
    """Print a table for batch 1 and one for batch 1024."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = parser.parse_args().device
    torch.set_num_threads(1)
    graph = export_graph(Ours(), {"x": torch.randn(4, INPUTS)})
    engines = {"ours, on the CPU": with_kernel(graph, OnnxEngine(graph))}
    if device == "cuda":
        engines = {"ours, CUDA engine": TorchEngine(graph, device)} | engines
    eager, calibration = peers(device), Calibration.neutral(OUTPUTS)

    def from_numpy(call: Callable[[Tensor], Tensor], x: np.ndarray) -> np.ndarray:
        return call(torch.from_numpy(x).to(device)).cpu().numpy()

    print(processor(), torch.cuda.get_device_name() if device == "cuda" else "", torch.__version__)
    for batch in (1, 1024):
        x = np.random.default_rng(0).standard_normal((batch, INPUTS), np.float32)
        calls = {
            name: partial(calibrated, engine, calibration, x) for name, engine in engines.items()
        }
        calls |= {name: partial(from_numpy, call, x) for name, call in eager.items()}
        for name in filter(EXPORTED.match, eager if device == "cpu" else ()):
            calls[f"{name}, in our runtime"] = in_our_runtime(eager[name], x)
        with torch.no_grad():
            print_race(f"Batch {batch}", race(calls))


if __name__ == "__main__":
    main()

"""The slides' UCI table: MC dropout, variance propagation and our default, on the standard splits.

    python benchmarks/uci.py FOLDER [--only NAME...] [--methods dropout default]

FOLDER has a subfolder for each set, with data.txt, index_features.txt, index_target.txt and
test_rows.txt, whose row i lists split i's test rows. The dropout network is Gal and Ghahramani's:
one hidden layer of 50 (100 for protein). Its rate, its stopping and the noise level are chosen on
a fifth of each split's training rows. All splits of a set train side by side.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from timing import print_race, race
from torch import Tensor, nn

import evidential_pose as ep
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.propagation import Propagation, sample_moments

RATES = (0.0005, 0.005, 0.05)
SAMPLES = 1000
NOISE_LEVELS = torch.logspace(-6, 0.3, 64)
PUBLISHED = {
    # RMSE of MC dropout and of propagation, then their log-likelihoods, each with a standard error.
    "bostonHousing": [(3.06, 0.18), (3.13, 0.22), (-2.55, 0.07), (-2.65, 0.12)],
    "concrete": [(5.42, 0.10), (5.42, 0.11), (-3.11, 0.02), (-3.13, 0.02)],
    "energy": [(1.60, 0.05), (1.59, 0.05), (-1.91, 0.03), (-1.96, 0.03)],
    "kin8nm": [(0.08, 0.00), (0.08, 0.00), (1.10, 0.01), (1.11, 0.01)],
    "naval-propulsion-plant": [(0.00, 0.00), (0.00, 0.00), (4.36, 0.01), (3.64, 0.02)],
    "power-plant": [(4.04, 0.04), (4.05, 0.04), (-2.82, 0.01), (-2.85, 0.01)],
    "protein-tertiary-structure": [(4.42, 0.03), (4.42, 0.03), (-2.90, 0.01), (-2.90, 0.00)],
    "wine-quality-red": [(0.63, 0.01), (0.63, 0.01), (-0.95, 0.02), (-0.95, 0.01)],
    "yacht": [(2.89, 0.25), (3.14, 0.31), (-2.32, 0.10), (-2.10, 0.07)],
}


def load(folder: Path) -> list[tuple[np.ndarray, ...]]:
    """Return (training x, training y, test x, test y) for each split, training rows shuffled."""
    data = np.loadtxt(folder / "data.txt")
    x, y = (
        data[:, np.loadtxt(folder / f"index_{n}.txt", int, ndmin=1)] for n in ("features", "target")
    )
    rng, tests = np.random.default_rng(0), np.loadtxt(folder / "test_rows.txt", int)
    trains = [rng.permutation(np.setdiff1d(np.arange(len(data)), test)) for test in tests]
    return [(x[a], y[a], x[b], y[b]) for a, b in zip(trains, tests, strict=True)]


def network(inputs: int, width: int, rate: float) -> nn.Sequential:
    """Return a network with dropout before each of its two affine maps."""
    return nn.Sequential(
        nn.Dropout(rate), nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(rate), nn.Linear(width, 1)
    )


def log_density(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Return a normal's log density."""
    return -((y - mean).square() / variance + (2 * torch.pi * variance).log()) / 2


def propagated(net: nn.Sequential, x: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the errors, and the mean log-likelihood at each noise variance, in one pass."""
    mean, variance = Propagation(net, full=True)(x)
    return y - mean, log_density(y, mean, variance[..., 0] + noise).mean(0)


def sampled(
    net: nn.Sequential, x: Tensor, y: Tensor, noise: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Return the same under the mixture of MC samples."""
    outputs = torch.stack([net.train()(x) for _ in range(count)])
    densities = torch.cat([log_density(y, outputs, level).logsumexp(0) for level in noise], 1)
    return y - outputs.mean(0), densities.mean(0) - np.log(count)


def dropout_rows(splits: list, width: int, device: str) -> tuple[dict[str, list], nn.Sequential]:
    """Return (RMSE, log-likelihood) of both methods for each split, and one of the networks."""
    scaled = []
    for x, y, x_test, y_test in splits:
        parts = [
            (v - b.mean(0)) / (b.std(0) + 1e-9)
            for v, b in ((x, x), (y, y), (x_test, x), (y_test, y))
        ]
        scaled.append([torch.tensor(part, dtype=torch.float32) for part in parts])
    data = {
        name: torch.stack([split[k] for split in scaled])[:, None].to(device)
        for k, name in enumerate("xy")
    }
    count, inputs = splits[0][0].shape
    held = count // 5
    folds = torch.where(torch.arange(count) < held, 0, -1).expand(len(splits), -1).to(device)
    schedule = Schedule(int(np.clip(2 * count, 3000, 8000)), 128, 1e-2, 0.01, 20)
    fits = []
    for rate in RATES:
        teams = [[network(inputs, width, rate).to(device) for _ in range(2)] for _ in splits]
        losses = optimise(
            teams, lambda n, x, y: (n(x) - y).square()[:, 0], data, folds, schedule, lambda _: None
        )
        fits.append(list(zip(losses, teams, strict=True)))

    rows = {"MC dropout": [], "propagation": []}
    for options, (x, y, x_test, y_test), (_, raw, *_) in zip(
        zip(*fits, strict=True), scaled, splits, strict=True
    ):
        checker, net = (member.cpu() for member in min(options, key=lambda option: option[0])[1])
        check = x[:held][:1000], y[:held][:1000], NOISE_LEVELS
        with torch.no_grad():
            noise = NOISE_LEVELS[sampled(checker, *check, 50)[1].argmax(), None]
            results = {"MC dropout": sampled(net, x_test, y_test, noise, SAMPLES)}
            noise = NOISE_LEVELS[propagated(checker, *check)[1].argmax(), None]
            results["propagation"] = propagated(net, x_test, y_test, noise)
        for name, (errors, likelihood) in results.items():
            rows[name].append(
                (
                    float(errors.square().mean().sqrt()) * raw.std(),
                    float(likelihood) - np.log(raw.std()),
                )
            )
    return rows, net


def default_rows(splits: list, device: str) -> list[tuple[float, float]]:
    """Return our default's (RMSE, log-likelihood) for each split."""
    rows, together = [], 20 if device == "cuda" else 4
    for start in range(0, len(splits), together):
        some = splits[start : start + together]
        for model, (_, _, x, y) in zip(
            ep.fit_many([s[:2] for s in some], device=device), some, strict=True
        ):
            found = model.predict(x)
            rows.append(
                (
                    np.sqrt((model.error(found, y) ** 2).mean()),
                    model.log_likelihood(found, y).mean(),
                )
            )
    return rows


def time_methods(net: nn.Sequential) -> None:
    """Print the time to score 1,000 rows."""
    x, one_pass = torch.randn(1000, net[1].in_features), Propagation(net, full=True)
    diagonal = Propagation(net)
    calls = {
        "propagation, full covariance": lambda: one_pass(x),
        "propagation, diagonal": lambda: diagonal(x),
    }
    for count in (50, SAMPLES):
        calls[f"MC dropout, {count} in one batch"] = lambda n=count: sample_moments(net, x, n)
        calls[f"MC dropout, {count} in a loop"] = lambda n=count: torch.stack(
            [net.train()(x) for _ in range(n)]
        ).var(0)
    with torch.no_grad():
        print_race("1,000 rows", race(calls))


def main() -> None:
    """Print a row for each set and method, and plot the log-likelihoods."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=list(PUBLISHED), choices=PUBLISHED)
    parser.add_argument(
        "--methods", nargs="+", default=["dropout", "default"], choices=["dropout", "default"]
    )
    parser.add_argument("--output", type=Path, default=Path("benchmark_output"))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    args.output.mkdir(exist_ok=True)
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, net = figure.subplots(), None
    print("| Set | Method | RMSE | Log-likelihood |\n|---|---|---|---|")
    for name in args.only:
        torch.manual_seed(0)
        splits, rows = load(args.folder / name), {}
        if "dropout" in args.methods:
            rows, net = dropout_rows(splits, 100 if name.startswith("protein") else 50, args.device)
        if "default" in args.methods:
            rows["default"] = default_rows(splits, args.device)
        published = PUBLISHED[name]
        cells = {"slides, MC dropout": published[::2], "slides, propagation": published[1::2]}
        for method, values in rows.items():
            cells[method] = list(
                zip(
                    np.mean(values, 0),
                    np.std(values, 0, ddof=1) / np.sqrt(len(values)),
                    strict=True,
                )
            )
        for index, (method, (rmse, likelihood)) in enumerate(cells.items()):
            print(
                f"| {name} | {method} | {rmse[0]:.3g} ± {rmse[1]:.2g} | "
                f"{likelihood[0]:.3f} ± {likelihood[1]:.3f} |",
                flush=True,
            )
            gain, label = likelihood[0] - published[2][0], method if name == args.only[0] else None
            axes.errorbar(gain, name, xerr=likelihood[1], fmt="o", color=f"C{index}", label=label)
    axes.set_xlabel("log-likelihood above the slides' MC dropout")
    axes.legend()
    figure.savefig(args.output / "uci.png", dpi=90)
    if net is not None:
        time_methods(net)


if __name__ == "__main__":
    main()

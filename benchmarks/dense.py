"""Per-pixel variance of a small convolutional network, propagated beside sampled.

    python benchmarks/dense.py [--output DIR]

The scenes are generated: discs and squares at random depths, shaded by their depth.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from timing import print_race, race
from torch import Tensor, nn

from evidential_pose.propagation import Propagation, sample_moments

SIDE, SAMPLES = 32, 1000


def scenes(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return images, depths and labels (0 floor, 1 disc, 2 square)."""
    grid = torch.stack(torch.meshgrid([torch.linspace(0, 1, SIDE)] * 2, indexing="ij"))
    depth, labels = (2 - grid[:1]).repeat(count, 1, 1, 1), torch.zeros(count, 1, SIDE, SIDE).long()
    for label, norm in [(1, 2), (2, torch.inf)] * 2:
        distance = 0.4 + torch.rand(count, 1, 1, 1)
        offsets = grid - torch.rand(count, 2, 1, 1)
        covered = (offsets.norm(norm, dim=1, keepdim=True) < 0.13 / distance) & (distance < depth)
        depth, labels = torch.where(covered, distance, depth), torch.where(covered, label, labels)
    tint = torch.tensor([[0.6, 0.6, 0.6], [0.9, 0.6, 0.5], [0.5, 0.6, 0.9]])[labels[:, 0]]
    images = tint.permute(0, 3, 1, 2) / (0.5 + depth)
    return images + 0.05 * torch.randn_like(images), depth, labels[:, 0]


def network(outputs: int) -> nn.Sequential:
    """Return an encoder and decoder with dropout in the middle."""

    def block(a: int, b: int) -> list[nn.Module]:
        return [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()]

    return nn.Sequential(
        *block(3, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.Dropout(0.2),
        nn.ConvTranspose2d(32, 16, 2, stride=2),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Conv2d(16, outputs, 3, padding=1),
    )


@torch.no_grad()
def compare(task: str, net: nn.Sequential, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Print how both ReLU rules agree with sampling; return the mean and both maps of std."""
    sampled = torch.cat([sample_moments(net, x[None], SAMPLES)[1] for x in images]).sum(1).sqrt()
    for rule in ("slope", "exact"):
        mean, variance = Propagation(net, exact_relu=rule == "exact")(images)
        stds = variance.sum(1).sqrt()
        agreement = spearmanr(stds.flatten(), sampled.flatten()).statistic
        print(f"| {task} | {rule} | {agreement:.3f} | {(stds / sampled).median():.2f} |")
    return mean, stds, sampled


def main() -> None:
    """Train both tasks, print the agreement and the times, and plot one scene."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("benchmark_output"))
    folder = parser.parse_args().output
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    print("| Task | ReLU rule | Rank correlation | Median ratio of std |\n|---|---|---|---|")
    for task, row in zip(("depth", "segmentation"), figure.subplots(2, 4), strict=True):
        net = network(1 if task == "depth" else 3)
        optimiser = torch.optim.Adam(net.parameters(), 3e-3)
        for _ in range(400):
            images, depth, labels = scenes(16)
            optimiser.zero_grad()
            output = net(images)
            loss = (
                (output - depth).square().mean()
                if task == "depth"
                else nn.functional.cross_entropy(output, labels)
            )
            loss.backward()
            optimiser.step()
        images = scenes(4)[0]
        if task == "segmentation":
            compare("segmentation, logits", net, images)
            net.append(nn.Softmax(1))
        mean, stds, sampled = compare(task, net, images)
        panels = {
            "image": images[0].permute(1, 2, 0).clamp(0, 1),
            task: mean[0, 0] if task == "depth" else mean[0].argmax(0),
            "std, one pass": stds[0],
            f"std, {SAMPLES} samples": sampled[0],
        }
        for axes, (title, values) in zip(row, panels.items(), strict=True):
            axes.imshow(values, **({"vmin": 0, "vmax": sampled[0].max()} if "std" in title else {}))
            axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(folder / "dense.png", dpi=80)
    one_pass, x = Propagation(net), images[:1]
    with torch.no_grad():
        calls = {
            "propagation": lambda: one_pass(x),
            "MC dropout, 50 in one batch": lambda: sample_moments(net, x, 50),
        }
        print_race("One image", race(calls))


if __name__ == "__main__":
    main()

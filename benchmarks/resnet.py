"""One pass through a ResNet-18 with dropout, beside sampling.

    python benchmarks/resnet.py PICTURE [--size 128] [--samples 1000]

The weights are ImageNet's, from `timm/resnet18.a1_in1k`, or random. The six outputs are a random
linear map of the pooled features.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from evidential_pose.propagation import Propagation, sample_moments, with_noise

WIDTHS = (64, 64, 128, 256, 512)
BLOCKS = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]
PLACES = {
    "inside each block": [f"{block}.bn1" for block in BLOCKS],
    "after each stage": BLOCKS[1::2],
    "after the last two stages": BLOCKS[5::2],
}


class Block(nn.Module):
    """Two convolutions and a shortcut."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x: Tensor) -> Tensor:
        found = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        found += self.downsample(x)
        return found.relu_()


class ResNet18(nn.Module):
    """With the layer names that published weights have."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for stage, (inputs, width) in enumerate(itertools.pairwise(WIDTHS), 1):
            setattr(self, f"layer{stage}", nn.Sequential(Block(inputs, width), Block(width, width)))
        self.pose = nn.Linear(512, 6)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.pose(torch.flatten(nn.functional.adaptive_avg_pool2d(x, 1), 1))


@torch.no_grad()
def main() -> None:
    """Print one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--samples", type=int, default=1000)
    args = parser.parse_args()
    torch.manual_seed(0)
    pixels = np.array(Image.open(args.picture).convert("RGB").resize((args.size, args.size)))
    x = (torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255 - 0.45) / 0.225
    networks = {"ImageNet": ResNet18().eval(), "random": ResNet18()}
    for _ in range(30):  # Its batch norms then scale as a trained network's do.
        networks["random"](x + 0.3 * torch.randn(4, *x.shape[1:]))
    networks["random"].eval()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    networks["ImageNet"].load_state_dict(weights, strict=False)
    print("| Weights | Noise, at 0.1 | Our std / the samples' | With exact_relu | Cost / 50's |")
    print("|---|---|---|---|---|")
    for name, kind, place in itertools.product(networks, (nn.Dropout, nn.Dropout2d), PLACES):
        model = with_noise(networks[name], dict.fromkeys(PLACES[place], kind(0.1)))
        one_pass = Propagation(model)
        sample, parts = partial(sample_moments, model, x, 50), []
        sampled = repeat(
            lambda p=parts, f=sample: p.append(f()[1]), number=1, repeat=args.samples // 50
        )
        variances = (f(x)[1] for f in (one_pass, Propagation(model, exact_relu=True)))
        ratios = " | ".join(
            f"{(v / torch.cat(parts).mean(0)).sqrt().median():.2f}" for v in variances
        )
        cost = np.median(repeat(partial(one_pass, x), number=1, repeat=9)) / np.median(sampled)
        print(f"| {name} | {kind.__name__} {place} | {ratios} | {cost:.3f} |", flush=True)


if __name__ == "__main__":
    main()

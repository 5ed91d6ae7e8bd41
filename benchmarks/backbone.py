"""A backbone model on real pictures: what finds the unfamiliar ones, and how long a frame takes.

    python benchmarks/backbone.py MODEL FOLDER... [--device cuda]

The folders are recordings that the model has not seen. Each picture is also shown darkened,
blurred, and with the object covered.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import mannwhitneyu
from timing import print_race, race

import evidential_pose as ep
from evidential_pose.api import frames_for
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.network import Network
from evidential_pose.core.parts import track_for
from evidential_pose.core.validate import Validator
from evidential_pose.learning.vision.pretrained import Pretrained
from evidential_pose.propagation import sample_moments


def covered(frames: ep.Frames, model: ep.Model) -> np.ndarray:
    """Put a grey card over the middle of each crop, or of each picture."""
    crop, images = model.manifest.inputs.crop, frames.images.copy()
    boxes = crop.boxes(frames.poses, None) if crop else [[0.5, 0.5, 1, 1]] * len(images)
    for image, (x, y, width, height) in zip(images, boxes, strict=True):
        ends = np.array([y, x]) + np.outer([-0.35, 0.35], [height, width])
        (top, left), (bottom, right) = (ends.clip(0, 1) * image.shape[:2]).astype(int)
        image[top:bottom, left:right] = 128
    return images


CHANGES = {
    "as recorded": lambda frames, _: frames.images,
    "a quarter as bright": lambda frames, _: frames.images // 4,
    "blurred by 3 pixels": lambda frames, _: gaussian_filter(frames.images, (0, 3, 3, 0)),
    "covered": covered,
}


def scores(predictor: ep.Predictor, frames: ep.Frames) -> np.ndarray:
    """Return each frame's novelty, propagated term, epistemic term, and whether it is flagged."""
    manifest, rows = predictor.model.manifest, []
    validator, track, network = (
        Validator(manifest.inputs),
        track_for(manifest),
        Network(predictor.engine),
    )
    for frame in frames:
        features = track.add(validator.check([frame])[1])
        terms = network(features)
        found = apply_calibration(predictor.model.calibration, features.contexts, terms)
        novelty, propagated = terms.novelty.item(), terms.propagated[0].trace()
        rows.append(
            (novelty, propagated, found["epistemic"][0].trace(), novelty > manifest.novelty_limit)
        )
    return np.array(rows)


@torch.no_grad()
def main() -> None:
    """Print the ablation, then the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", default="microsoft/resnet-50", help="sampled with dropout")
    args = parser.parse_args()
    model, found = ep.load_model(args.model), defaultdict(list)
    predictor = ep.Predictor(model, device=args.device)
    for folder in args.folders:
        frames = frames_for(model, folder, None)
        frames = replace(frames, images=frames.pixels())
        for name, change in CHANGES.items():
            found[name].append(scores(predictor, replace(frames, images=change(frames, model))))
    clean = np.concatenate(found["as recorded"])
    print("| Pictures | AUROC: evidence | propagated term | both | Flagged as unfamiliar |")
    print("|---|---|---|---|---|")
    for name, parts in found.items():
        ours = np.concatenate(parts)
        areas = mannwhitneyu(ours[:, :3], clean[:, :3]).statistic / len(ours) / len(clean)
        print(f"| {name} | {' | '.join(f'{a:.3f}' for a in (*areas, ours[:, 3].mean()))} |")

    peer = torch.nn.Sequential(torch.nn.Dropout(0.1), Pretrained(args.peer)).to(args.device).eval()
    crop, stream = torch.rand(1, 3, 224, 224, device=args.device), list(frames)
    turns = (stream[k % len(stream)]._replace(stamp_ns=k * 10**8) for k in range(10**9))
    calls = {
        "an image to a decision": lambda: predictor.update(next(turns)),
        "one plain pass in torch": lambda: peer(crop).sum().item(),
        "50 dropout samples in one batch": lambda: sample_moments(peer, crop, 50)[1].sum().item(),
    }
    print_race(f"On {predictor.engine.device}", race(calls, rounds=3))


if __name__ == "__main__":
    main()

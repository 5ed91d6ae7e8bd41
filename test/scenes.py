"""Pictures in which a bright patch marks the object, and a tiny ResNet to look at them."""

import numpy as np
from support import PRECISE, white_run, write_folder, write_images

from evidential_pose.geometry import poses

WIDTH, HEIGHT, FOCAL = 240, 160, 300.0
MATRIX = [FOCAL, 0, WIDTH / 2, 0, FOCAL, HEIGHT / 2, 0, 0, 1]


def scene(seed, count=120, telling=True):
    """Stamps, truth, estimate, pictures, and where the object is hidden and so ten times as noisy.

    A look-alike stands in a corner whenever the object is hidden, so that only a crop tells.
    """
    rng = np.random.default_rng(seed)
    stamps, truth, _ = white_run(seed, count)
    hidden = rng.random(count) < 0.3
    noise = np.where(hidden, 10, 1)[:, None] * PRECISE * rng.standard_normal((count, 6))
    pictures = rng.integers(40, 60, (count, HEIGHT, WIDTH, 1), np.uint8).repeat(3, 3)
    centres = (FOCAL * truth[:, :2] / truth[:, 2:3] + [WIDTH / 2, HEIGHT / 2]).astype(int)
    for picture, (x, y) in zip(pictures, np.where(hidden[:, None], 12, centres), strict=True):
        picture[y - 12 : y + 12, x - 12 : x + 12] = (250, 180, 20)
    pictures = pictures if telling else rng.permutation(pictures)
    return stamps, truth, poses.moved(truth, noise), pictures, hidden


def write_scene(folder, *args, **options):
    stamps, truth, estimate, pictures, _ = scene(*args, **options)
    write_images(write_folder(folder, stamps, truth, estimate), stamps, pictures)
    sizes = f"image_width: {WIDTH}\nimage_height: {HEIGHT}\n"
    (folder / "camera_info.yaml").write_text(f"{sizes}camera_matrix:\n  data: {MATRIX}\n")
    return folder


def tiny_resnet():
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32, 32], depths=[1] * 3)
    return transformers.ResNetModel(config).eval()

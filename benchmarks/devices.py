"""Both engines on models of growing size, which is what `auto` chooses by. Needs a GPU.

Weights are random: they do not change the time.
"""

import math
from functools import partial

import torch
from evidential_pose.learning.step import PoseStep
from timing import print_race, race

from evidential_pose.learning.export import export_graph
from evidential_pose.model.file import Architecture
from evidential_pose.runtime.engines.onnx_engine import OnnxEngine
from evidential_pose.runtime.engines.torch_engine import TorchEngine

INPUTS = {"2,048 features": (2048, None)} | {
    f"{side}x{side * 3 // 4} colour image": (0, (3, side * 3 // 4, side))
    for side in (64, 128, 256, 512)
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, (features, image) in INPUTS.items():
        shape = Architecture(
            takes_pose=False, features=features, image=image, width=128, depth=3, dropout=0.02
        )
        step = PoseStep(shape).eval()
        for values in step.state_dict().values():  # Zeros would let the exporter drop operators.
            values.add_(0.01 * torch.rand_like(values))
        rows = torch.rand(4, math.prod(image) if image else features, dtype=torch.float64)
        engines = OnnxEngine(export_graph(step, rows)), TorchEngine(step, "cuda")
        print_race(title, race({e.device: partial(e, rows[:1].numpy()) for e in engines}, 0.2))

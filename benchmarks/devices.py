"""Both engines on models of growing size, which is what `auto` chooses by. Needs a GPU.

Weights are random: they do not change the time.
"""

from functools import partial

import torch
from network_call import perturbed
from timing import print_race, race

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

INPUTS = {"2,048 features": ("features", (2048,))} | {
    f"{side}x{side * 3 // 4} colour image": ("image", (3, side * 3 // 4, side))
    for side in (64, 128, 256, 512)
}


def graph_for(inputs: dict[str, torch.Tensor]) -> bytes:
    """Return the graph of a model that predicts the pose from these inputs."""
    encoder, image = Encoder(inputs, list(inputs)), inputs.get("image")
    shape = None if image is None else tuple(image.shape[1:])
    backbone = Backbone(len(encoder.groups), *REGRESSION_SHAPE, shape)
    network = perturbed(EvidentialNetwork(backbone, partial(Regression, SE3())))
    return export_graph(Graph(encoder, network, pose_as_step), inputs)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, (name, shape) in INPUTS.items():
        example = torch.rand(4, *shape)
        graph, frame = graph_for({name: example}), {name: example[:1].numpy()}
        engines = OnnxEngine(graph), TorchEngine(graph, "cuda")
        print_race(title, race({e.device: partial(e, frame) for e in engines}, 0.2))

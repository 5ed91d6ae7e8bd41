from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_t

from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.track.records import KEYS, WINDOW
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.export_head import export_head
from evidential_pose.learning.graph import Encoder, Graph
from evidential_pose.learning.head.correction import Correction
from evidential_pose.learning.head.evidence import Evidence
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import student_t_loss
from evidential_pose.learning.manifolds import SE3
from evidential_pose.learning.tasks.base import pose_as_step
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.settings import ThesisSettings


def test_loss_is_the_student_t_density():
    torch.manual_seed(0)
    factor = torch.eye(6).double() + 0.2 * torch.randn(6, 6).double().tril()
    errors = torch.randn(10, 6).double()
    expected = -multivariate_t(shape=(factor @ factor.T).numpy(), df=4).logpdf(errors.numpy())
    loss = student_t_loss(errors, factor, torch.tensor([0.25]).double()) + 3 * np.log(2 * np.pi)
    np.testing.assert_allclose(loss, expected)


def test_the_correction_propagates_variance_as_autograd_does():
    torch.manual_seed(0)
    mean = Correction(8, 4, 0)
    for parameter in (mean.gates, mean.queries):
        torch.nn.init.normal_(parameter, std=0.3)
    context = {
        "candidates": torch.randn(1, 6, 4) / 1e2,
        "doubts": torch.rand(1, 3, 4),
        "velocity": torch.randn(1, 6, 1) / 1e3,
        "past": torch.randn(1, 6, WINDOW) / 1e2,
        "keys": torch.randn(1, KEYS, WINDOW),
        "absent": -1e4 * (torch.arange(WINDOW) >= 40)[None, None],
        "ages": torch.arange(float(WINDOW))[None, None],
    }
    hidden, variance = torch.randn(1, 8), torch.rand(1, 8)
    jacobian = torch.autograd.functional.jacobian(lambda h: mean(h, None, context).point, hidden)
    expected = jacobian[0, :, 0] * variance @ jacobian[0, :, 0].T
    found = mean(hidden, None, context, variance).propagated[0]
    assert (found - expected).norm() < 0.001 * expected.norm()


def test_evidence_counts_the_data_and_misses_it_in_a_hole():
    def novelty(count, at):
        torch.manual_seed(0)
        evidence, side = Evidence(1, 2), torch.linspace(0.5, 1.5, count)[:, None]
        evidence.watch(torch.ones(1))
        evidence.fit(torch.cat([-side, side]), torch.ones(2 * count, 2))
        x = torch.tensor([[at]])
        return float(evidence(evidence.basis(x, torch.ones(1, 2)), 0 * x))

    assert novelty(500, 0.0) > 20 * novelty(500, 1.0)
    assert novelty(500, 1.0) / novelty(8000, 1.0) == pytest.approx(16, rel=0.3)


@pytest.mark.parametrize("image", [None, (1, 12, 12)])
@pytest.mark.parametrize("method", ["default", "thesis"])
def test_an_exported_head_gives_torchs_terms_for_any_batch(method, image):
    torch.manual_seed(0)

    def inputs(count):
        pixels = {"image": torch.rand(count, *image)} if image else {}
        return {"features": torch.randn(count, 5).double()} | pixels

    encoder = Encoder(inputs(50), ["features", "image"])
    backbone = Backbone(len(encoder.groups), 16, 2, 0.1 * (method == "default"), image)
    network = EvidentialNetwork(backbone, partial(Regression, SE3()))
    if method == "thesis":
        network = ThesisNetwork(backbone, SE3(), ThesisSettings())
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.2)
    graph = Graph(encoder, network, pose_as_step)
    engine = OnnxEngine(export_head(graph, inputs(4)))
    for given in map(inputs, (1, 7)):
        found = engine({name: values.numpy() for name, values in given.items()})
        for name, values in graph(given).items():
            assert (values - torch.tensor(found[name])).norm() <= 1e-3 * values.norm(), name

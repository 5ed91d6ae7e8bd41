import torch

from evidential_pose.nn.propagation import dropout_mlp, propagate


def test_the_first_order_pass_is_close_to_sampling():
    torch.manual_seed(0)
    layers, x = dropout_mlp(8, 256, 3, 0.05), torch.randn(1, 8)
    with torch.no_grad():
        mean, variance = propagate(layers, x)
        samples = layers.train()(x.expand(20_000, -1))
    assert (mean - samples.mean(0)).norm() < 0.1 * mean.norm()
    assert (variance - samples.var(0)).norm() < 0.2 * variance.norm()

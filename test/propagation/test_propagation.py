import copy
import pickle

import pytest
import torch
from scenes import tiny_resnet
from torch import nn
from torch.nn import functional as F

from evidential_pose.errors import SettingsError
from evidential_pose.learning.backbone import Backbone
from evidential_pose.propagation import (
    AdditiveNoise,
    MultiplicativeNoise,
    Propagation,
    sample_moments,
    with_noise,
)

SAMPLES = 40_000


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_matches_sampling(layers, shape, tolerance=0.04, samples=SAMPLES, **options):
    model, x = nn.Sequential(*layers), torch.randn(1, *shape)
    mean, spread = Propagation(model, **options)(x)
    expected_mean, expected = sample_moments(model, x, samples, full=options.get("full", False))
    assert (spread - expected).norm() < tolerance * expected.norm()
    assert (mean - expected_mean).norm() < tolerance * (
        expected_mean.norm() + expected.norm().sqrt()
    )


def trained(norm):
    norm.running_mean.normal_(), norm.running_var.uniform_(0.2, 3), norm.weight.data.normal_()
    return norm


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("noise", [AdditiveNoise(0.3), MultiplicativeNoise(0.3), nn.Dropout(0.3)])
def test_noise_on_noisy_input_then_an_affine_map(noise, full):
    assert_matches_sampling([AdditiveNoise(0.5), noise, nn.Linear(5, 3)], [5], full=full)


@pytest.mark.parametrize(
    "layer",
    [
        nn.ReLU(),
        nn.LeakyReLU(0.2, inplace=True),
        nn.ELU(),
        nn.GELU(),
        nn.SiLU(),
        nn.Softplus(),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.Softmax(1),
        nn.Identity(),
        trained(nn.BatchNorm1d(6)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_small_noise_follows_the_jacobian(layer):
    correlated = [AdditiveNoise(0.01), nn.Linear(4, 6), layer, nn.Dropout(1e-9), nn.Linear(6, 3)]
    assert_matches_sampling(correlated, [4], full=True)
    assert_matches_sampling([AdditiveNoise(0.01), layer], [6])


@pytest.mark.parametrize("full", [False, True])
def test_relu_moments_are_exact_for_large_gaussian_noise(full):
    assert_matches_sampling([AdditiveNoise(1.5), nn.ReLU()], [8], full=full, exact_relu=True)


def test_exact_relu_is_sound_far_from_its_kink_and_without_noise():
    x, variance = torch.tensor([[-1e4, 1e4, 0.0, 2.0]]), torch.tensor([[1e-4, 1e-4, 0, 0]])
    mean, found = Propagation(nn.Sequential(nn.ReLU()), exact_relu=True)(x, variance)
    torch.testing.assert_close(mean, x.relu())
    torch.testing.assert_close(found, torch.tensor([[0, 1e-4, 0, 0]]), atol=1e-9, rtol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2),
        nn.ConvTranspose2d(2, 3, 3, stride=2, bias=False),
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d((2, 3)),
        nn.MaxPool2d(2),
        trained(nn.BatchNorm2d(2)),
        nn.Upsample(scale_factor=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 2, 3)),
        nn.Sequential(nn.Flatten(), nn.Unflatten(1, (5, 10))),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_feature_maps_carry_variances(layer):
    assert_matches_sampling([MultiplicativeNoise(0.005), layer], [2, 5, 5])


def test_a_covariance_starts_where_the_maps_end():
    assert_matches_sampling(
        [nn.Conv2d(1, 2, 3), nn.Dropout(0.2), nn.Flatten(), nn.Linear(18, 3)], [1, 5, 5], full=True
    )


@pytest.mark.parametrize("image", [None, (1, 16, 16)])
def test_the_backbones_first_order_pass_is_close_to_sampling(image):
    backbone, x = Backbone(8, 128, 3, 0.05, image), torch.randn(1, 8)
    pixels = image and torch.randn(1, *image)
    _, variance = backbone.eval().moments(x, pixels)
    samples = backbone.train()(x.expand(5000, -1), image and pixels.expand(5000, -1, -1, -1))
    assert (variance - samples.var(0)).norm() < 0.2 * variance.norm()


class Noisy(nn.Module):
    """Small noise, then a function that may use some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.noise, self.layers, self.function = (
            AdditiveNoise(0.01),
            nn.ModuleList(layers),
            function,
        )

    def forward(self, x):
        return self.function(self.noise(x), *self.layers)


def with_weights(norm):
    norm.weight.data.normal_(), norm.bias.data.normal_()
    return norm


def in_place(x, layer):
    found = layer(torch.ones_like(x))
    found += x
    return F.relu(found, inplace=True)


VECTORS = {
    "a sum with itself": lambda: Noisy(lambda x: x + 2 * x.tanh() - x / 2),
    "a written-out swish": lambda: Noisy(lambda x: x * torch.sigmoid(x)),
    "in place": lambda: Noisy(in_place, nn.Linear(6, 6)),
    "functional": lambda: Noisy(lambda x: F.gelu(1 - F.leaky_relu(x)).exp()),
    "a quaternion": lambda: Noisy(lambda x: torch.cat([x[:, :2], F.normalize(x[:, 2:])], 1)),
    "layer norm": lambda: Noisy(lambda x, norm: norm(x), with_weights(nn.LayerNorm(6))),
    "bare dropout": lambda: Noisy(lambda x: F.dropout(x, 0.2, training=False)),
    "a mean": lambda: Noisy(lambda x: x.mean(1, keepdim=True)),
    "halves": lambda: Noisy(lambda x: torch.mul(*x.chunk(2, 1))),
}
MAPS = {
    "group norm": lambda: Noisy(lambda x, norm: norm(x), with_weights(nn.GroupNorm(2, 4))),
    "tokens": lambda: Noisy(lambda x, norm: norm(x.flatten(2).mT).mean(1), nn.LayerNorm(4)),
    "views": lambda: Noisy(lambda x: x.permute(0, 2, 3, 1).reshape(x.size(0), -1)),
    "joined and padded": lambda: Noisy(
        lambda x: F.pad(torch.cat([x, x[:, :1]], 1), (1, 1), value=3)
    ),
    "whole channels": lambda: Noisy(lambda x, drop: drop(x.abs()).mean((2, 3)), nn.Dropout2d(0.2)),
    "whole channels, convolved": lambda: Noisy(
        lambda x, drop, conv: F.adaptive_avg_pool2d(conv(drop(x / 10 + 1)), 1),
        nn.Dropout2d(0.2),
        nn.Conv2d(4, 5, 3, padding=1),
    ),
}


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("name", VECTORS)
def test_a_modules_own_code_is_traced(name, full):
    assert_matches_sampling([VECTORS[name]()], [6], full=full)


@pytest.mark.parametrize("name", MAPS)
def test_and_so_is_what_it_does_to_feature_maps(name):
    assert_matches_sampling([MAPS[name]()], [4, 5, 5])


@pytest.mark.parametrize("kind", [nn.Dropout, nn.Dropout2d])
def test_noise_is_put_into_transformers_resnet_which_has_none(kind):
    plain, x = tiny_resnet(), torch.randn(2, 3, 64, 64)
    model = with_noise(plain, {f"encoder.stages.{k}": kind(0.05) for k in (1, 2)})
    torch.testing.assert_close(Propagation(model)(x)[0], plain(x).pooler_output)
    variance = Propagation(model, exact_relu=True)(x)[1]
    ratios = (variance / sample_moments(model, x, 300)[1])[variance > 0].sqrt()
    assert 0.8 < ratios.median() < 1.2
    assert not Propagation(plain)(x)[1].any()
    with pytest.raises(SettingsError, match=r"it has encoder\.stages\.0, encoder\.stages\.1"):
        with_noise(plain, {"encoder.stages.9": kind()})


def test_one_trace_serves_any_batch_and_follows_the_weights():
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(3, 2))
    one_pass, x = Propagation(model, full=True), torch.randn(5, 3)
    expected = one_pass(x)[1]
    model[1].weight *= 2
    for rows in (slice(1), slice(3)):
        torch.testing.assert_close(copy.deepcopy(one_pass)(x[rows])[1], 4 * expected[rows])
    torch.testing.assert_close(pickle.loads(pickle.dumps(one_pass))(x)[1], 4 * expected)


def into_a_view(x):
    x[:, :1].mul_(2)
    return x


@pytest.mark.parametrize(
    "layer",
    [nn.AlphaDropout(), nn.Upsample(2, mode="bilinear"), Noisy(into_a_view)],
    ids=lambda layer: type(layer).__name__,
)
def test_what_has_no_rule_is_named(layer):
    model = nn.Sequential(nn.Dropout(), nn.Sequential(layer))
    with pytest.raises(SettingsError, match=rf"model\[1\]\[0\], {type(layer).__name__}"):
        Propagation(model)(torch.ones(1, 2, 3, 3))

import pytest
import torch
from torch import nn

from evidential_pose.errors import SettingsError
from evidential_pose.learning.backbone import Backbone
from evidential_pose.propagation import (
    AdditiveNoise,
    MultiplicativeNoise,
    Propagation,
    sample_moments,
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


@pytest.mark.parametrize("layer", [nn.LSTM(2, 2), nn.Dropout2d(), nn.Upsample(2, mode="bilinear")])
def test_an_unsupported_layer_is_named(layer):
    with pytest.raises(SettingsError, match=rf"model\[1\]\[0\], {type(layer).__name__}"):
        Propagation(nn.Sequential(nn.ReLU(), nn.Sequential(layer)))

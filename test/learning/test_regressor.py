import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import QUICK

import evidential_pose as ep
from evidential_pose.learning import manifolds

CURVES = {
    "s1": lambda t: t[:, None] * 2,
    "s2": lambda t: np.c_[np.cos(2 * t) * 0.8, np.sin(2 * t) * 0.8, 0.6 + 0 * t],
    "se2": lambda t: np.c_[t, t**2, 2 * t],
    "so3": lambda t: Rotation.from_rotvec(np.outer(2 * t, [0.6, 0, 0.8])).as_quat(canonical=True),
    "se3": lambda t: np.c_[t, t**2, -t, CURVES["so3"](t)],
}


def sample(name, seed, count):
    """Inputs with a hole, and targets whose rotation passes through pi, with 0.05 of noise."""
    rng, space = np.random.default_rng(seed), manifolds.named(name, 0)
    t = rng.uniform(0.7, 2.5, count) * rng.choice([-1, 1], count)
    noise = torch.tensor(0.05 * rng.standard_normal((count, space.dim)))
    return t, space.plus(torch.tensor(CURVES[name](t)), noise).numpy()


@pytest.mark.parametrize("name", CURVES)
def test_noise_and_ignorance_are_told_apart_on_every_manifold(name, tmp_path):
    ep.fit(*sample(name, 0, 1500), name, QUICK, device="cpu").save(tmp_path / "saved")
    model = ep.load_regressor(tmp_path / "saved")
    t, y = sample(name, 1, 3000)
    seen, unseen = model.predict(t), model.predict([-4, -0.2, 0, 0.2, 4])
    misfit = model.error(seen, CURVES[name](t))
    assert np.sqrt((misfit**2).mean()) < 0.05 / 3
    assert np.abs(misfit).max() < 3 * 0.05
    assert np.median(np.abs(np.sqrt(seen.aleatoric.diagonal(0, 1, 2)) / 0.05 - 1)) < 0.08
    assert 0.93 <= model.covers(seen, y).mean() <= 0.97
    assert unseen.epistemic[:, 0, 0].min() > seen.epistemic[:, 0, 0].max()
    assert unseen.unfamiliar.all()
    assert seen.unfamiliar.mean() < 0.01


def test_correlated_noise_is_recovered_and_only_the_epistemic_term_falls_with_data():
    noise = np.array([[0.04, 0.048], [0.048, 0.09]])

    def draw(count):
        rng = np.random.default_rng(count)
        t = rng.uniform(-2, 2, count)
        return t, np.c_[np.sin(t), t**2] + rng.multivariate_normal([0, 0], noise, count)

    t, y = draw(1000)
    models = [ep.fit(*draw(count), settings=QUICK, device="cpu") for count in (500, 8000)]
    few, many = (model.predict(t) for model in models)
    np.testing.assert_allclose(few.aleatoric.mean(0), noise, rtol=0.2)
    np.testing.assert_allclose(many.aleatoric.mean(0), noise, rtol=0.07)
    assert np.median(few.epistemic[:, 0, 0] / many.epistemic[:, 0, 0]) > 8
    entropy = np.log(2 * np.pi * np.e) + np.log(np.linalg.det(noise)) / 2
    assert models[1].log_likelihood(many, y).mean() == pytest.approx(-entropy, abs=0.1)


def test_problems_fitted_side_by_side_keep_to_their_own_rows():
    t = np.linspace(0, 1, 200)
    wobble = 0.01 * np.random.default_rng(0).standard_normal(200)
    pairs = [(t, t + wobble), (t + 5, 3 - 20 * t + wobble)]
    first, second = ep.fit_many(
        pairs, settings=ep.TrainingSettings(effort=0.1), groups=np.arange(200) % 7, device="cpu"
    )
    assert first.predict([0.5]).mean[0, 0] == pytest.approx(0.5, abs=0.02)
    assert second.predict([5.5]).mean[0, 0] == pytest.approx(-7, abs=0.1)


@pytest.mark.parametrize(
    ("x", "y", "name", "message"),
    [
        (np.ones(200), np.ones(200), "torus", "choose rn, s1"),
        (np.ones(200), np.ones((200, 3)), "so3", r"give \(n, 4\)"),
        (np.ones(200), np.zeros((200, 4)), "so3", "row 0 of y is not on the manifold"),
        (np.ones(200), np.ones(150), "rn", "200 rows, but y has 150"),
        (np.r_[np.ones(199), np.nan], np.ones(200), "rn", "row 199 of x"),
        (np.ones(6), np.ones(6), "rn", "100 rows or more"),
    ],
)
def test_bad_arrays_are_named(x, y, name, message):
    with pytest.raises(ep.EvidentialPoseError, match=message):
        ep.fit(x, y, name, device="cpu")

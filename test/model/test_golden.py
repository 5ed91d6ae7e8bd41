"""Files that releases wrote, with the results that they gave. Never write them anew."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, assert_same_matrices

import evidential_pose as ep
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.model.manifest import FORMAT_VERSION
from evidential_pose.model.normal import NEVER

DATA = ROOT / "test/data"
KINDS = ("pose", "features", "image", "thesis", "symmetric")
NAMES = [f"format{v}/{kind}" for v in range(1, FORMAT_VERSION + 1) for kind in KINDS]
NAMES += [f"format2/{kind}" for kind in ("camera", "planar", "odometry", "backbone")]
EVERY = 4
"""Results were kept for one frame in this many."""


def without_cross_check(model):
    """The inputs have a jump of 2 m, which the cross-check rightly answers in its own way."""
    names = ("loudest", "gain_limits", "leap_limits", "burst_limits", "departure_limits", "widest")
    limits = dict.fromkeys(names, (NEVER,) * 6) | {"lag_limits": ((NEVER,) * 6,) * 3}
    normal = model.manifest.normal.model_copy(
        update=limits | {"ranges": (0, NEVER), "hop_limits": (NEVER, NEVER)}
    )
    return replace(model, manifest=model.manifest.model_copy(update={"normal": normal}))


def predictor_for(model, engine):
    predictor = ep.Predictor(model, device="cpu")
    if engine != "onnx":
        predictor.engine = TorchEngine(model.graph, engine)
    return predictor


@pytest.mark.parametrize("engine", ["onnx", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", NAMES)
def test_a_released_model_gives_the_numbers_that_it_always_gave(name, engine, tmp_path):
    saved = dict(np.load(DATA / f"{name}.npz"))
    expected = {key[9:]: saved.pop(key) for key in list(saved) if key.startswith("expected_")}
    ep.load_model(DATA / f"{name}.model").save(tmp_path / "copy")
    model = ep.load_model(tmp_path / "copy")
    model = without_cross_check(model) if model.manifest.format_version == 1 else model
    result = predictor_for(model, engine).run(ep.Frames(**saved))
    for key, values in expected.items():
        found = getattr(result, key)[::EVERY]
        if values.ndim == 2:
            np.testing.assert_allclose(found, values, atol=1e-5)
        else:
            assert_same_matrices(found, values, 2e-3 if key == "aleatoric" else 1e-2)


@pytest.mark.parametrize("method", ["default", "thesis"])
def test_a_saved_regressor_gives_the_numbers_that_it_always_gave(method):
    saved = dict(np.load(DATA / f"regressors/{method}.npz"))
    found = ep.load_regressor(DATA / f"regressors/{method}.regressor").predict(saved.pop("x"))
    for name, values in saved.items():
        np.testing.assert_allclose(getattr(found, name), values, rtol=2e-3, atol=1e-7)
    with pytest.raises(ep.EvidentialPoseError, match="not what Regressor"):
        ep.load_regressor(DATA / "format2/pose.model")


@pytest.mark.parametrize("engine", ["onnx", "cpu"])
def test_format_1_with_poses_and_features_still_brings_the_flag_down(engine):
    saved = json.loads((DATA / "format1/tracker.json").read_text())
    saved = {name: np.array(values) for name, values in saved.items()}
    result = predictor_for(ep.load_model(DATA / "format1/tracker.model"), engine).run(
        ep.Frames(saved["stamps_ns"], saved["poses"], saved["features"])
    )
    np.testing.assert_allclose(result.poses[-1], saved["last_pose"], atol=1e-5)
    assert_same_matrices(result.covariance[-1], saved["last_covariance"])
    np.testing.assert_array_equal(result.takeover, saved["takeover"])

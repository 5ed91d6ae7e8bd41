"""Files that releases wrote, with the results that they gave. Never write them anew."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, assert_same_matrices

import evidential_pose as ep
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.model.declared import NEVER

DATA = ROOT / "test/data"
KINDS = ("pose", "features", "image", "thesis", "symmetric")
NAMES = [f"format{v}/{kind}" for v in (1, 2) for kind in KINDS]
NAMES += [f"format2/{kind}" for kind in ("camera", "planar", "odometry", "backbone")]
NAMES += ["format3/pose", "format3/camera"]
EVERY = 4
"""Results were kept for one frame in this many."""
JUMPS = range(150, 180)
DOUBTED = {
    "format2/pose": JUMPS,
    "format2/symmetric": JUMPS,
    "format2/camera": (152, 156, 172, 180, 324),
    "format2/features": (20,),
    "format2/thesis": (20, 56, 84, 88, *range(100, 180)),
}
"""Frames at the inputs' jumps of 2 m, or at which the release itself overruled the network."""


def without_monitor(model):
    """The inputs have a jump of 2 m, which the monitor rightly answers in its own way."""
    limits = dict.fromkeys(
        ("highest_noise", "highest_gain", "jump_limit", "lag_limit", "wander_limit"), (NEVER,) * 3
    )
    monitoring = model.manifest.monitoring.model_copy(update=limits)
    return replace(model, manifest=model.manifest.model_copy(update={"monitoring": monitoring}))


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
    result = predictor_for(without_monitor(model), engine).run(ep.Frames(**saved))
    is_healthy = name.endswith(("pose", "symmetric", "camera", "planar"))  # Until their jump.
    if is_healthy and not name.startswith("format3"):
        served = predictor_for(model, engine).run(ep.Frames(**saved))
        np.testing.assert_array_equal(served.covariance[:150], result.covariance[:150])
    rows = np.arange(len(saved["stamps_ns"]))[::EVERY]
    healthy = ~np.isin(rows, DOUBTED.get(name, ()))
    found = {key: getattr(result, key)[rows[healthy]] for key in expected}
    expected = {key: values[healthy] for key, values in expected.items()}
    if name.startswith("format2") and "epistemic" in expected:
        for results in (found, expected):  # A range beyond training's was aleatoric then.
            results["covariance"] = results.pop("aleatoric") + results.pop("epistemic")
    for key, values in expected.items():
        if values.ndim == 2:
            np.testing.assert_allclose(found[key], values, atol=1e-5)
        else:
            assert_same_matrices(found[key], values, 1e-2 if key == "epistemic" else 2e-3)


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

import subprocess
import sys

import numpy as np
import pytest
import torch
from scenes import scene
from support import (
    QUICK,
    assert_same_matrices,
    coverage,
    frames_of,
    image_run,
    keypoint_run,
    noisy_run,
    wrist_run,
    write_folder,
)

import evidential_pose as ep
from evidential_pose.core.engines import resolve_device
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.core.engines.torch_graph import TorchGraph
from evidential_pose.core.parts import track_for
from evidential_pose.core.validate import Validator
from evidential_pose.errors import DeviceError
from evidential_pose.simulation import simulate

FRAMES = {
    "thesis_model": lambda: frames_of(noisy_run(9, 50)[2]),
    "image_model": lambda: ep.Frames(np.arange(20), images=image_run(9, 20)[2]),
    "pose_model": lambda: frames_of(noisy_run(9, 200)[2]),
    "tracker_model": lambda: frames_of(*simulate(9, 8)[2:4]),
    "wrist_model": lambda: frames_of(*wrist_run(9, 100)[2:]),
    "crop_model": lambda: ep.Frames(*scene(9, 9)[:3:2], images=scene(9, 9)[3]),
    "keypoint_model": lambda: frames_of(*keypoint_run(9, 200)[2:]),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", FRAMES)
def test_the_torch_engine_equals_onnx_runtime(request, name, device):
    model, frames = request.getfixturevalue(name), FRAMES[name]()
    runner = ep.Predictor(model, device="cpu")
    expected = runner.run(frames)
    runner.engine = TorchEngine(model.graph, device)
    bulk = list(runner.run(frames))
    runner.run(frames.select(slice(0)))
    for found in (bulk, map(runner.update, frames)):
        for ours, theirs in zip(found, expected, strict=True):
            if theirs.pose is not None:
                np.testing.assert_allclose(ours.pose, theirs.pose, atol=2e-5)
                assert_same_matrices(ours.aleatoric, theirs.aleatoric)
                assert_same_matrices(ours.epistemic, theirs.epistemic, 1e-2)


def test_the_cpu_path_never_imports_torch(pose_model_path, tmp_path):
    folder = write_folder(tmp_path / "run", *noisy_run(0, 10))
    script = (
        "import sys, evidential_pose as ep\n"
        "for device in ('cpu', 'auto'):\n"
        "    ep.predict(ep.load_model(sys.argv[1]), sys.argv[2], device=device)\n"
        "assert 'onnxruntime' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, pose_model_path, folder], check=True)


def test_devices_are_resolved_or_refused():
    with pytest.raises(DeviceError, match="auto, cpu or cuda"):
        resolve_device("tpu")
    script = (
        "from evidential_pose.core.engines import resolve_device as r\nprint(r('auto')); r('cuda')"
    )
    done = subprocess.run(
        ["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", script],
        capture_output=True,
        text=True,
    )
    assert done.stdout == "cpu\n"
    assert "no NVIDIA GPU was found; choose auto or cpu" in done.stderr


@pytest.mark.gpu
def test_auto_leaves_a_small_model_on_the_cpu(image_model):
    assert ep.Predictor(image_model).engine.device == "cpu"
    assert ep.Predictor(image_model, device="cuda").engine.device == "cuda"


@pytest.mark.gpu
@pytest.mark.parametrize("make", [noisy_run, keypoint_run])
def test_a_model_trained_on_the_gpu_is_calibrated_on_the_cpu(tmp_path, make):
    runs = [write_folder(tmp_path / str(k), *make(k)) for k in range(6)]
    model = ep.train(runs, QUICK, device="cuda", progress=False)
    _, truth, *inputs = make(20, 2000)
    assert (
        0.92 <= coverage(truth, ep.Predictor(model, device="cpu").run(frames_of(*inputs))) <= 0.98
    )


@pytest.mark.parametrize("name", FRAMES)
def test_the_step_stays_on_its_device_and_never_reads_a_value(request, name):
    """A graph can be captured only then. The meta device has no values to read."""
    model = request.getfixturevalue(name)
    frame = next(iter(FRAMES[name]()))
    inputs = (
        track_for(model.manifest)
        .add(ep.Frames.of([Validator(model.manifest.inputs)(frame)]))
        .inputs
    )
    given = {name: torch.tensor(inputs[name]).to("meta") for name in model.manifest.graph_inputs}
    assert TorchGraph(model.graph, "meta")(given)["point"].shape == (1, 6)

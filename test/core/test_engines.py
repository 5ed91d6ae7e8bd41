import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from scenes import scene
from support import (
    QUICK,
    ROOT,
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
from evidential_pose.core.engines import resolve_device, with_kernel
from evidential_pose.core.engines.graph import read_graph
from evidential_pose.core.engines.kernel_engine import KernelEngine
from evidential_pose.core.engines.onnx_engine import OnnxEngine
from evidential_pose.core.engines.torch_engine import TorchEngine
from evidential_pose.core.engines.torch_graph import TorchGraph
from evidential_pose.core.parts import track_for
from evidential_pose.core.validate import Validator
from evidential_pose.errors import DeviceError, ModelError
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


@pytest.mark.parametrize("name", ["pose_model", "tracker_model", "wrist_model", "odometry_model"])
def test_the_kernel_runs_a_small_graph_as_onnx_runtime_does(request, name, drive):
    model = request.getfixturevalue(name)
    frames = FRAMES.get(name, lambda: drive.odometry.select(slice(100)))()
    predictor = ep.Predictor(model, device="cpu")
    assert isinstance(predictor.engine._engine, KernelEngine)
    single = [predictor.update(frame) for frame in frames]
    bulk = predictor.run(frames)
    for found, expected in zip(single, bulk, strict=True):
        assert found.risk == pytest.approx(expected.risk, abs=1e-4)
        if expected.pose is not None:
            np.testing.assert_allclose(found.pose, expected.pose, atol=1e-6)
            for term in ("aleatoric", "epistemic", "twist_covariance")[: 2 + ("odom" in name)]:
                assert_same_matrices(getattr(found, term), getattr(expected, term), 1e-3)


def one_node(operator, constants, options):
    stored = [numpy_helper.from_array(values, f"c{k}") for k, values in enumerate(constants)]
    node = helper.make_node(operator, ["x", *(one.name for one in stored)], ["z"], **options)
    cast = helper.make_node("Cast", ["z"], ["y"], to=TensorProto.DOUBLE)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, None)
    y = helper.make_tensor_value_info("y", TensorProto.DOUBLE, None)
    return helper.make_model(
        helper.make_graph([node, cast], "one", [x], [y], stored),
        opset_imports=[helper.make_opsetid("", 18)],
        ir_version=9,
    ).SerializeToString()


@pytest.mark.parametrize("name", ["format1/image", "format2/backbone", "format3/camera"])
def test_a_graph_is_read_as_the_onnx_package_reads_it(name):
    data = ep.load_model(ROOT / f"test/data/{name}.model").graph
    found, expected = read_graph(data), onnx.load_from_string(data).graph
    for ours, theirs in zip(found.nodes, expected.node, strict=True):
        options = {one.name: helper.get_attribute_value(one) for one in theirs.attribute}
        assert ours == (theirs.op_type, list(theirs.input), options, list(theirs.output))
    for stored in expected.initializer:
        values = numpy_helper.to_array(stored)
        np.testing.assert_array_equal(found.constants[stored.name], values, strict=True)


def weights(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("f")


@pytest.mark.parametrize(
    ("operator", "constants", "options"),
    [
        *((name, [], {}) for name in ("Abs", "Asinh", "Cos", "Exp", "Relu", "Sigmoid", "Sign")),
        *((name, [weights(5, 1)], {}) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
        *(("MatMul", [weights(7, width)], {}) for width in (1, 7, 64, 65, 200)),
        ("Clip", [np.array(-0.5, "f"), np.array(0.2, "f")], {}),
        ("Gather", [np.array([3, 0, 0, -1])], {"axis": 2}),
        ("ReduceMean", [np.array([1])], {"keepdims": 0}),
        ("ReduceSum", [np.array([-1])], {}),
        ("Slice", [np.array([6]), np.array([0]), np.array([2]), np.array([-2])], {}),
        ("Softmax", [], {"axis": 1}),
        ("Transpose", [], {"perm": [0, 2, 1]}),
    ],
)
def test_each_of_the_kernels_operators_is_onnx_runtimes(operator, constants, options):
    graph = one_node(operator, constants, options)
    runtime, engine = OnnxEngine(graph), KernelEngine(graph, None)
    for x in (*weights(2, 1, 5, 7), np.full((1, 5, 7), np.nan, "f"), weights(1, 5, 7)):
        expected = np.nan if np.isnan(x).any() else runtime({"x": x})["y"]
        np.testing.assert_allclose(engine({"x": x})["y"], expected, rtol=1e-5, atol=1e-5)


def test_what_the_kernel_cannot_run_is_left_to_onnx_runtime():
    graph, inputs = one_node("Pow", [np.array(3, "f")], {}), {"x": weights(1, 4)}
    found = with_kernel(graph, OnnxEngine(graph))(inputs)["y"]
    np.testing.assert_allclose(found, inputs["x"] ** 3, rtol=1e-5)


def test_the_cpu_path_never_imports_torch(pose_model_path, tmp_path):
    folder = write_folder(tmp_path / "run", *noisy_run(0, 10))
    script = (
        "import sys, evidential_pose as ep\n"
        "for device in ('cpu', 'auto'):\n"
        "    ep.predict(ep.load_model(sys.argv[1]), sys.argv[2], device=device)\n"
        "assert 'onnxruntime' in sys.modules and not {'torch', 'onnx'} & set(sys.modules)"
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


UNEVEN = {"pads": [0, 1, 2, 0], "strides": [2, 2]}
POOL = {"kernel_shape": [3, 3]}


@pytest.mark.parametrize(
    ("operator", "constants", "options"),
    [
        ("Conv", [np.ones((2, 2, 3, 3), "f")], UNEVEN),
        ("Conv", [np.ones((2, 2, 3, 3), "f")], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", [np.ones((2, 2, 2, 2), "f")], {"auto_pad": "SAME_LOWER"}),
        ("MaxPool", [], POOL | UNEVEN),
        ("AveragePool", [], POOL | UNEVEN),
        ("AveragePool", [], POOL | UNEVEN | {"count_include_pad": 1}),
        ("Pad", [np.array([0, 0, 1, 0, 0, 0, 2, 3]), np.array(-7, "f")], {}),
        ("Pad", [np.array([1, 2]), np.array(3, "f"), np.array([-1])], {}),
        ("Pad", [np.array([0, 0, 1, 0, 0, 0, 2, 3])], {"mode": "reflect"}),
        ("Pad", [np.array([0, 0, 1, 0, 0, 0, 2, 3])], {"mode": "edge"}),
    ],
)
def test_torch_pads_as_onnx_runtime_does(operator, constants, options):
    graph = one_node(operator, constants, options)
    inputs = {"x": np.random.default_rng(0).normal(-1, 1, (2, 2, 8, 7)).astype("f")}
    expected = OnnxEngine(graph)(inputs)["y"]
    np.testing.assert_allclose(TorchEngine(graph, "cpu")(inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("fault", ["torch cannot be imported", "out of memory", "differs", ""])
def test_a_gpu_that_fails_or_disagrees_leaves_the_work_to_the_cpu(
    crop_model, monkeypatch, caplog, fault
):
    """The torch engine on the CPU stands in for the GPU."""

    class Faulty(TorchEngine):
        def __init__(self, graph, device, try_half):
            super().__init__(graph, "cpu")
            self.device = device

        def __call__(self, inputs):
            if fault == "out of memory":
                raise RuntimeError(f"CUDA error: {fault}")
            self.device = "cpu"
            found, self.device = super().__call__(inputs), "cuda"
            return {name: values * (1.1 if fault else 1) for name, values in found.items()}

    monkeypatch.setattr("evidential_pose.core.engines._driver_sees_a_gpu", lambda: True)
    monkeypatch.setattr("evidential_pose.core.engines.torch_engine.TorchEngine", Faulty)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    if "torch" in fault:
        monkeypatch.setitem(sys.modules, "torch", None)
    if not fault:
        assert ep.Predictor(crop_model, device="cuda").engine.device == "cuda"
        return
    assert ep.Predictor(crop_model).engine.device == "cpu"
    assert fault in caplog.text
    with pytest.raises(DeviceError, match=fault):
        ep.Predictor(crop_model, device="cuda")


def test_an_absurd_manifest_is_refused(pose_model, tmp_path):
    def saved(**parts):
        manifest = pose_model.manifest.model_copy(update=parts)
        dataclasses.replace(pose_model, manifest=manifest).save(tmp_path / "odd.model")
        return tmp_path / "odd.model"

    inputs, tracking = pose_model.manifest.inputs, pose_model.manifest.tracking
    for period in (np.inf, 1e-9, 1e30):
        with pytest.raises(ModelError, match=r"odd\.model"):
            ep.load_model(saved(inputs=inputs.model_copy(update={"period": period})))
    more = tracking.model_copy(update={"spans": tracking.spans + tracking.spans[:1]})
    with pytest.raises(ModelError, match="does not fit its graph"):
        ep.Predictor(ep.load_model(saved(tracking=more)))

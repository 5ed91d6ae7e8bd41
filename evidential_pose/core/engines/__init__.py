"""Run a model's graph: in a kernel if it is small, else in ONNX Runtime, or with torch on a GPU."""

import ctypes
import logging
import math
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Protocol

import numpy as np

from evidential_pose.arrays import Arrays
from evidential_pose.errors import DeviceError, ModelError
from evidential_pose.model.file import Model

_log = logging.getLogger(__name__)
GPU_FROM = 40_000
"""Numbers in an image. For any smaller input, the CPU is done before a GPU has started."""
KERNEL_UP_TO = 2**20
"""Bytes of a graph. Beyond them, ONNX Runtime's products make up for its calls."""
TRIALS = 5
APART = 0.03
"""The share of its size by which an output may differ between engines: room for half precision."""


class Engine(Protocol):
    """Maps a graph's named inputs to its named outputs, for any number of frames."""

    device: str

    def __call__(self, inputs: Arrays) -> Arrays:
        """Return arrays that the next call may overwrite."""


class NoEngine:
    """For a model that has no graph."""

    device = "cpu"

    def __call__(self, inputs: Arrays) -> Arrays:
        return {}


class Fastest:
    """Times some engines on its first input, and keeps to the fastest."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines, self.device = engines, engines[0].device

    def __call__(self, inputs: Arrays) -> Arrays:
        def seconds(engine: Engine) -> float:
            return min(timeit.repeat(lambda: engine(inputs), number=1, repeat=TRIALS))

        if len(self._engines) > 1:
            self._engines = [min(self._engines, key=seconds)]
            self.device = self._engines[0].device
        return self._engines[0](inputs)


class Checked:
    """An engine, unless on the first input it fails or disagrees with ONNX Runtime."""

    def __init__(self, engine: Engine, runtime: Engine, complain: Callable[[str], None]) -> None:
        self._engine, self._runtime, self._complain = engine, runtime, complain
        self.device, self._is_checked = engine.device, False

    def __call__(self, inputs: Arrays) -> Arrays:
        if not self._is_checked:
            if problem := _disagreement(self._engine, inputs, self._runtime(inputs)):
                self._complain(problem)
                self._engine, self.device = self._runtime, self._runtime.device
            self._is_checked = True
        return self._engine(inputs)


def _disagreement(engine: Engine, inputs: Arrays, expected: Arrays) -> str:
    try:
        found = engine(inputs)
        for name, values in expected.items():
            if not np.linalg.norm(found[name] - values) <= APART * np.linalg.norm(values) + 1e-9:
                return f"gave a {name} that differs from ONNX Runtime's"
    except Exception as error:  # Those of CUDA and of torch share no narrower base class.
        return f"failed ({' '.join(str(error).split())})"
    return ""


def _do_without_gpu(problem: str, insists: bool) -> None:
    if insists:
        raise DeviceError(f"the device is cuda, but {problem}; choose auto or cpu")
    _log.warning("%s, so the CPU serves", problem)


def _driver_sees_a_gpu() -> bool:
    """Ask the driver itself, because asking torch costs seconds and 200 MB."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def resolve_device(device: str) -> Literal["cpu", "cuda"]:
    """Return the device that `auto`, `cpu` or `cuda` means on this machine."""
    if device not in ("auto", "cpu", "cuda"):
        raise DeviceError(f"there is no device {device!r}; choose auto, cpu or cuda")
    if device == "cpu":
        return "cpu"
    if not _driver_sees_a_gpu():
        if device == "cuda":
            _do_without_gpu("no NVIDIA GPU was found", insists=True)
        return "cpu"
    try:
        import torch
    except (ImportError, OSError) as error:
        _do_without_gpu(f"torch cannot be imported ({error})", device == "cuda")
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    _do_without_gpu(f"torch {torch.__version__} cannot use the GPU", device == "cuda")
    return "cpu"


def with_kernel(graph: bytes, runtime: Engine) -> Engine:
    """Return an engine that gives single frames to the kernel, if the graph suits it."""
    from evidential_pose.core.engines.kernel_engine import KernelEngine

    if len(graph) > KERNEL_UP_TO:
        return runtime
    return Checked(KernelEngine(graph, runtime), runtime, partial(_log.debug, "the kernel %s"))


def open_engine(model: Model, device: str) -> Engine:
    """Return the engine for a device. `auto` takes a GPU only for a model that it speeds up."""
    if not model.graph:
        return NoEngine()
    from evidential_pose.core.engines.onnx_engine import OnnxEngine

    inputs, insists = model.manifest.inputs, device == "cuda"
    is_large = bool(inputs.backbone and inputs.image)
    is_small = not is_large and (not inputs.image or math.prod(inputs.image.shape) < GPU_FROM)
    runtime = OnnxEngine(model.graph, is_large)
    if (device == "auto" and is_small) or resolve_device(device) == "cpu":
        return runtime if inputs.image else with_kernel(model.graph, runtime)
    try:
        from evidential_pose.core.engines.torch_engine import TorchEngine

        on_gpu = TorchEngine(model.graph, "cuda", try_half=is_large)
    # A user's network may have an operator that only the CPU runs, or the GPU be full.
    except (ImportError, LookupError, ModelError, RuntimeError) as error:
        _do_without_gpu(" ".join(str(error).split()), insists)
        return runtime
    checked = Checked(on_gpu, runtime, lambda fault: _do_without_gpu(f"the GPU {fault}", insists))
    return checked if insists else Fastest([runtime, checked])

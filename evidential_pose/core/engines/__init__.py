"""Run a model's graph: ONNX Runtime on the CPU, which needs no torch, or torch on a GPU."""

import ctypes
import math
import timeit
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, Protocol

from evidential_pose.arrays import Arrays
from evidential_pose.errors import DeviceError, ModelError
from evidential_pose.model.file import Model

GPU_FROM = 40_000
"""Numbers in an image. For any smaller input, the CPU is done before a GPU has started."""
TRIALS = 5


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
    problem = "no NVIDIA GPU was found"
    if _driver_sees_a_gpu():
        import torch

        if torch.cuda.is_available():
            return "cuda"
        problem = f"torch {torch.__version__} cannot use the GPU"
    if device == "cuda":
        raise DeviceError(f"the device is cuda, but {problem}; choose auto or cpu")
    return "cpu"


def open_engine(model: Model, device: str) -> Engine:
    """Return the engine for a device. `auto` takes a GPU only for a model that it speeds up."""
    if not model.graph:
        return NoEngine()
    from evidential_pose.core.engines.onnx_engine import OnnxEngine

    inputs = model.manifest.inputs
    is_large = bool(inputs.backbone and inputs.image)
    is_small = not is_large and (not inputs.image or math.prod(inputs.image.shape) < GPU_FROM)
    on_cpu = OnnxEngine(model.graph, is_large)
    if (device == "auto" and is_small) or resolve_device(device) == "cpu":
        return on_cpu
    from evidential_pose.core.engines.torch_engine import TorchEngine

    if device == "cuda":
        return TorchEngine(model.graph, "cuda", try_half=is_large)
    with suppress(ModelError):  # A user's network may have an operator that only the CPU runs.
        return Fastest([on_cpu, TorchEngine(model.graph, "cuda", try_half=is_large)])
    return on_cpu

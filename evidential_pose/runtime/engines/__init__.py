"""Run a model's graph: ONNX Runtime on the CPU, which needs no torch, or torch on a GPU."""

import ctypes
import math
from typing import Literal, Protocol

from evidential_pose.arrays import Arrays
from evidential_pose.errors import DeviceError
from evidential_pose.model.file import Model

GPU_FROM = 40_000
"""Numbers in an image. For any smaller input, the CPU is done before a GPU has started."""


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
    image = model.manifest.inputs.image
    small = not image or math.prod(image.shape) < GPU_FROM
    if (device == "auto" and small) or resolve_device(device) == "cpu":
        from evidential_pose.runtime.engines.onnx_engine import OnnxEngine

        return OnnxEngine(model.graph)
    from evidential_pose.runtime.engines.torch_engine import TorchEngine

    return TorchEngine(model.graph, "cuda")

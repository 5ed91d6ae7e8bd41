"""Run a model file's ONNX graph with torch's operators, so that a GPU needs nothing but that graph.

Shapes and indices stay in NumPy on the host. Nothing is read back from the device, which is what
lets a run be captured.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evidential_pose.core.engines.graph import DTYPES, RESHAPING, Node, Value, read_graph
from evidential_pose.errors import ModelError


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Value = (), keepdims: int = 1, **_: int) -> Tensor:
        return function(x, dim=list(map(int, axes)) or list(range(x.dim())), keepdim=bool(keepdims))

    return run


def _concat(*parts: Value, axis: int) -> Value:
    return torch.cat(parts, axis) if isinstance(parts[0], Tensor) else np.concatenate(parts, axis)


def _gather(x: Value, indices: Value, axis: int = 0) -> Value:
    if not isinstance(x, Tensor):
        return np.asarray(x.take(indices, axis))
    parts = [x.select(axis, index) for index in indices.ravel().tolist()]
    return torch.stack(parts, axis).unflatten(axis, indices.shape) if indices.ndim else parts[0]


def _gemm(a: Tensor, b: Tensor, c: Value = None, **options: float) -> Tensor:
    a, b = (m.T if options.get(name) else m for m, name in ((a, "transA"), (b, "transB")))
    alpha, beta = options.get("alpha", 1.0), options.get("beta", 1.0)
    return alpha * a @ b if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _pad(
    x: Tensor, pads: Value, value: Value = None, axes: Value = None, mode: bytes = b"constant"
) -> Tensor:
    """`pads` has every axis's start, and then every axis's end."""
    pairs = np.zeros((x.dim(), 2), np.int64)
    pairs[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    sizes = pairs[::-1].ravel().tolist()
    if mode != b"constant":  # torch takes those only without the batch and the channels.
        name = {b"reflect": "reflect", b"edge": "replicate", b"wrap": "circular"}[mode]
        return functional.pad(x, sizes[: -4 if x.dim() > 2 else -2], name)
    if not isinstance(value, Tensor):
        return functional.pad(x, sizes, value=0.0 if value is None else float(value))
    is_inside = functional.pad(torch.ones_like(x, dtype=torch.bool), sizes)
    return torch.where(is_inside, functional.pad(x, sizes), value)


def _window_pads(x: Tensor, kernel: Value, options: dict[str, Any]) -> tuple[Value, Value]:
    """Return the even padding that torch's windows take; or none, and the uneven one for `_pad`."""
    pads = np.reshape(options.get("pads", [0, 0] * len(kernel)), (2, -1))
    if (auto := options.get("auto_pad", b"")).startswith(b"SAME"):
        sizes, strides = np.array(x.shape[2:]), np.array(options.get("strides", 1))
        reach = (np.array(kernel) - 1) * options.get("dilations", 1)
        total = np.maximum(reach - (sizes - 1) % strides, 0)
        pads = np.array([total // 2, total - total // 2])[:: 1 if auto == b"SAME_UPPER" else -1]
    if (pads[0] == pads[1]).all():
        return pads[0].tolist(), None
    return 0, np.pad(pads, ((0, 0), (2, 0)))


def _conv(x: Tensor, weight: Tensor, bias: Value = None, **options: Any) -> Tensor:
    strides, dilations, group = map(options.get, ("strides", "dilations", "group"))
    even, uneven = _window_pads(x, weight.shape[2:], options)
    x, convolve = x if uneven is None else _pad(x, uneven), getattr(torch, f"conv{x.dim() - 2}d")
    return convolve(x, weight, bias, strides or 1, even, dilations or 1, group or 1)  # type: ignore[no-any-return]


def _pool(x: Tensor, is_max: bool, kernel_shape: Value, **options: Any) -> Value:
    even, uneven = _window_pads(x, kernel_shape, options)
    window = kernel_shape, options.get("strides", 1), even
    rounds_up, counts_pads = (bool(options.get(n)) for n in ("ceil_mode", "count_include_pad"))
    if is_max:
        x = x if uneven is None else _pad(x, uneven, -np.inf)
        return functional.max_pool2d(x, *window, options.get("dilations", 1), rounds_up)
    if uneven is None:
        return functional.avg_pool2d(x, *window, rounds_up, counts_pads)
    mean, inside = (
        functional.avg_pool2d(_pad(one, uneven), *window, rounds_up)
        for one in (x, torch.ones_like(x))
    )
    return mean if counts_pads else mean / inside


def _batch_norm(x: Tensor, *parts: Tensor, epsilon: float = 1e-5, **_: float) -> Tensor:
    weight, bias, mean, variance = parts
    return functional.batch_norm(x, mean, variance, weight, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, *parts: Tensor, axis: int = -1, epsilon: float = 1e-5, **_: int
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], *parts, eps=epsilon)  # type: ignore[misc, arg-type]


def _resize(x: Tensor, _: Value, scales: Value, sizes: Value = None, **options: Any) -> Value:
    """For the last two axes."""
    mode = {b"nearest": "nearest", b"linear": "bilinear", b"cubic": "bicubic"}[options["mode"]]
    corners = options.get("coordinate_transformation_mode") == b"align_corners"
    size, factors = (None, scales[2:].tolist()) if sizes is None else (sizes[2:].tolist(), None)
    return functional.interpolate(x, size, factors, mode, corners or None)


def _cast(x: Tensor, to: int) -> Tensor:
    return x.to(torch.from_numpy(np.empty(0, DTYPES[to])).dtype)


_SAME_NAME = (
    "Abs Asinh Atan Cos Erf Exp IsNaN Log MatMul Neg Reciprocal Relu Sigmoid Sign Sin Sqrt Tanh"
)
OPERATORS: dict[str, Callable[..., Value]] = {
    **RESHAPING,
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    "Add": lambda a, b: a + b,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "AveragePool": lambda x, **options: _pool(x, False, **options),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": _concat,
    "Conv": _conv,
    "Div": lambda a, b: a / b,
    "Equal": lambda a, b: a == b,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices),
    "Gemm": _gemm,
    "Greater": lambda a, b: a > b,
    "InstanceNormalization": lambda x, weight, bias, epsilon=1e-5: torch.group_norm(
        x, x.shape[1], weight, bias, epsilon
    ),
    "LayerNormalization": _layer_norm,
    "MaxPool": lambda x, **options: _pool(x, True, **options),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Max": lambda *values: reduce(torch.maximum, values),
    "Min": lambda *values: reduce(torch.minimum, values),
    "Mul": lambda a, b: a * b,
    "Pad": _pad,
    "Pow": lambda x, power: x ** (power if isinstance(power, Tensor) else power.item()),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Resize": _resize,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Sub": lambda a, b: a - b,
    "TopK": lambda x, k, axis=-1, largest=1, **_: x.topk(k.item(), axis, bool(largest)),
    "Transpose": lambda x, perm: x.permute(perm),
    "Where": torch.where,
}
"""Those of opset 18 that our graphs and common backbones hold. A released one is never removed."""
HALF = ("Conv", "Relu", "Add", "MaxPool")
"""Half precision begins at a convolution, and lasts while it meets only these."""


class TorchGraph:
    """Maps a graph's named inputs to its named outputs, on one device."""

    def __init__(self, graph: bytes, device: str) -> None:
        self._graph = read_graph(graph)
        self.inputs, nodes = self._graph.inputs, self._graph.nodes
        if unknown := {node.operator for node in nodes} - OPERATORS.keys():
            raise ModelError(
                f"torch cannot run the model's {', '.join(sorted(unknown))}; choose cpu"
            )
        self.is_half, self._halves = False, dict[str, Tensor]()
        scales = {node.inputs[2] for node in nodes if node.operator == "Resize"}
        self._constants: dict[str, Value] = {
            name: values
            if values.dtype.kind == "i" or name in scales
            else torch.tensor(values, device=device)
            for name, values in self._graph.constants.items()
        }

    def __call__(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        found = self._graph.run(self._constants | inputs, self._apply)
        return {name: values.contiguous() for name, values in found.items()}

    def _apply(self, node: Node, given: list[Value]) -> Value:
        if self.is_half and node.operator == "Conv":
            given = list(map(self._half, node.inputs, given))
        elif self.is_half and node.operator not in HALF:
            given = [x.float() if getattr(x, "dtype", 0) is torch.half else x for x in given]
        return OPERATORS[node.operator](*given, **node.options)

    def _half(self, name: str, values: Tensor) -> Tensor:
        """Return the values as a GPU convolves them fastest. Weights are converted once."""
        if name in self._halves:
            return self._halves[name]
        layout = torch.channels_last if values.dim() == 4 else torch.preserve_format
        found = values.to(torch.half, memory_format=layout)
        if name in self._constants:
            self._halves[name] = found
        return found

"""Write our own networks as ONNX, by noting the operators of one pass.

Torch's exporter, which a user's backbone needs, takes seconds for what this does in milliseconds.
Whatever does not depend on the inputs becomes a constant. Shapes are fixed but for the first
axis, so a network must keep the batch there whenever it reshapes.
"""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

OPSET = 18
_SAME_NAME = (
    "Abs Add Asinh Atan Cos Div Exp Mul Neg Reciprocal Relu Sigmoid Sign Softplus Sqrt Sub Tanh"
)
PLAIN = {name.lower(): name for name in _SAME_NAME.split()} | {
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "clamp": "Clip",
}
"""ATen's operators whose arguments are ONNX's inputs."""
Call = tuple[str, list[Any], dict[str, Any]]
"""An ONNX operator, its inputs and its attributes."""


def _type_of(values: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(values.numpy().dtype)


def _translated(name: str, out: Any, args: tuple[Any, ...]) -> Call | None:
    """Return ONNX's form of a call of ATen's that gave `out`."""

    def typed(*values: Any, like: Tensor = out) -> list[Any]:
        return [v if v is None or torch.is_tensor(v) else like.new_tensor(v) for v in values]

    match name, args:
        case "softplus", (x, *_):
            return "Softplus", [x], {}
        case _ if name in PLAIN:
            return PLAIN[name], typed(*args), {}
        case "square", (x,):
            return "Mul", [x, x], {}
        case "zeros_like", (x,):
            return "Mul", typed(x, 0), {}
        case "rsub", (x, other):
            return "Sub", typed(other, x), {}
        case "gt", (x, other):
            return "Greater", typed(x, other, like=x), {}
        case "where", _:
            return "Where", list(args), {}
        case "to", (x, *_):
            return "Cast", [x], {"to": _type_of(out)}
        case "clone" | "detach" | "alias", (x,):
            return "Identity", [x], {}
        case "linear", _:
            return "Gemm", list(args), {"transB": 1}
        case "addmm", (bias, x, weight):
            return "Gemm", [x, weight, bias], {}
        case "conv2d", (x, weight, bias, strides, padding, *_):
            return "Conv", [x, weight, bias], {"strides": strides, "pads": 2 * padding}
        case "conv2d", (x, weight, *bias):
            return "Conv", [x, weight, *bias], {}
        case "softmax", (x, axis):
            return "Softmax", [x], {"axis": axis}
        case "sum" | "mean", (x, axes, *keeps):
            return f"Reduce{name.title()}", [x, axes], {"keepdims": any(keeps)}
        case "linalg_vector_norm", (x, 2, axes, *keeps):
            return "ReduceL2", [x, axes], {"keepdims": any(keeps)}
        case "argmax", (x, axis, keeps):
            return "ArgMax", [x], {"axis": axis, "keepdims": keeps}
        case "gather", (x, axis, indices):
            return "GatherElements", [x, indices], {"axis": axis}
        case "cat", (parts, axis):
            return "Concat", list(parts), {"axis": axis}
        case "split_with_sizes" | "chunk", (x, _, axis):
            return "Split", [x, [part.shape[axis] for part in out]], {"axis": axis}
        case "slice", (x, axis, start, stop):
            return "Slice", [x, [start], [stop], [axis]], {}
        case "pad", (x, sizes):
            pairs = np.reshape(sizes, (-1, 2))
            return "Pad", [x, pairs.T.ravel(), None, -1 - np.arange(len(pairs))], {}
        case "reshape" | "view" | "flatten" | "unflatten" | "squeeze" | "unsqueeze", (x, *_):
            return "Reshape", [x, [-1, *out.shape[1:]]], {}
        case "expand", (x, _):
            return "Expand", [x, [1, *out.shape[1:]]], {}
        case "transpose", (x, first, second):
            order = list(range(x.dim()))
            order[first], order[second] = order[second], order[first]
            return "Transpose", [x], {"perm": order}
    return None


class _Notes(TorchDispatchMode):
    """Notes each operator that the inputs reach."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: dict[Tensor, str] = {values: name for name, values in inputs.items()}
        self.calls: list[tuple[Call, list[Tensor]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        given = args[0] if name == "cat" else args
        is_reached = any(torch.is_tensor(one) and one in self.names for one in given)
        if not is_reached or out is args[0] or name in ("ones_like", "sym_size"):
            return out
        if (call := _translated(name, out, args)) is None:
            with self:
                out = func.decompose(*args, **kwargs or {})
            if out is NotImplemented:
                raise NotImplementedError(f"add {func} to the operators that a head may use")
            return out
        made = [out] if torch.is_tensor(out) else out
        operator, (first, *_), _ = call
        is_reshaped = operator in ("Reshape", "Expand", "Slice", "Identity")
        if is_reshaped and first.shape == out.shape:
            self.names[out] = self.names[first]
        else:
            self.names |= {one: f"{name}_{len(self.names) + k}" for k, one in enumerate(made)}
            self.calls.append((call, made))
        return out


def export_head(module: nn.Module, example: dict[str, Tensor]) -> bytes:
    """Return the ONNX graph of a module from named tensors to named tensors, for any batch size."""
    with torch.no_grad():
        module.eval()(example)  # This traces what the variance passes through.
    with torch.inference_mode():  # Here torch leaves operators such as `linear` whole.
        inputs = {name: values.clone() for name, values in example.items()}
        notes = _Notes(inputs)
        with notes:
            outputs = module(inputs)
    public: dict[str, str] = {notes.names[values]: name for name, values in outputs.items()}
    names = {values: public.get(name, name) for values, name in notes.names.items()}
    nodes, constants, needed = [], list[onnx.TensorProto](), set(outputs)

    def name_of(value: Any) -> str:
        if torch.is_tensor(value) and value in names:
            needed.add(names[value])
            return names[value]
        if value is None:
            return ""
        array = value.detach().numpy() if torch.is_tensor(value) else np.asarray(value)
        constants.append(numpy_helper.from_array(array, f"constant_{len(constants)}"))
        return constants[-1].name

    for (operator, given, attributes), made in reversed(notes.calls):
        if not needed.isdisjoint(results := [names[one] for one in made]):
            arguments = list(map(name_of, given))
            nodes.append(helper.make_node(operator, arguments, results, **attributes))
    first, last = (
        [helper.make_tensor_value_info(n, _type_of(v), ["batch", *v.shape[1:]]) for n, v in end]
        for end in (inputs.items(), outputs.items())
    )
    graph = helper.make_graph(nodes[::-1], "head", first, last, constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(model.SerializeToString())

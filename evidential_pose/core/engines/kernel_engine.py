"""One frame through a small graph, whose operators take ONNX Runtime longer to call than to run.

The graph is run once on arrays of addresses, which notes down its steps. An operator that only
moves numbers about then takes no step. One kernel runs the steps for a frame.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Arrays
from evidential_pose.core.engines import steps
from evidential_pose.core.engines.graph import DTYPES, RESHAPING, Node, Value, read_graph
from evidential_pose.core.engines.steps import ADD, LANES, MAX, MIN, MUL, run_steps

Addresses = NDArray[np.unsignedinteger[Any]]
"""uint32 for the block of float32, and uint64 for that of float64."""
ELEMENTWISE = "Abs Add Asinh Cos Div Exp Max Min Mul Sigmoid Sign Sub Tanh"


class _Program:
    """Steps, and the memory that they work on."""

    def __init__(self) -> None:
        self._steps: list[tuple[Any, ...]] = []
        self._blocks: dict[int, list[Value]] = {size: [np.zeros(0, f"f{size}")] for size in (4, 8)}

    def note(self, kind: int, out: Addresses, *operands: int) -> None:
        """Add a step whose results lie in one piece."""
        padded = (*operands, 0, 0, 0)[:4]
        self._steps.append((kind, out.size, out.flat[0], *padded, out.itemsize == 8))

    def arrays(self) -> tuple[Addresses, Value, Value]:
        """Return the steps and the two blocks."""
        singles, doubles = (np.pad(np.concatenate(v), (0, LANES)) for v in self._blocks.values())
        return np.array(self._steps, np.uint64).reshape(-1, 8), singles, doubles

    def place(self, x: Value) -> Addresses:
        """Return the addresses of a value. A constant gets some now."""
        if x.dtype.kind == "u":
            return np.asarray(x)
        start = sum(map(len, block := self._blocks[x.itemsize]))
        block.append(x.astype(f"f{x.itemsize}").ravel())
        return np.arange(start, start + x.size, dtype=f"u{x.itemsize}").reshape(x.shape)

    def new(self, shape: tuple[int, ...], itemsize: int) -> Addresses:
        """Return addresses for results."""
        return self.place(np.zeros(shape, f"f{itemsize}"))

    def start_of(self, x: Value) -> int:
        """Return the first address of a value, which is copied if it does not lie in one piece."""
        is_scattered = (np.diff((x := self.place(x)).ravel()) != 1).any()
        return int((self.each(ADD, x) if is_scattered else x).flat[0])

    def each(self, kind: int, a: Value, b: Value = 0.0) -> Addresses:
        """Note an elementwise operator, in runs along which both operands advance evenly."""
        b = np.array(b, f"f{a.itemsize}") if isinstance(b, float) else b
        both = np.array(np.broadcast_arrays(self.place(a), self.place(b)), np.int64)
        out, both, start = self.new(both.shape[1:], a.itemsize), both.reshape(2, -1), 0
        strides = np.diff(both, append=0)
        while start < out.size:
            stride = strides[:, start : start + 1].clip(0)
            end = start + 1 + (strides[:, start:] != stride).any(0).argmax()
            self.note(kind, out.ravel()[start:end], *np.hstack([both[:, [start]], stride]).flat)
            start = end
        return out

    def cast(self, x: Value, to: int) -> Addresses:
        """Note a change between the two floats."""
        itemsize = {"f4": 4, "f8": 8}[DTYPES[to]]
        if x.itemsize == itemsize:
            return self.place(x)
        self.note(steps.CAST, out := self.new(x.shape, itemsize), self.start_of(x))
        return out

    def product(self, a: Value, b: Value) -> Addresses:
        """Note a matrix product, row by row."""
        if a.ndim == 1:
            return self.product(a[None], b)[..., 0, :]
        batch, (inner, width) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
        out, _ = self.new((*batch, a.shape[-2], width), a.itemsize), self.new((LANES,), a.itemsize)
        a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
        is_narrow = width < min(inner, LANES // 4)
        for index in np.ndindex(batch):
            kind, matrix = (steps.COLUMNS, b[index].T) if is_narrow else (steps.ROWS, b[index])
            start = self.start_of(matrix)
            for row, result in zip(a[index], out[index], strict=True):
                self.note(kind, result, self.start_of(row), inner, start)
        return out

    def gemm(self, a: Value, b: Value, c: Value, **options: float) -> Addresses:
        """Note a layer."""
        if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
            raise NotImplementedError
        return self.each(ADD, self.product(a, b.T if options.get("transB") else b), c)

    def total(self, is_mean: bool, x: Value, axes: Value, keepdims: int = 1, **_: int) -> Addresses:
        """Note a sum or a mean along one axis."""
        x = np.moveaxis(x, axis := axes.item(), -1)
        weights = np.full(x.shape[-1], 1 / x.shape[-1] if is_mean else 1, f"f{x.itemsize}")
        out = self.product(weights, x.reshape(-1, x.shape[-1]).T).reshape(x.shape[:-1])
        return np.expand_dims(out, axis) if keepdims else out

    def softmax(self, x: Value, axis: int = -1) -> Addresses:
        """Note one along an axis."""
        out = self.new((x := np.moveaxis(x, axis, -1)).shape, x.itemsize)
        for row in np.ndindex(x.shape[:-1]):
            self.note(steps.SOFTMAX, out[row], self.start_of(x[row]))
        return np.moveaxis(out, -1, axis)

    def apply(self, node: Node, given: list[Value]) -> Value:
        """Note a node's steps. One that takes only constants is worked out now."""
        if node.operator in RESHAPING or any(x is not None and x.dtype.kind == "u" for x in given):
            return self.operators[node.operator](*given, **node.options)
        once = _Program()
        if (out := once.operators[node.operator](*given, **node.options)).dtype.kind != "u":
            return out
        program = once.arrays()
        run_steps(*program)
        return program[out.itemsize // 4][out]

    @cached_property
    def operators(self) -> dict[str, Callable[..., Value]]:
        """Those that the graphs of poses and of odometry hold."""
        each = self.each
        return RESHAPING | {
            **{name: partial(each, getattr(steps, name.upper())) for name in ELEMENTWISE.split()},
            "Cast": self.cast,
            "Clip": lambda x, low=None, high=None: each(
                MIN, x if low is None else each(MAX, x, low), math.inf if high is None else high
            ),
            "Concat": lambda *parts, axis: np.concatenate(list(map(self.place, parts)), axis),
            "Gather": lambda x, indices, axis=0: np.asarray(x.take(indices, axis)),
            "Gemm": self.gemm,
            "MatMul": self.product,
            "Pow": lambda x, power: each(MUL, x, {2: x}[power.item()]),
            "ReduceMean": partial(self.total, True),
            "ReduceSum": partial(self.total, False),
            "Relu": partial(each, MAX),
            "Softmax": self.softmax,
            "Transpose": lambda x, perm: x.transpose(perm),
        }


class KernelEngine:
    """Leaves batches to another engine. Its first frame raises if the graph is beyond it."""

    device = "cpu"

    def __init__(self, graph: bytes, batches: Callable[[Arrays], Arrays]) -> None:
        self._graph, self._batches = graph, batches
        self._outputs: Arrays = {}

    def _translate(self, example: Arrays) -> None:
        graph, program = read_graph(self._graph), _Program()
        if unknown := {node.operator for node in graph.nodes} - program.operators.keys():
            raise NotImplementedError(", ".join(unknown))
        inputs = {name: program.place(example[name]) for name in graph.inputs}
        found = graph.run(graph.constants | inputs, program.apply)
        starts = {name: program.start_of(addresses) for name, addresses in found.items()}
        self._program = program.arrays()
        blocks = dict(zip((4, 8), self._program[1:], strict=True))
        self._inputs = []
        for itemsize, block in blocks.items():  # The inputs lie at their start.
            if names := [name for name, at in inputs.items() if at.itemsize == itemsize]:
                end = sum(inputs[name].size for name in names)
                self._inputs.append((names, block[:end].data.cast("B")))
        self._outputs = {
            name: blocks[at.itemsize][starts[name] :][: at.size].reshape(at.shape)
            for name, at in found.items()
        }

    def __call__(self, inputs: Arrays) -> Arrays:
        if len(next(iter(inputs.values()))) != 1:
            return self._batches(inputs)
        if not self._outputs:
            self._translate(inputs)
        for names, memory in self._inputs:
            memory[:] = b"".join(map(np.ndarray.tobytes, map(inputs.__getitem__, names)))
        run_steps(*self._program)
        return self._outputs

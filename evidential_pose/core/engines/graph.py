"""Read an ONNX graph. The `onnx` package would add 20 MB to the node, and delay its start."""

import io
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidential_pose.arrays import Arrays
from evidential_pose.errors import ModelError

Value = Any
"""An array of NumPy's or of torch's. Shapes and indices are always NumPy's."""
DTYPES = {1: "f4", 2: "u1", 3: "i1", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
"""By ONNX's numbers for them."""


class Node(NamedTuple):
    """One operator, with the names of its values. An input that is left out has an empty name."""

    operator: str
    inputs: list[str]
    options: dict[str, Any]
    outputs: list[str]


class Graph(NamedTuple):
    """Nodes in the order in which they run."""

    nodes: list[Node]
    constants: Arrays
    inputs: list[str]
    outputs: list[str]

    def run(
        self, values: dict[str, Value], apply: Callable[[Node, list[Value]], Value]
    ) -> dict[str, Value]:
        """Return the outputs, given the constants and inputs, and a way to apply a node."""
        values = values | {"": None}
        for node in self.nodes:
            result = apply(node, [values[name] for name in node.inputs])
            results = result if isinstance(result, tuple) else [result]
            values.update(zip(node.outputs, results, strict=True))
        return {name: values[name] for name in self.outputs}


def read_graph(data: bytes) -> Graph:
    """Take the bytes of a model. The numbers here are those of the fields in onnx.proto."""
    graph = _fields(_fields(data)[7][0])
    nodes = [
        Node(_text(node[4])[0], _text(node[1]), dict(map(_attribute, node[5])), _text(node[2]))
        for node in map(_fields, graph[1])
    ]
    inputs, outputs = ([_text(_fields(end)[1])[0] for end in graph[k]] for k in (11, 12))
    return Graph(nodes, dict(map(_tensor, graph[5])), inputs, outputs)


def _varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * _varint(stream)


def _fields(message: bytes) -> dict[int, list[Any]]:
    """Return whole numbers and bytes. Ubuntu 22.04's protobuf cannot do this without a schema."""
    fields: dict[int, list[Any]] = defaultdict(list)
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            fields[number].append(_varint(stream))
        else:
            fields[number].append(stream.read({1: 8, 5: 4}.get(wire_type) or _varint(stream)))
    return fields


def _text(strings: list[bytes]) -> list[str]:
    return [string.decode() for string in strings]


def _attribute(message: bytes) -> tuple[str, Any]:
    fields = _fields(message)
    real = np.frombuffer(b"".join(fields[2] + fields[7]), "f4").tolist()
    whole = np.array(fields[3] + fields[8], np.uint64).view(np.int64).tolist()
    by_type = {1: sum(real), 2: sum(whole), 3: b"".join(fields[4]), 6: real, 7: whole}
    return _text(fields[1])[0], by_type.get(fields[20][0])


def _tensor(message: bytes) -> tuple[str, NDArray[Any]]:
    fields = _fields(message)
    if (not fields[9] and all(fields[1])) or fields[2][0] not in DTYPES:
        raise ModelError("cannot load the model's graph, which names another file or an odd type")
    values = np.frombuffer(b"".join(fields[9]), DTYPES[fields[2][0]])
    return _text(fields[8])[0], values.reshape(fields[1])


def _reshape(x: Value, shape: Value, allowzero: int = 0) -> Value:
    return x.reshape([int(n) if n or allowzero else x.shape[k] for k, n in enumerate(shape)])


def _slice(x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None) -> Value:
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[k]), int(ends[k]), 1 if steps is None else int(steps[k]))
    return x[tuple(index)]


def _split(x: Value, sizes: Value = None, axis: int = 0, num_outputs: int = 0) -> Value:
    ends = np.cumsum([-(-x.shape[axis] // num_outputs)] * num_outputs if sizes is None else sizes)
    return tuple(_slice(x, [a], [b], [axis]) for a, b in zip([0, *ends], ends, strict=False))


def _unsqueeze(x: Value, axes: Value) -> Value:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axes.tolist()).shape)


RESHAPING: dict[str, Callable[..., Value]] = {
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(*[] if axes is None else [tuple(axes.tolist())]),
    "Unsqueeze": _unsqueeze,
}
"""Operators that read no numbers, and are the same for both kinds of array."""

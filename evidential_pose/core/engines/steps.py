"""The kernel that runs a small graph, as steps over one block of float32 and one of float64."""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from evidential_pose.arrays import Floats, Singles
from evidential_pose.kernels import kernel

Memory = NDArray[Any]
Step = tuple[int, int, int, int, int, int, int]
"""Its kind, a count, the address of its results, and each operand's address and stride."""
CAST, SOFTMAX, ROWS, COLUMNS, ADD, SUB, MUL, DIV, MAX, MIN = range(10)
ABS, ASINH, COS, EXP, SIGMOID, SIGN, TANH = range(10, 17)
LANES = 64
"""Results of a product that are summed at once. It may read and write so far past its ends."""


@intrinsic  # type: ignore[untyped-decorator]
def _sum_rows(_: Any, memory: Any, out: Any, row: Any, inner: Any, matrix: Any, width: Any) -> Any:
    """memory[out + i] = the sum of memory[row + k] memory[matrix + k width + i], for all lanes.

    The sums stay in registers. From a loop, LLVM would store them after each k.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(memory)(context, builder, arguments[0]).data
        out, row, inner, matrix, width = arguments[1:]
        lanes = ir.VectorType(context.get_data_type(memory.dtype), LANES)
        total = cgutils.alloca_once_value(builder, lanes(None))

        def lanes_at(address: Any) -> Any:
            return builder.bitcast(builder.gep(data, [address]), lanes.as_pointer())

        with cgutils.for_range(builder, inner) as loop:
            weight = builder.load(builder.gep(data, [builder.add(row, loop.index)]))
            first = builder.insert_element(lanes(None), weight, ir.IntType(32)(0))
            weights = builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), LANES)(None)
            )
            address = builder.add(matrix, builder.mul(loop.index, width))
            product = builder.fmul(weights, builder.load(lanes_at(address), align=1))
            builder.store(builder.fadd(builder.load(total), product), total)
        builder.store(builder.load(total), lanes_at(out), align=1)

    return types.void(memory, out, row, inner, matrix, width), emit


@kernel
def _function(kind: int, x: float) -> float:
    if kind == ASINH:
        return math.copysign(math.log(abs(x) + math.sqrt(x * x + 1)), x)
    if kind == SIGN:
        return math.copysign(1.0, x) if abs(x) > 0 else x
    if kind == SIGMOID:
        return 1 / (1 + math.exp(-x))
    if kind == TANH:
        return math.tanh(x)
    return math.exp(x) if kind == EXP else math.cos(x) if kind == COS else abs(x)


@kernel
def _elementwise(memory: Memory, step: Step) -> None:
    kind, count, out, a, a_stride, b, b_stride = step
    if kind > MIN:
        for i in range(count):
            memory[out + i] = _function(kind, np.float64(memory[a + i * a_stride]))
    elif kind == MUL:
        for i in range(count):
            memory[out + i] = memory[a + i * a_stride] * memory[b + i * b_stride]
    elif kind < MUL:
        for i in range(count):
            x, y = memory[a + i * a_stride], memory[b + i * b_stride]
            memory[out + i] = x + y if kind == ADD else x - y
    else:
        for i in range(count):
            x, y = memory[a + i * a_stride], memory[b + i * b_stride]
            is_beyond = (y > x) & (kind == MAX) | (y < x) & (kind == MIN)  # NaN stays.
            memory[out + i] = x / y if kind == DIV else y if is_beyond else x


@kernel
def _take(memory: Memory, other: Memory, step: Step) -> None:
    """A product is of a row and a matrix that lies by rows, or by columns."""
    kind, count, out, a, inner, b, _ = step
    if kind >= ADD:
        _elementwise(memory, step)
    elif kind == ROWS:
        for i in range(np.uint64(0), count, np.uint64(LANES)):
            _sum_rows(memory, out + i, a, inner, b + i, count)
    elif kind == COLUMNS:
        for i in range(count):
            total = np.float32(0)
            for k in range(inner):
                total += memory[a + k] * memory[b + i * inner + k]
            memory[out + i] = total
    elif kind == SOFTMAX:
        highest, mass = memory[a], np.float32(0)
        for i in range(count):
            highest = max(highest, memory[a + i])
        for i in range(count):
            memory[out + i] = math.exp(memory[a + i] - highest)
            mass += memory[out + i]
        for i in range(count):
            memory[out + i] /= mass
    else:
        for i in range(count):
            memory[out + i] = other[a + i]


@kernel
def run_steps(steps: NDArray[np.uint64], singles: Singles, doubles: Floats) -> None:
    """Take (n, 8) steps, each with whether it is of float64. Unsigned addresses need no checks."""
    for k in range(len(steps)):
        kind, count, out = steps[k, 0], steps[k, 1], steps[k, 2]
        step = kind, count, out, steps[k, 3], steps[k, 4], steps[k, 5], steps[k, 6]
        if steps[k, 7]:
            _take(doubles, singles, step)
        else:
            _take(singles, doubles, step)

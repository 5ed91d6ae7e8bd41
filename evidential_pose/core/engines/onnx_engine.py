"""The engine that runs any graph, and by which the others are checked."""

import os
from functools import cached_property

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from evidential_pose.arrays import Arrays
from evidential_pose.errors import ModelError

_wrap = onnxruntime.OrtValue.ortvalue_from_numpy
MOST_THREADS = 4
"""A robot has other work for the rest."""
_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
FAULTY_PASSES = ["MatmulTransposeFusion", "MatMulScaleFusion"] if _VERSION < (1, 30) else []
"""Older releases, such as Python 3.10's, fuse float64 products and then cannot run them."""


class OnnxEngine:
    """Runs an exported graph. Only an image backbone's work is large enough to share out."""

    device = "cpu"

    def __init__(self, graph: bytes, is_large: bool = False) -> None:
        self._graph = graph
        self._threads = min(len(os.sched_getaffinity(0)), MOST_THREADS) if is_large else 1
        self._single: _SingleFrame | None = None

    @cached_property
    def _batches(self) -> onnxruntime.InferenceSession:
        return _session(self._graph, None, self._threads)

    def __call__(self, inputs: Arrays) -> Arrays:
        if len(next(iter(inputs.values()))) != 1:
            return _run(self._batches, inputs)
        if self._single is None:
            self._single = _SingleFrame(_session(self._graph, 1, self._threads), inputs)
        return self._single(inputs)


class _SingleFrame:
    """A session that knows its shapes, bound to fixed buffers."""

    def __init__(self, session: onnxruntime.InferenceSession, example: Arrays) -> None:
        self._session, self._binding = session, session.io_binding()
        self._inputs = {arg.name: example[arg.name].copy() for arg in session.get_inputs()}
        self._outputs = {name: values.copy() for name, values in _run(session, example).items()}
        for name, values in self._inputs.items():
            self._binding.bind_ortvalue_input(name, _wrap(values))
        for name, values in self._outputs.items():
            self._binding.bind_ortvalue_output(name, _wrap(values))

    def __call__(self, inputs: Arrays) -> Arrays:
        for name, values in self._inputs.items():
            values[...] = inputs[name]
        self._session.run_with_iobinding(self._binding)
        return self._outputs


def _run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    feed = {arg.name: np.ascontiguousarray(inputs[arg.name]) for arg in session.get_inputs()}
    names = [arg.name for arg in session.get_outputs()]
    try:
        return dict(zip(names, session.run(names, feed), strict=True))
    except InvalidArgument as error:
        raise ModelError(
            f"the model's manifest does not fit its graph ({' '.join(str(error).split())}); "
            "copy it again or train anew"
        ) from error


def _session(graph: bytes, batch: int | None, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle between frames.
    options.log_severity_level = 4
    # A graph may name other files for its weights. No such file lies under the null device.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    if batch:
        options.add_free_dimension_override_by_name("batch", batch)
        options.enable_mem_reuse = False  # Its bookkeeping costs more than such small buffers.
    try:
        return onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=FAULTY_PASSES
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise ModelError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the model's graph "
            f"({' '.join(str(error).split())}); upgrade onnxruntime or train anew"
        ) from error

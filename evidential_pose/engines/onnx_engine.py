"""The CPU engine."""

import os
from functools import cached_property

import numpy as np
import onnxruntime

from evidential_pose.arrays import Floats
from evidential_pose.errors import ModelError

_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
FAULTY_PASSES = ["MatmulTransposeFusion", "MatMulScaleFusion"] if _VERSION < (1, 30) else []
"""Older releases, such as Python 3.10's, fuse float64 products and then cannot run them."""


class OnnxEngine:
    """Runs an exported graph on one thread: the work is too small to share."""

    device = "cpu"

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        self._single: _SingleRow | None = None

    @cached_property
    def _batches(self) -> onnxruntime.InferenceSession:
        return _session(self._graph, None)

    def __call__(self, rows: Floats) -> Floats:
        if len(rows) != 1:
            results: Floats = self._batches.run(["results"], {"rows": rows})[0]
            return results
        if self._single is None:
            self._single = _SingleRow(_session(self._graph, 1), rows)
        return self._single(rows)


class _SingleRow:
    """A session that knows its shapes, bound to fixed buffers."""

    def __init__(self, session: onnxruntime.InferenceSession, example: Floats) -> None:
        self._session, self._row = session, example.copy()
        self._result: Floats = session.run(["results"], {"rows": example})[0].copy()
        self._binding = session.io_binding()
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        self._binding.bind_ortvalue_input("rows", wrap(self._row))
        self._binding.bind_ortvalue_output("results", wrap(self._result))

    def __call__(self, rows: Floats) -> Floats:
        np.copyto(self._row, rows)
        self._session.run_with_iobinding(self._binding)
        return self._result.copy()


def _session(graph: bytes, batch: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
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

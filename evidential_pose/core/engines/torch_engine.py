"""The GPU engine. A call is a single graph launch, with all copies inside the graph."""

import numpy as np
import torch
from torch import Tensor

from evidential_pose.arrays import Arrays
from evidential_pose.core.engines.torch_graph import TorchGraph

WARM_UP_RUNS = 3
AGREEMENT = 0.01
"""Half precision is kept if each output stays within this share of its own size."""


class TorchEngine:
    """Runs a graph through fixed buffers. On the CPU it does the same, without the capture.

    A batch is padded to a power of two, so that a few captured graphs serve all sizes.
    """

    def __init__(self, graph: bytes, device: str, try_half: bool = False) -> None:
        self.device, self.graph, self._try_half = device, TorchGraph(graph, device), try_half
        self._batches: dict[int, _Batch] = {}

    def __call__(self, inputs: Arrays) -> Arrays:
        count = len(inputs[self.graph.inputs[0]])
        size = 1 << (count - 1).bit_length()
        if size not in self._batches:
            rows = np.arange(size) % count
            given = {name: torch.from_numpy(inputs[name][rows]) for name in self.graph.inputs}
            # By default cuDNN rounds a convolution's inputs to ten bits, and the CPU does not.
            with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                found = self._first({name: v.to(self.device) for name, v in given.items()})
                self._batches[size] = _Batch(self.graph, given, found, self.device)
        return self._batches[size](inputs, count)

    def _first(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return outputs of the right shapes. The very first also settle the precision."""
        found = self.graph(inputs)
        if self._try_half:
            self._try_half, self.graph.is_half = False, True
            rough = self.graph(inputs)
            self.graph.is_half = all(
                (rough[name] - values).norm() <= AGREEMENT * values.norm()
                for name, values in found.items()
            )
        return {name: values.cpu() for name, values in found.items()}


class _Batch:
    """Pinned buffers for one size, and the captured graph that runs between them."""

    def __init__(
        self, graph: TorchGraph, inputs: dict[str, Tensor], outputs: dict[str, Tensor], device: str
    ) -> None:
        self._graph, self._device = graph, device
        self._inputs, self._outputs = (
            {name: v.pin_memory() if device == "cuda" else v.clone() for name, v in example.items()}
            for example in (inputs, outputs)
        )
        self._input_views, self._output_views = (
            {name: values.numpy() for name, values in buffers.items()}
            for buffers in (self._inputs, self._outputs)
        )
        self._captured = self._capture() if device == "cuda" else None

    def _run(self) -> None:
        given = {name: v.to(self._device, non_blocking=True) for name, v in self._inputs.items()}
        for name, values in self._graph(given).items():
            self._outputs[name].copy_(values, non_blocking=True)

    def _capture(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._run()
        stream.synchronize()
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured, stream=stream):
            self._run()
        return captured

    def __call__(self, inputs: Arrays, count: int) -> Arrays:
        for name, values in self._input_views.items():
            values[:count] = inputs[name]
        if self._captured is None:
            self._run()
        else:
            self._captured.replay()
            torch.cuda.current_stream().synchronize()
        return {name: values[:count] for name, values in self._output_views.items()}

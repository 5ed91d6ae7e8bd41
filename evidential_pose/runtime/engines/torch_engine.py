"""The GPU engine. One frame is a single graph launch, with all copies inside the graph."""

import numpy as np
import torch

from evidential_pose.arrays import Arrays
from evidential_pose.runtime.engines.torch_graph import TorchGraph

WARM_UP_RUNS = 3


class TorchEngine:
    """Runs a graph through fixed buffers. On the CPU it does the same, without the capture."""

    def __init__(self, graph: bytes, device: str) -> None:
        self.device, self._graph = device, TorchGraph(graph, device)
        self._single: _SingleFrame | None = None

    def __call__(self, inputs: Arrays) -> Arrays:
        single = len(next(iter(inputs.values()))) == 1
        if single and self._single:
            return self._single(inputs)
        given = {name: torch.from_numpy(np.array(inputs[name])) for name in self._graph.inputs}
        # By default cuDNN rounds a convolution's inputs to ten bits, and the CPU does not.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = self._graph({name: values.to(self.device) for name, values in given.items()})
            found = {name: values.cpu() for name, values in outputs.items()}
            if single:
                self._single = _SingleFrame(self._graph, given, found, self.device)
        return {name: values.numpy() for name, values in found.items()}


class _SingleFrame:
    """Pinned buffers for one frame, and the captured graph that runs between them."""

    def __init__(
        self,
        graph: TorchGraph,
        inputs: dict[str, torch.Tensor],
        outputs: dict[str, torch.Tensor],
        device: str,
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

    def __call__(self, inputs: Arrays) -> Arrays:
        for name, values in self._input_views.items():
            values[...] = inputs[name]
        if self._captured is None:
            self._run()
        else:
            self._captured.replay()
            torch.cuda.current_stream().synchronize()
        return self._output_views

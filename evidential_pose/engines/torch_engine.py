"""The GPU engine. One frame is a single graph launch, with both copies inside the graph."""

import torch
from torch import nn

from evidential_pose.arrays import Floats

WARM_UP_RUNS = 3


class TorchEngine:
    """Runs a module through fixed buffers. On the CPU it does the same, without the capture."""

    def __init__(self, module: nn.Module, device: str) -> None:
        self.device = device
        self._module = module.eval().requires_grad_(False).to(device)
        self._single: _SingleRow | None = None

    def __call__(self, rows: Floats) -> Floats:
        if len(rows) == 1 and self._single:
            return self._single(rows)
        # By default cuDNN rounds a convolution's inputs to ten bits, and the CPU does not.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if len(rows) == 1:
                self._single = _SingleRow(self._module, rows, self.device)
                return self._single(rows)
            results: Floats = self._module(torch.from_numpy(rows).to(self.device)).cpu().numpy()
            return results


class _SingleRow:
    """Pinned buffers for one row, and the captured graph that runs between them."""

    def __init__(self, module: nn.Module, example: Floats, device: str) -> None:
        self._module, self._device = module, device
        self._row = torch.tensor(example)
        self._result = module(self._row.to(device)).cpu()
        self._graph: torch.cuda.CUDAGraph | None = None
        if device == "cuda":
            self._row, self._result = self._row.pin_memory(), self._result.pin_memory()
            self._capture()
        self._row_view, self._result_view = self._row.numpy(), self._result.numpy()

    def _run(self) -> None:
        result = self._module(self._row.to(self._device, non_blocking=True))
        self._result.copy_(result, non_blocking=True)

    def _capture(self) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._run()
        stream.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._run()

    def __call__(self, rows: Floats) -> Floats:
        self._row_view[:] = rows
        if self._graph is None:
            self._run()
        else:
            self._graph.replay()
            torch.cuda.current_stream().synchronize()
        result: Floats = self._result_view.copy()
        return result

"""Export a torch module for ONNX Runtime."""

import logging
import warnings

import torch
from torch import Tensor, nn


def export_graph(module: nn.Module, example: Tensor) -> bytes:
    """Return the ONNX graph of a one-tensor module, for any batch size."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # The exporter warns of its own use of torch.
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=["rows"],
            output_names=["results"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=18,
            dynamo=True,
            optimize=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # Stack traces would put the paths of the training machine into the model file.
    for part in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        del part.metadata_props[:]
    return bytes(proto.SerializeToString())

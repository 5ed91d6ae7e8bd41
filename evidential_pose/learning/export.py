"""Export a torch module for ONNX Runtime."""

import logging
import warnings

import torch
from torch import Tensor, nn

from evidential_pose.core.engines.onnx_engine import OnnxEngine


@torch.no_grad()
def export_checked(module: nn.Module, example: dict[str, Tensor]) -> bytes:
    """Export a module that holds a user's code, and make sure that the graph does the same."""
    graph = export_graph(module, example)
    found = OnnxEngine(graph)({name: values.numpy() for name, values in example.items()})
    for name, values in module(example).items():
        if not (torch.from_numpy(found[name]) - values).norm() <= 0.02 * values.norm():
            raise ValueError(f"ONNX Runtime and torch disagree on the {name} term")
    return graph


def export_graph(module: nn.Module, example: dict[str, Tensor]) -> bytes:
    """Return the ONNX graph of a module from named tensors to named tensors, for any batch size."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # The exporter warns of its own use of torch.
        names = list(module.eval()(example))  # This also traces what the variance passes through.
        batch = torch.export.Dim("batch", max=2**31)  # Torch 2.6 needs a bound.
        shapes = ({name: {0: batch} for name in example},)
        traced = torch.export.export(module.eval(), (example,), dynamic_shapes=shapes, strict=False)
        if torch.__version__ < "2.7":  # There, exporting a whole matmul fixes the batch size.
            traced = traced.run_decompositions()
        program = torch.onnx.export(
            traced,
            input_names=list(example),
            output_names=names,
            opset_version=18,
            dynamo=True,
            optimize=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The engine fixes the batch size by this name, which tracing replaces with one of its own.
    symbol = proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param == symbol:
                dim.dim_param = "batch"
    # Stack traces would put the paths of the training machine into the model file.
    for part in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        del part.metadata_props[:]
    return bytes(proto.SerializeToString())

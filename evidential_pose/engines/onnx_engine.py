"""The CPU engine."""

import onnxruntime

from evidential_pose.arrays import Floats
from evidential_pose.errors import ModelError


class OnnxEngine:
    """Runs an exported graph on one thread: the work is too small to share."""

    device = "cpu"

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise ModelError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load the model's graph "
                f"({' '.join(str(error).split())}); upgrade onnxruntime or train anew"
            ) from error

    def __call__(self, rows: Floats) -> Floats:
        results: Floats = self._session.run(["results"], {"rows": rows})[0]
        return results

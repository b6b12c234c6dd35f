"""The parameters and arithmetic of an ONNX model, counted as they are for a torch module."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.networks.outside import ONNX_TYPES, OnnxModel
from tiling.grid import Shape


def onnx_parameters(model: OnnxModel) -> int | None:
    """The floating-point numbers that the file stores as arrays; None without the package `onnx`."""
    try:
        import onnx
    except ImportError:
        return None
    kinds = onnx.TensorProto
    stored = onnx.load(model.path, load_external_data=False).graph.initializer
    floats = (kinds.FLOAT, kinds.FLOAT16, kinds.BFLOAT16, kinds.DOUBLE)
    return sum(math.prod(tensor.dims) for tensor in stored if tensor.data_type in floats and tensor.dims)


def onnx_flops_per_pixel(model: OnnxModel, channels: int, usual: Shape) -> float:
    """From a profiled run on its own input size, or else the `usual` one. Only a run gives every node's shapes."""
    import onnxruntime

    rows, columns = (fixed or side for fixed, side in zip(model.size, usual, strict=True))
    shape = (model.batch, rows, columns, channels) if model.channels_last else (model.batch, channels, rows, columns)
    with tempfile.TemporaryDirectory() as folder:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.enable_profiling, settings.profile_file_prefix = True, str(Path(folder, "profile"))
        settings.log_severity_level = 4
        # Weights that are packed beforehand are left out of the profile.
        settings.add_session_config_entry("session.disable_prepacking", "1")
        session = onnxruntime.InferenceSession(model.path, settings, ["CPUExecutionProvider"])
        (port,) = session.get_inputs()
        session.run(None, {port.name: np.zeros(shape, ONNX_TYPES[port.type])})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    nodes = [event["args"] for event in events if "input_type_shape" in event.get("args", {})]
    return 2 * sum(map(_multiply_adds, nodes)) / (model.batch * rows * columns)


def _multiply_adds(node: dict[str, Any]) -> int:
    inputs, outputs = (
        [shape for typed in node[side] for shape in typed.values()]
        for side in ("input_type_shape", "output_type_shape")
    )
    match node["op_name"]:
        case "Conv":
            return math.prod(outputs[0]) * math.prod(inputs[1][1:])
        case "ConvTranspose":
            return math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "MatMul":
            return math.prod(outputs[0]) * inputs[0][-1]
        case "Gemm":  # its first input may be transposed
            return math.prod(inputs[0]) * outputs[0][-1]
    return 0

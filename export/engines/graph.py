"""Prepares a stage's ONNX graph for TensorRT: one fixed shape, constants folded, and FP16 or INT8 where wanted."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

from edge.backends.trt.cache import InputShape
from edge.bundle.ranges import StageRanges
from edge.errors import BackendError
from export.graphs.rectifiers import with_prelu
from export.graphs.symmetric import with_qdq

FLOAT_ONLY_INPUTS = {"Resize": (1, 2)}  # roi and scales, which place pixels and are not data


def specialise(graph: bytes, shape: InputShape, ranges: StageRanges | None = None) -> ModelProto:
    """With `ranges`, the result is in INT8.

    TensorRT 8 takes a convolution's weights only as initializers, so the Casts in front of them must go.
    """
    model = onnx.load_from_string(graph)
    image = next(value for value in model.graph.input if value.name == "image")
    for dimension, size in zip(image.type.tensor_type.shape.dim, (*shape, 3), strict=True):
        dimension.dim_value = size
    del model.graph.value_info[:]

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators only
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        try:
            onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no base class
            raise BackendError(f"the network does not take the shape {shape}: {error}") from error
        folded = onnx.load(options.optimized_model_filepath)

    del folded.opset_import[:]  # ONNX Runtime lists all its own domains
    folded.opset_import.extend(model.opset_import)
    del folded.graph.value_info[:]
    return with_qdq(with_prelu(folded), ranges) if ranges else with_prelu(folded)


def to_half(model: ModelProto) -> ModelProto:
    """Compute in FP16 from the first Cast to the last, for builds in which the graph's types decide."""
    half = ModelProto()
    half.CopyFrom(model)
    graph = half.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    halved = {}
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in weights and position not in FLOAT_ONLY_INPUTS.get(node.op_type, ()):
                node.input[position] = halved[name] = f"{name}/fp16"
            elif name == "output":
                node.input[position] = "output/fp16"
        node.output[:] = ["output/fp16" if name == "output" else name for name in node.output]
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    graph.node.append(helper.make_node("Cast", ["output/fp16"], ["output"], to=TensorProto.FLOAT))

    used = {name for node in graph.node for name in node.input}
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in used]
    with np.errstate(over="ignore"):  # an infinite weight is caught when the engine is compared
        tensors += [
            numpy_helper.from_array(numpy_helper.to_array(weights[name]).astype(np.float16), new_name)
            for name, new_name in halved.items()
        ]
    del graph.initializer[:]
    graph.initializer.extend(tensors)
    return half

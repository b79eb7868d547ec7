"""FP16 arithmetic on a CPU. Left to itself, ONNX Runtime runs an FP16 graph in float32 and would hide an overflow."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def rounding_every_layer(half):
    """A float32 graph that rounds each of the FP16 graph's FP16 tensors, as tensor cores do after a float32 sum."""
    model = onnx.shape_inference.infer_shapes(half, check_type=True, strict_mode=True)
    graph = model.graph
    rounded = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    del graph.value_info[:]
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
        names = [name for name in node.output if name in rounded]
        node.output[:] = [f"{name}/exact" if name in rounded else name for name in node.output]
        nodes.append(node)
        for name in names:
            nodes.append(helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))
    result = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    return helper.make_model(result, opset_imports=model.opset_import, ir_version=model.ir_version)

"""Turns the block-quantised weights of OpenCV's releases into floats, which every runtime reads."""

import numpy as np
from onnx import ModelProto

from export.graphs.simplify import add_weight, attributes_of
from export.graphs.surgery import copy_of, prune, replace_all, weights_of


def with_float_weights(model: ModelProto) -> ModelProto:
    model, weights, nodes, made = copy_of(model), weights_of(model), [], []
    for node in model.graph.node:
        if node.op_type not in ("DequantizeLinear", "Reshape") or not weights.keys() >= set(node.input):
            nodes.append(node)
            continue
        values, *others = (weights[name] for name in node.input)
        if node.op_type == "Reshape":
            weights[node.output[0]] = values.reshape(others[0].tolist())
        else:
            axis, size = (attributes_of(node)[name] for name in ("axis", "block_size"))
            scale, zero = (part.take(np.arange(values.shape[axis]) // size, axis).astype(np.float32) for part in others)
            weights[node.output[0]] = (values.astype(np.float32) - zero) * scale
        made.append(node.output[0])
    replace_all(model.graph.node, nodes)
    for name in made:
        add_weight(model, name, weights[name])
    return prune(model)

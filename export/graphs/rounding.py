"""Rounds convolutions' weights as INT8 will, and moves each bias to cancel the mean of what that changes."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper

from export.graphs.simplify import add_weight, evaluate
from export.graphs.surgery import copy_of, prune, weights_of

STEPS = 64  # each side of zero, in ONNX Runtime's reduced range
_PICTURES = 16


def with_rounded_weights(network: ModelProto, planes: NDArray[np.float32], spared: Collection[str]) -> ModelProto:
    """`spared` names the nodes that stay in float."""
    model, probe, weights = copy_of(network), copy_of(network), weights_of(network)
    convolutions = [
        node
        for node in model.graph.node
        if node.op_type == "Conv" and node.name not in spared and len(node.input) == 3 and node.input[1] in weights
    ]
    for node in convolutions:
        result, kernel = node.output[0], weights[node.input[1]].astype(np.float32)
        step = np.maximum(np.abs(kernel).max((1, 2, 3), keepdims=True), np.float32(1e-30)) / STEPS
        rounded = np.rint(kernel / step) * step
        node.input[1] = add_weight(model, f"{result}.rounded", rounded)
        error = add_weight(probe, f"{result}.error", rounded - kernel)
        probe.graph.node.append(helper.make_node("Conv", [node.input[0], error], [f"{result}.change"]))
        probe.graph.node[-1].attribute.extend(node.attribute)
        probe.graph.node.append(helper.make_node("GlobalAveragePool", [f"{result}.change"], [f"{result}.shift"]))
    tensors = [f"{node.output[0]}.shift" for node in convolutions]
    for node, shift in zip(convolutions, evaluate(probe, planes[:_PICTURES], tensors) if tensors else [], strict=True):
        bias = weights[node.input[2]].astype(np.float32) - shift.mean(0).ravel()
        node.input[2] = add_weight(model, f"{node.output[0]}.corrected", bias)
    return prune(model)

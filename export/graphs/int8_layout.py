"""Rewrites that give the same convolutions in the forms that ONNX Runtime's INT8 kernels run best."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

from export.graphs.surgery import prune, replace_all, weights_of

WEIGHT_LEVELS = 64  # on either side of zero: what ONNX Runtime's `reduce_range` leaves


def fold_pools(model: ModelProto) -> ModelProto:
    """A 2x2 average and the 1x1 convolution after it are one 2x2 convolution, and INT8 pooling is slow."""
    weights = weights_of(model)
    pools = {node.output[0]: node for node in model.graph.node if _is_halving_average(node)}
    for node in model.graph.node:
        if node.op_type == "Conv" and node.input[0] in pools and _has(node, weights, size=1, stride=1, pad=0):
            node.input[0] = pools[node.input[0]].input[0]
            _set_input(model, node, 1, np.tile(weights[node.input[1]], (1, 1, 2, 2)) / np.float32(4))
            _set_geometry(node, strides=[2, 2], pads=[0] * 4)
    return prune(model)


def round_weights(model: ModelProto, skipped: list[str]) -> ModelProto:
    """Put weights on the INT8 grid so that each kernel's rounding errors cancel: its inputs are much alike."""
    weights = weights_of(model)
    for node in model.graph.node:
        if node.op_type == "Conv" and node.name not in skipped and node.input[1] in weights:
            values = weights[node.input[1]].astype(np.float32)
            kernels = values.reshape(*values.shape[:2], -1)
            step = np.abs(kernels).max((1, 2), keepdims=True).clip(1e-30) / WEIGHT_LEVELS
            levels = np.rint(kernels / step)
            errors = levels - kernels / step
            excess = np.rint(errors.sum(2, keepdims=True))
            # Round the other way those that were nearest to it.
            ranks = np.argsort(np.argsort(-errors * np.sign(excess), axis=2), axis=2)
            levels -= np.sign(excess) * (ranks < np.abs(excess))
            _set_input(model, node, 1, (levels * step).astype(np.float32).reshape(values.shape))
    return prune(model)


def read_pixels(model: ModelProto, planes: str) -> list[NodeProto]:
    """Nodes that make the quantised tensor `planes` from `image`; they may rewrite the convolution that reads it.

    The quick kernels need channels in fours, and a picture has three. So a 3x3 convolution of stride 2 reads each four
    pixels as twelve channels, and gives two pixels' channels at once. Both reshapes are free in memory.
    """
    nodes, weights = list(model.graph.node), weights_of(model)
    makers = {node.output[0]: node for node in nodes}

    def only_reader(tensor: str, op: str) -> NodeProto | None:
        readers = [node for node in nodes if tensor in node.input]
        return readers[0] if [node.op_type for node in readers] == [op] else None

    def transpose(source: str, target: str, *order: int) -> NodeProto:
        return helper.make_node("Transpose", [source], [target], perm=order)

    def reshape(source: str, target: str, channels: int) -> NodeProto:
        model.graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, channels]), f"{target}.shape"))
        return helper.make_node("Reshape", [source, f"{target}.shape"], [target])

    pixels = only_reader(planes, "DequantizeLinear")
    conv = only_reader(pixels.output[0], "Conv") if pixels else None
    quantiser = only_reader(conv.output[0], "QuantizeLinear") if conv else None
    if not (conv and quantiser):
        return [transpose("image", planes, 0, 3, 1, 2)]
    kernel = weights[makers[conv.input[1]].input[0]]
    if not _has(conv, {conv.input[1]: kernel}, size=3, stride=2, pad=1):
        return [transpose("image", planes, 0, 3, 1, 2)]

    for source in (makers[name] for name in conv.input[1:]):  # the dequantisers of the weights and the bias
        for place, name in enumerate(source.input):
            _set_input(model, source, place, _paired(kernel) if weights[name] is kernel else np.tile(weights[name], 2))
    _set_geometry(conv, strides=[2, 1], pads=[1, 1, 1, 0])
    result, quantiser.output[0] = quantiser.output[0], "pairs"
    after = nodes.index(quantiser) + 1
    nodes[after:after] = [
        transpose("pairs", "pairs.last", 0, 2, 3, 1),
        reshape("pairs.last", "pairs.split", len(kernel)),
        transpose("pairs.split", result, 0, 3, 1, 2),
    ]
    replace_all(model.graph.node, nodes)
    return [reshape("image", "image.fours", 12), transpose("image.fours", planes, 0, 3, 1, 2)]


def _paired(kernel: NDArray[np.generic]) -> NDArray[np.generic]:
    """From (outputs, 3, 3, 3) to (2 x outputs, 12, 3, 2): over the four pixels before, and the four at hand."""
    wide = np.zeros((2, len(kernel), 3, 3, 8), kernel.dtype)
    wide[0, ..., 3:6], wide[1, ..., 5:8] = kernel, kernel
    return wide.reshape(-1, 3, 3, 2, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 3, 2)


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _is_halving_average(node: NodeProto) -> bool:
    found = _attributes(node)
    is_plain = not np.any(found.get("pads", 0)) and not found.get("ceil_mode") and "auto_pad" not in found
    return node.op_type == "AveragePool" and is_plain and found["kernel_shape"] == found.get("strides") == [2, 2]


def _has(conv: NodeProto, weights: dict[str, NDArray[np.generic]], *, size: int, stride: int, pad: int) -> bool:
    usual = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1], "group": 1, "auto_pad": b"NOTSET"}
    found = usual | _attributes(conv) | {"kernel_shape": list(weights[conv.input[1]].shape[2:])}
    return found == usual | {"strides": [stride] * 2, "pads": [pad] * 4, "kernel_shape": [size] * 2}


def _set_geometry(conv: NodeProto, **attributes: list[int]) -> None:
    replace_all(conv.attribute, [helper.make_attribute(name, value) for name, value in attributes.items()])


def _set_input(model: ModelProto, node: NodeProto, place: int, values: NDArray[np.generic]) -> None:
    """Under a new name, as other nodes may share the old values."""
    node.input[place] = f"{node.input[place]}.{len(model.graph.initializer)}"
    model.graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(values), node.input[place]))

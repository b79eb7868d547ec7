"""Rewrites that give the same convolutions in the forms that ONNX Runtime's INT8 kernels run best."""

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper
from onnx.shape_inference import infer_shapes

from export.graphs.simplify import add_weight, attributes_of
from export.graphs.surgery import prune, replace_all, weights_of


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


def double_by_copying(model: ModelProto) -> ModelProto:
    """Write each quantised nearest-neighbour doubling as two concatenations, which copy whole pixels and rows."""
    weights, nodes = weights_of(model), list(model.graph.node)
    makers = {node.output[0]: node for node in nodes}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in infer_shapes(model).graph.value_info}
    for resize in filter(lambda node: _is_nearest_doubling(node, weights), list(nodes)):
        source, result = makers.get(resize.input[0]), resize.output[0]
        sides = shapes.get(resize.input[0], ())
        if source is None or source.op_type != "DequantizeLinear" or len(sides) != 4 or not sides[1].dim_value:
            continue
        last, wide, tall, split, planes = (f"{result}.{step}" for step in ("last", "wide", "tall", "split", "planes"))
        shape = add_weight(model, f"{result}.shape", np.array([0, -1, 0, sides[1].dim_value]))
        at = nodes.index(resize)
        nodes[at : at + 1] = [
            helper.make_node("Transpose", [source.input[0]], [last], perm=[0, 2, 3, 1]),
            helper.make_node("Concat", [last, last], [wide], axis=3),
            helper.make_node("Concat", [wide, wide], [tall], axis=2),
            helper.make_node("Reshape", [tall, shape], [split]),
            helper.make_node("Transpose", [split], [planes], perm=[0, 3, 1, 2]),
            helper.make_node("DequantizeLinear", [planes, *source.input[1:]], [result]),
        ]
    replace_all(model.graph.node, nodes)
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


def _is_nearest_doubling(node: NodeProto, weights: dict[str, NDArray[np.generic]]) -> bool:
    found = attributes_of(node)
    if node.op_type != "Resize" or len(node.input) != 3 or found.get("mode", b"nearest") != b"nearest":
        return False
    places = found.get("coordinate_transformation_mode"), found.get("nearest_mode")
    return places == (b"asymmetric", b"floor") and np.array_equal(weights.get(node.input[2], ()), [1, 1, 2, 2])


def _is_halving_average(node: NodeProto) -> bool:
    found = attributes_of(node)
    is_plain = not np.any(found.get("pads", 0)) and not found.get("ceil_mode") and "auto_pad" not in found
    return node.op_type == "AveragePool" and is_plain and found["kernel_shape"] == found.get("strides") == [2, 2]


def _has(conv: NodeProto, weights: dict[str, NDArray[np.generic]], *, size: int, stride: int, pad: int) -> bool:
    usual = {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1], "group": 1, "auto_pad": b"NOTSET"}
    found = usual | attributes_of(conv) | {"kernel_shape": list(weights[conv.input[1]].shape[2:])}
    return found == usual | {"strides": [stride] * 2, "pads": [pad] * 4, "kernel_shape": [size] * 2}


def _set_geometry(conv: NodeProto, **attributes: list[int]) -> None:
    replace_all(conv.attribute, [helper.make_attribute(name, value) for name, value in attributes.items()])


def _set_input(model: ModelProto, node: NodeProto, place: int, values: NDArray[np.generic]) -> None:
    """Under a new name, as other nodes may share the old values."""
    node.input[place] = f"{node.input[place]}.{len(model.graph.initializer)}"
    model.graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(values), node.input[place]))

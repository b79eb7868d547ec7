"""Writes PReLU in operators that ONNX Runtime is quick at, and back again for TensorRT. Values do not change.

ONNX Runtime has no PRelu in its blocked layout or in INT8, so each one costs two conversions of its tensor.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from export.graphs.simplify import add_weight, evaluate
from export.graphs.surgery import copy_of, prune, replace_all, weights_of

# How far a channel's range is evened out. A depthwise kernel takes any factor exactly; a dense one pays in precision.
DEPTHWISE_SHARE, DENSE_SHARE = 1.0, 0.5
SMALLEST_RANGE = 1e-3  # of the largest channel's; below it, a channel is dead
_PICTURES = 24
_COVERED = 0.9  # the share of pictures whose extremes a tensor's range holds


def without_prelu(network: ModelProto, planes: NDArray[np.float32] | None = None) -> ModelProto:
    """Write each PRelu between convolutions as x + relu((slope - 1) x), which holds for slopes up to 1.

    Given sample inputs, also even out the channels' ranges, so that INT8's one scale for a tensor suits them all.
    """
    model = copy_of(network)
    graph, weights = model.graph, dict(weights_of(model))
    makers = {node.output[0]: node for node in graph.node}

    def readers(tensor: str) -> list[NodeProto]:
        return [node for node in graph.node if tensor in node.input]

    def is_conv(node: NodeProto | None) -> bool:
        return node is not None and node.op_type == "Conv" and weights.keys() >= set(node.input[1:])

    chosen = [
        node
        for node in graph.node
        if node.op_type == "PRelu"
        and node.input[1] in weights
        and is_conv(makers.get(node.input[0]))
        and any(map(is_conv, readers(node.output[0])))
    ]
    if not chosen:
        return model
    tensors, replacements = [node.input[0] for node in chosen], {}
    even = [np.ones(len(weights[makers[tensor].input[1]]), np.float32) for tensor in tensors]
    ranges = even if planes is None else _ranges(model, planes[:_PICTURES], tensors)
    for node, reach in zip(chosen, ranges, strict=True):
        slopes = np.broadcast_to(weights[node.input[1]].ravel(), reach.shape).astype(np.float32)
        following = readers(node.output[0])
        if all(map(is_conv, following)) and len(readers(node.input[0])) == 1:
            slopes = _even_out(model, weights, makers[node.input[0]], following, slopes, reach)
        if slopes.max() <= 1:
            replacements[node.output[0]] = _as_sum(model, node, slopes)
    replace_all(graph.node, [new for node in graph.node for new in replacements.get(node.output[0], [node])])
    return prune(model)


def with_prelu(network: ModelProto) -> ModelProto:
    """Undo `without_prelu`: TensorRT has a PRelu of its own, which is one layer in place of three."""
    model, weights = copy_of(network), weights_of(network)
    makers = {node.output[0]: node for node in network.graph.node}
    for node in model.graph.node:
        result = node.output[0]
        if _is_written_prelu(node):
            slopes = weights[makers[f"{result}.turned"].input[1]].astype(np.float32).reshape(-1, 1, 1) + 1
            node.op_type, node.input[1] = "PRelu", add_weight(model, f"{result}.slopes", slopes)
    return prune(model)


def with_scaled_end(network: ModelProto) -> ModelProto:
    """Put a convolution that changes nothing after a last PRelu.

    The last convolution stays in float, as channels differ too much for one scale. This one takes that part at no cost,
    and the layer before it, which may be the network's largest, is evened out like the others.
    """
    model, weights = copy_of(network), weights_of(network)
    nodes = list(model.graph.node)
    last = [node for node in nodes if node.op_type in ("Conv", "PRelu")][-2:]
    if [node.op_type for node in last] == ["Conv", "PRelu"] and last[0].input[1] in weights:
        result, channels = last[1].output[0], len(weights[last[0].input[1]])
        last[1].output[0] = f"{result}.even"
        ones = add_weight(model, f"{result}.ones", np.ones((channels, 1, 1, 1), np.float32))
        scaling = helper.make_node("Conv", [last[1].output[0], ones], [result], group=channels)
        nodes.insert(nodes.index(last[1]) + 1, scaling)
        replace_all(model.graph.node, nodes)
    return model


def shared_steps(
    model: ModelProto, planes: NDArray[np.float32], spared: Collection[str]
) -> dict[str, tuple[float, int]]:
    """A scale and a zero point for each tensor of the sums that `without_prelu` writes.

    With one scale for both terms and the result, the sum is exact, and a value is rounded once and not three times.
    """
    sums = [node for node in model.graph.node if _is_written_prelu(node) and node.name not in spared]
    if not sums:
        return {}
    tensors, probe = [tensor for node in sums for tensor in (*node.input, node.output[0])], copy_of(model)
    for tensor, extreme in itertools.product(tensors, ("Min", "Max")):
        probe.graph.node.append(helper.make_node(f"Reduce{extreme}", [tensor], [f"{tensor}.{extreme}"], axes=[1, 2, 3]))
    names = [f"{tensor}.{extreme}" for tensor in tensors for extreme in ("Min", "Max")]
    extremes = np.reshape(evaluate(probe, planes[:_PICTURES], names), (len(sums), 3, 2, -1))
    steps: dict[str, tuple[float, int]] = {}
    for node, (lows, highs) in zip(sums, extremes.transpose(0, 2, 1, 3), strict=True):
        low, high = (
            np.quantile(lows, 1 - _COVERED, axis=1).clip(max=0),
            np.quantile(highs, _COVERED, axis=1).clip(min=1e-30),
        )
        scale, (source, lift, result) = float((high - low).max()) / 255, np.rint(255 * -low / (high - low)).astype(int)
        steps |= {node.input[0]: (scale, source), node.output[0]: (scale, result)}
        steps |= dict.fromkeys([node.input[1], f"{node.output[0]}.turned"], (scale, lift))
    return steps


def _is_written_prelu(node: NodeProto) -> bool:
    return node.op_type == "Add" and node.input[1] == f"{node.output[0]}.lift"


def _ranges(model: ModelProto, planes: NDArray[np.float32], tensors: Sequence[str]) -> list[NDArray[np.float32]]:
    """Each channel's largest size in a picture, on average."""
    model, axes = copy_of(model), [2, 3]
    for tensor in tensors:
        model.graph.node.append(helper.make_node("Abs", [tensor], [f"{tensor}.size"]))
        model.graph.node.append(helper.make_node("ReduceMax", [f"{tensor}.size"], [f"{tensor}.range"], axes=axes))
    return [sizes.mean(0).ravel() for sizes in evaluate(model, planes, [f"{tensor}.range" for tensor in tensors])]


def _even_out(
    model: ModelProto,
    weights: dict[str, NDArray[np.generic]],
    maker: NodeProto,
    following: list[NodeProto],
    slopes: NDArray[np.float32],
    reach: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Divide each channel by a factor before the PRelu, and multiply it back after. Returns the new slopes.

    A negative factor swaps the PRelu's two sides, which turns a slope above 1 into its inverse.
    """

    def multiply(node: NodeProto, place: int, factors: NDArray[np.floating]) -> None:
        values = (weights[node.input[place]].astype(np.float32) * factors).astype(np.float32)
        node.input[place] = add_weight(model, f"{node.input[place]}.{len(weights)}", values)
        weights[node.input[place]] = values

    is_depthwise = all(weights[node.input[1]].shape[1] == 1 for node in following)
    sizes = np.maximum(reach / max(reach.max(), 1e-30), SMALLEST_RANGE)
    steep = slopes > 1
    factors = sizes ** (DEPTHWISE_SHARE if is_depthwise else DENSE_SHARE) * np.where(steep, -1, 1)
    multiply(maker, 1, 1 / factors[:, None, None, None])
    if len(maker.input) > 2:
        multiply(maker, 2, 1 / factors)
    for node in following:
        outputs, inputs = weights[node.input[1]].shape[:2]
        by_group = (factors * np.where(steep, slopes, 1)).reshape(-1, inputs)
        multiply(node, 1, np.repeat(by_group, outputs // len(by_group), axis=0)[..., None, None])
    return np.where(steep, 1 / np.maximum(slopes, 1), slopes)


def _as_sum(model: ModelProto, prelu: NodeProto, slopes: NDArray[np.float32]) -> list[NodeProto]:
    source, result = prelu.input[0], prelu.output[0]
    kernel = add_weight(model, f"{result}.kernel", (slopes - 1).astype(np.float32).reshape(-1, 1, 1, 1))
    return [
        helper.make_node("Conv", [source, kernel], [f"{result}.turned"], group=len(slopes)),
        helper.make_node("Relu", [f"{result}.turned"], [f"{result}.lift"]),
        helper.make_node("Add", [source, f"{result}.lift"], [result]),
    ]

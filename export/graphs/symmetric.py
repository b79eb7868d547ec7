"""INT8 as TensorRT takes it: symmetric Q/DQ pairs, with one scale for a tensor and one for each output channel."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from edge.bundle.ranges import StageRanges
from export.errors import ExportError
from export.graphs.simplify import add_weight, evaluate
from export.graphs.surgery import copy_of, prune, replace_all, weights_of

LEVELS = 127
COVERED_PICTURES = 0.97  # the share whose largest value in a channel lies within that channel's range
SMALLEST_RANGE = 1e-6  # TensorRT refuses a scale of zero, which a dead channel would have
EVENING, WEAKEST = 0.5, 0.1  # how far channels are evened out, as a power; the weights pay for any more
# Scaling a channel of all their inputs by a positive factor scales that channel of their output alike.
SCALE_FREE = {"Relu", "PRelu", "Add", "AveragePool", "MaxPool", "Resize"}

Channels = dict[str, NDArray[np.float32]]  # by tensor


def measure_ranges(graph: bytes, batches: Iterable[NDArray[np.uint8]]) -> StageRanges:
    """The range of each channel of every map in a stage's float graph."""
    model = onnx.load_from_string(graph)
    tensors, peaks = [tensor for tensor in _depths(model) if tensor != "image"], defaultdict(list)
    for batch in batches:
        for name, values in zip(tensors, evaluate(model, batch, tensors), strict=True):  # type: ignore[arg-type]
            if values.dtype == np.float32 and values.ndim == 4 and name != "image.float":
                peaks[name].append(np.abs(values).max((2, 3)))
    ranges = {name: np.quantile(np.concatenate(parts), COVERED_PICTURES, axis=0) for name, parts in peaks.items()}
    if not all(np.isfinite(sizes).all() for sizes in ranges.values()):
        raise ExportError("the network gives a NaN or an infinity on these faces")
    return {name: [float(f"{size:.3g}") for size in sizes] for name, sizes in ranges.items()}


def with_qdq(network: ModelProto, ranges: StageRanges) -> ModelProto:
    """Quantise each inner convolution's input and weights, and each residual add's shortcut.

    Nothing comes between a convolution and its add or ReLU, so that TensorRT can make one INT8 layer of them. All
    readers of a quantised tensor get a pair of the same scale, so that its maker need write nothing but INT8.
    """
    model, nodes = copy_of(network), list[NodeProto]()
    convolutions = _inner_convolutions(model)
    chosen = {node.input[0] for node in convolutions} | _shortcuts(model, convolutions)
    if missing := chosen - ranges.keys():
        raise ExportError(f"the bundle has no INT8 range for the tensor {min(missing)}")
    reach = _even_out(model, {name: np.array(ranges[name], np.float32).clip(SMALLEST_RANGE) for name in chosen})

    def quantised(tensor: str, size: NDArray[np.float32], **axis: int) -> str:
        name = f"{tensor}/int8.{len(nodes)}"
        scale = add_weight(model, f"{name}.scale", np.asarray(size.clip(SMALLEST_RANGE) / LEVELS, np.float32))
        zero = add_weight(model, f"{name}.zero", np.zeros(size.shape, np.int8))
        for op, source, result in (("QuantizeLinear", tensor, f"{name}.q"), ("DequantizeLinear", f"{name}.q", name)):
            nodes.append(helper.make_node(op, [source, scale, zero], [result], name=result, **axis))  # type: ignore[arg-type]
        return name

    weights, inner = weights_of(model), {node.output[0] for node in convolutions}
    for node in model.graph.node:
        node.input[:] = [quantised(name, reach[name].max()) if name in chosen else name for name in node.input]
        if node.output[0] in inner:
            kernels = _rounded(weights[node.input[1]])
            rounded = add_weight(model, f"{node.output[0]}/rounded", kernels)
            node.input[1] = quantised(rounded, np.abs(kernels).max((1, 2, 3)), axis=0)
        nodes.append(node)
    replace_all(model.graph.node, nodes)
    return prune(model)


def _depths(model: ModelProto) -> dict[str, int]:
    """For each tensor that depends on the picture, the most convolutions on the way to it."""
    depths = {"image": 0}
    for node in model.graph.node:
        if before := [depths[tensor] for tensor in node.input if tensor in depths]:
            depths |= dict.fromkeys(filter(None, node.output), max(before) + (node.op_type == "Conv"))
    return depths


def _inner_convolutions(model: ModelProto) -> list[NodeProto]:
    """All but the first two layers and the last, which are a small part of the work and a large part of the error."""
    inner, leads_on, depths = [], set[str](), _depths(model)
    for node in reversed(model.graph.node):
        is_inner = not leads_on.isdisjoint(node.output)
        if is_inner or node.op_type == "Conv":
            leads_on.update(node.input)
        if is_inner and node.op_type == "Conv" and depths[node.input[0]] >= 2:
            inner.append(node)
    return inner


def _shortcuts(model: ModelProto, convolutions: list[NodeProto]) -> set[str]:
    """Of each add that can join a convolution, the other input; of two such convolutions, the shallower one's."""
    readers, depths = Counter(tensor for node in model.graph.node for tensor in node.input), _depths(model)
    fusable = {node.output[0] for node in convolutions if readers[node.output[0]] == 1}
    return {
        min(node.input, key=lambda tensor: (tensor in fusable, depths[tensor]))
        for node in model.graph.node
        if node.op_type == "Add" and depths.keys() >= set(node.input) and not fusable.isdisjoint(node.input)
    }


def _even_out(model: ModelProto, ranges: Channels) -> Channels:
    """Lift weak channels in the convolutions that make them, and lower them in those that read them.

    The network's results stay the same, and one scale suits more of a tensor's channels. Returns the new ranges.
    """
    weights, factors = weights_of(model), Channels()
    for group in _scaled_together(model):
        shares = [ranges[tensor] / ranges[tensor].max() for tensor in group & ranges.keys()]
        if len({len(share) for share in shares}) == 1:
            factors |= dict.fromkeys(group, np.max(shares, axis=0).clip(WEAKEST) ** np.float32(EVENING))
    for node in (node for node in model.graph.node if node.op_type == "Conv"):
        kernels, *biases = (weights[name].astype(np.float32) for name in node.input[1:])
        if node.input[0] in factors:
            by_group = factors[node.input[0]].reshape(-1, kernels.shape[1])
            kernels *= np.repeat(by_group, len(kernels) // len(by_group), axis=0)[..., None, None]
        lift = 1 / factors.get(node.output[0], np.ones(len(kernels), np.float32))
        evened = enumerate([kernels * lift[:, None, None, None], *(bias * lift for bias in biases)])
        node.input[1:] = [add_weight(model, f"{node.output[0]}/even.{place}", values) for place, values in evened]
    return {tensor: sizes / factors.get(tensor, np.float32(1)) for tensor, sizes in ranges.items()}


def _scaled_together(model: ModelProto) -> set[frozenset[str]]:
    """Tensors that scale-free layers join, where nothing else but convolutions makes or reads them."""
    groups, fixed = {tensor: frozenset([tensor]) for tensor in _depths(model)}, {"image", "output"}
    for node in model.graph.node:
        tensors = [tensor for tensor in (*node.input, *node.output) if tensor in groups]
        is_map = len(tensors) == (3 if node.op_type == "Add" else 2)  # so no constant is added, and no slope varies
        if node.op_type in SCALE_FREE and is_map:
            joined = frozenset[str]().union(*map(groups.__getitem__, tensors))
            groups |= dict.fromkeys(joined, joined)
        elif node.op_type != "Conv":
            fixed.update(tensors)
    return {group for group in groups.values() if group.isdisjoint(fixed)}


def _rounded(weights: NDArray[np.generic]) -> NDArray[np.float32]:
    """On the INT8 grid, with each kernel's rounding errors cancelling: neighbouring inputs are much alike."""
    kernels = weights.astype(np.float32).reshape(*weights.shape[:2], -1)
    step = np.abs(kernels).max((1, 2), keepdims=True).clip(1e-30) / LEVELS
    levels = np.rint(kernels / step)
    errors = levels - kernels / step
    excess = np.rint(errors.sum(2, keepdims=True))
    # Round the other way those that were nearest to it.
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), axis=2), axis=2)
    levels -= np.sign(excess) * (ranks < np.abs(excess))
    return (levels * step).astype(np.float32).reshape(weights.shape)

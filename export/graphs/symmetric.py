"""INT8 as TensorRT takes it: symmetric Q/DQ pairs, with one scale for a tensor and one for each output channel."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from export.errors import ExportError
from export.graphs.simplify import add_weight, evaluate
from export.graphs.surgery import copy_of, prune, replace_all, weights_of

LEVELS = 127
SMALLEST_RANGE = 1e-6  # TensorRT refuses a scale of zero, which a dead channel would have
# The histograms' bins: every finite size that the upper half of a float32 can hold.
_SIZES = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)


def measure_ranges(graph: bytes, batches: Iterable[NDArray[np.uint8]]) -> dict[str, float]:
    """For every float tensor that depends on the picture, the size at which to clip it."""
    model, tensors = onnx.load_from_string(graph), ["image"]
    for node in model.graph.node:
        if not set(node.input).isdisjoint(tensors):
            tensors += filter(None, node.output)
    counts: dict[str, NDArray[np.intp]] = {}
    for batch in batches:
        for name, values in zip(tensors[1:], evaluate(model, batch, tensors[1:]), strict=True):  # type: ignore[arg-type]
            if values.dtype == np.float32 and values.ndim == 4:
                if not np.isfinite(values).all():
                    raise ExportError(f"the network's {name} holds a NaN or an infinity")
                bins = np.abs(values).ravel().view(np.uint32) >> 16
                counts[name] = counts.get(name, 0) + np.bincount(bins, minlength=len(_SIZES))
    return {name: _best_range(histogram) for name, histogram in counts.items()}


def with_qdq(network: ModelProto, ranges: Mapping[str, float]) -> ModelProto:
    """Quantise each convolution's input and weights, and each residual add's shortcut.

    Nothing comes between a convolution and its add or ReLU, so that TensorRT can make one INT8 layer of them. All
    readers of a quantised tensor get a pair of the same scale, so that its maker need write nothing but INT8.
    """
    model, weights = copy_of(network), weights_of(network)
    nodes: list[NodeProto] = []

    def quantised(tensor: str, reach: NDArray[np.floating], **axis: int) -> str:
        name = f"{tensor}/int8.{len(nodes)}"
        scale = add_weight(model, f"{name}.scale", (np.maximum(reach, SMALLEST_RANGE) / LEVELS).astype(np.float32))
        zero = add_weight(model, f"{name}.zero", np.zeros(reach.shape, np.int8))
        for op, source, result in (("QuantizeLinear", tensor, f"{name}.q"), ("DequantizeLinear", f"{name}.q", name)):
            nodes.append(helper.make_node(op, [source, scale, zero], [result], name=result, **axis))  # type: ignore[arg-type]
        return name

    chosen = _activations(model)
    if missing := chosen - ranges.keys():
        raise ExportError(f"the bundle has no INT8 range for {min(missing)}; rebuild it with `facelatch-export bundle`")
    for node in model.graph.node:
        for place, tensor in enumerate(node.input):
            if tensor in chosen:
                node.input[place] = quantised(tensor, np.array(ranges[tensor]))
            elif (node.op_type, place) == ("Conv", 1) and tensor in weights:
                kernels = _rounded(weights[tensor])
                rounded = add_weight(model, f"{node.output[0]}/kernels", kernels)
                node.input[place] = quantised(rounded, np.abs(kernels).reshape(len(kernels), -1).max(1), axis=0)
        nodes.append(node)
    replace_all(model.graph.node, nodes)
    return prune(model)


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


def _activations(model: ModelProto) -> set[str]:
    nodes = model.graph.node
    readers = Counter(tensor for node in nodes for tensor in node.input)
    chosen, fusable, depths = set(), set(), {"image": 0}  # a tensor's depth counts the convolutions before it
    for node in nodes:
        if not (inputs := [tensor for tensor in node.input if tensor in depths]):
            continue
        depths |= dict.fromkeys(node.output, max(map(depths.__getitem__, inputs)) + (node.op_type == "Conv"))
        if node.op_type == "Conv":
            chosen.add(node.input[0])
            if readers[node.output[0]] == 1:
                fusable.add(node.output[0])
        elif node.op_type == "Add" and len(inputs) == 2 and fusable.intersection(inputs):
            chosen.add(min(inputs, key=lambda tensor: (tensor in fusable, depths[tensor])))
    return chosen


def _best_range(counts: NDArray[np.intp]) -> float:
    """The one with the least squared error, from clipping above it and from rounding below it."""
    sizes, counts = _SIZES[1:][counts[1:] > 0], counts[1:][counts[1:] > 0]
    if not len(sizes):
        return SMALLEST_RANGE
    ranges = sizes[-1] * np.geomspace(1 / 8, 1, 64)[:, None]
    errors = np.where(sizes > ranges, sizes - ranges, np.minimum(sizes, ranges / LEVELS / 12**0.5))
    return max(float(f"{ranges[np.argmin(errors**2 @ counts), 0]:.5g}"), SMALLEST_RANGE)

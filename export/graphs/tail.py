"""Finds a trunk's last conv map, and folds everything after it into one matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from export.errors import ExportError
from export.graphs.simplify import attributes_of, evaluate, norm_terms
from export.graphs.surgery import weights_of

Array = NDArray[np.float64]
Weights = dict[str, NDArray[Any]]
# Takes the embedding's slopes by a node's output, (embedding size, *that output's shape for one face). Gives its slopes
# by the node's input, in any shape with the right order, and the constant that the node adds to its output.
Rule = Callable[[NodeProto, Weights, Array, tuple[int, ...]], tuple[Array, Array | float]]


@dataclass(frozen=True, eq=False)
class Tail:
    map: str  # the tensor's name
    map_shape: tuple[int, int, int]
    head: NDArray[np.float32]  # weights, then the bias as the last row
    embedding: str  # the tensor that the head gives: the output, before any scaling to unit length


def fold_tail(model: ModelProto, planes: NDArray[np.float32]) -> Tail:
    """Walk back from the output to the first tensor that still has rows and columns.

    A batch norm on that map stays with the convolutions: a dropped element then stands at its channel's mean, where
    a zero before the norm would push every masked face the same way.
    """
    weights, makers = weights_of(model), {name: node for node in model.graph.node for name in node.output}
    chain = [embedding := _before_unit_length(model.graph.output[0].name, makers, weights)]
    while (node := makers.get(chain[-1])) and (source := _only_source(node, weights)):
        chain.append(source)
    values = evaluate(model, planes, chain)
    shapes = [value.shape[1:] for value in values]
    size = values[0][0].size
    if max(shapes[0], default=1) != size or size < 2:
        raise ExportError(f"the network gives {shapes[0]} values for a face; expected one embedding")
    slopes, bias = np.eye(size).reshape(size, *shapes[0]), np.zeros(size)
    for place, (tensor, shape) in enumerate(zip(chain, shapes, strict=True)):
        node = makers.get(tensor)
        if node is None:
            break
        if len(shape) == 3 and min(shape[1:]) > 1 and node.op_type != "Transpose":
            head = np.vstack([slopes.reshape(size, -1).T, bias]).astype(np.float32)
            return Tail(tensor, (shape[0], shape[1], shape[2]), head, embedding)
        if place + 1 == len(chain):
            raise _not_affine(node)
        earlier, constant = _RULES[node.op_type](node, weights, slopes, shapes[place + 1])
        bias += (slopes * constant).reshape(size, -1).sum(1)
        slopes = earlier.reshape(size, *shapes[place + 1])
    raise ExportError("the network has no convolutional map to mask")


def _not_affine(node: NodeProto) -> ExportError:
    return ExportError(
        f"the {node.op_type} node {node.name or node.output[0]!r} stands between the last conv map and the embedding, "
        "and is not an affine operator that can be folded; masks need a linear head"
    )


def _before_unit_length(tensor: str, makers: dict[str, NodeProto], weights: Weights) -> str:
    """A cosine ignores a last division by the length. The importer checks that the direction did not change."""
    node = makers.get(tensor)
    if node and node.op_type == "LpNormalization":
        return node.input[0]
    if node and node.op_type in ("Div", "Mul") and not weights.keys() & set(node.input):
        return node.input[0]
    return tensor


def _only_source(node: NodeProto, weights: Weights) -> str | None:
    """The one computed input of a node that a rule covers."""
    if node.op_type not in _RULES:
        return None
    computed = [name for name in node.input[: 1 if node.op_type == "Reshape" else None] if name and name not in weights]
    commutes = node.op_type in ("Add", "Mul")
    return computed[0] if len(computed) == 1 and (commutes or computed[0] == node.input[0]) else None


def _reshape(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, float]:
    return slopes, 0


def _transpose(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, float]:
    order = np.array(attributes_of(node).get("perm", [1, 0]))
    if order[0] != 0:
        raise _not_affine(node)
    return slopes.transpose(np.argsort(order)), 0


def _norm(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    scale, shift = (term.reshape(-1, *[1] * (len(shape) - 1)) for term in norm_terms(node, weights))
    return slopes * scale, shift


def _arithmetic(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, Any]:
    value = next(weights[name] for name in node.input if name in weights)
    if node.op_type in ("Add", "Sub"):
        return slopes, value if node.op_type == "Add" else -value
    return slopes * value if node.op_type == "Mul" else slopes / value, 0


def _linear(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, Any]:
    options = attributes_of(node)
    matrix, *bias = (weights[name] for name in node.input[1:] if name)
    if options.get("transA") or matrix.ndim != 2:
        raise _not_affine(node)
    earlier = options.get("alpha", 1) * slopes @ (matrix if options.get("transB") else matrix.T)
    return earlier, options.get("beta", 1) * bias[0] if bias else 0


def _global_conv(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, Any]:
    options = attributes_of(node)
    kernel, *bias = (weights[name] for name in node.input[1:] if name)
    if kernel.shape[2:] != shape[1:] or any(options.get("pads", [])) or slopes[0].size != len(kernel):
        raise _not_affine(node)
    groups = options.get("group", 1)
    by_group = slopes.reshape(len(slopes), groups, -1).transpose(1, 0, 2)
    earlier = by_group @ kernel.reshape(groups, len(kernel) // groups, -1)
    return earlier.transpose(1, 0, 2), bias[0][:, None, None] if bias else 0


def _global_mean(node: NodeProto, weights: Weights, slopes: Array, shape: tuple[int, ...]) -> tuple[Array, float]:
    if len(shape) != 3 or slopes[0].size != shape[0]:
        raise _not_affine(node)
    cells = shape[1] * shape[2]
    return np.repeat(slopes.reshape(len(slopes), -1, 1) / cells, cells, axis=2), 0


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Gemm", "MatMul"), _linear),
    **dict.fromkeys(("GlobalAveragePool", "AveragePool", "ReduceMean"), _global_mean),
    "Transpose": _transpose,
    "BatchNormalization": _norm,
    "Conv": _global_conv,
}

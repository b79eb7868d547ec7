"""Rounds convolutions' weights as INT8 will, so that their results on real pictures change least.

Neighbouring inputs are much alike, so each weight's rounding error is handed on to those not yet rounded (Frantar and
others, GPTQ, 2022). The bias then cancels the mean of what is left.
"""

from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

from export.graphs.simplify import add_weight, attributes_of, evaluate
from export.graphs.surgery import copy_of, prune, replace_all, weights_of

LEVELS = 64  # on either side of zero: what ONNX Runtime's `reduce_range` leaves
DAMPING = 0.05  # of the inputs' mean variance; there are too few patches to trust their weakest directions
_PICTURES, _PATCHES = 48, 8192
_LAYERS_AT_ONCE = 8  # their inputs are in memory together
_WEIGHTS_AT_ONCE = 64


def with_rounded_weights(network: ModelProto, planes: NDArray[np.float32], spared: Collection[str]) -> ModelProto:
    """`spared` names the nodes that stay in float."""
    model, weights = copy_of(network), weights_of(network)
    convolutions = [
        node
        for node in model.graph.node
        if node.op_type == "Conv"
        and node.name not in spared
        and weights.keys() >= set(node.input[1:])
        and weights[node.input[1]][0].size > 1  # a lone weight sets its own step, so it is exact
    ]
    for start in range(0, len(convolutions), _LAYERS_AT_ONCE):
        layers = convolutions[start : start + _LAYERS_AT_ONCE]
        for node, inputs in zip(
            layers, evaluate(network, planes[:_PICTURES], [node.input[0] for node in layers]), strict=True
        ):
            kernel = weights[node.input[1]].astype(np.float32)
            bias = weights[node.input[2]].astype(np.float32) if len(node.input) > 2 else 0
            patches = _patches(node, kernel.shape, inputs)
            exact = kernel.reshape(len(patches), -1, kernel[0].size)
            rounded = rounded_for(exact, patches)
            shift = ((rounded - exact) @ patches.mean(1)[..., None]).ravel()
            node.input[1:] = [
                add_weight(model, f"{node.output[0]}.rounded", rounded.reshape(kernel.shape)),
                add_weight(model, f"{node.output[0]}.corrected", bias - shift),
            ]
    return prune(model)


def with_integer_products(network: ModelProto, planes: NDArray[np.float32]) -> ModelProto:
    """Store each stack of matrices, as `by_position` makes, in INT8. One face reads all of it, which is its cost."""
    model, weights, nodes = copy_of(network), weights_of(network), []
    for node in model.graph.node:
        if node.op_type != "MatMul" or np.ndim(stack := weights.get(node.input[1], np.zeros(()))) != 3:
            nodes.append(node)
            continue
        [inputs], result = evaluate(network, planes[:_PICTURES], [node.input[0]]), node.output[0]
        low, high = min(float(inputs.min()), 0), float(np.quantile(inputs.max((0, 2)), 0.8))
        step, steps = (high - low) / 255, np.maximum(np.abs(stack).max(1, keepdims=True), 1e-30) / LEVELS
        zero, levels = round(-low / step), np.rint(stack / steps)
        # The zero point goes into the bias, as ONNX Runtime's quick kernel takes none. So does the mean error.
        bias = inputs.mean(1, keepdims=True) @ (stack - levels * steps) - zero * step * steps * levels.sum(
            1, keepdims=True
        )
        constants = {"step": np.float32(step), "zero": np.uint8(zero), "levels": levels.astype(np.int8)}
        constants |= {"steps": (step * steps).astype(np.float32), "bias": bias.astype(np.float32)}
        for name, values in constants.items():
            add_weight(model, f"{result}.{name}", np.asarray(values))
        nodes += [
            helper.make_node("QuantizeLinear", [node.input[0], f"{result}.step", f"{result}.zero"], [f"{result}.in"]),
            helper.make_node("MatMulInteger", [f"{result}.in", f"{result}.levels"], [f"{result}.sums"]),
            helper.make_node("Cast", [f"{result}.sums"], [f"{result}.float"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{result}.float", f"{result}.steps"], [f"{result}.scaled"]),
            helper.make_node("Add", [f"{result}.scaled", f"{result}.bias"], [result]),
        ]
    replace_all(model.graph.node, nodes)
    return prune(model)


def rounded_for(kernel: NDArray[np.float32], patches: NDArray[np.float32]) -> NDArray[np.float32]:
    """`kernel` is (groups, outputs, inputs), and `patches` is (groups, samples, inputs)."""
    centred, size = patches - patches.mean(1, keepdims=True), kernel.shape[2]
    covariance = (centred.transpose(0, 2, 1) @ centred).astype(np.float64)
    covariance /= covariance.trace(axis1=1, axis2=2)[:, None, None] / size + 1e-30
    spread = np.linalg.cholesky(np.linalg.inv(covariance + DAMPING * np.eye(size))).transpose(0, 2, 1)
    spread = (spread / spread.diagonal(axis1=1, axis2=2)[..., None]).astype(np.float32)

    step = np.maximum(np.abs(kernel).max(2, keepdims=True), np.float32(1e-30)) / LEVELS
    levels = kernel / step
    # The quantiser takes its step from the largest weight, so that one must stay where it is.
    is_largest = np.abs(kernel) == np.abs(kernel).max(2, keepdims=True)
    lowest, highest = (np.where(is_largest, np.rint(levels), limit) for limit in (-LEVELS, LEVELS))
    for start in range(0, size, _WEIGHTS_AT_ONCE):
        end = min(start + _WEIGHTS_AT_ONCE, size)
        errors = np.empty_like(levels[..., start:end])
        for at in range(start, end):
            chosen = np.rint(levels[..., at]).clip(lowest[..., at], highest[..., at])
            errors[..., at - start], levels[..., at] = levels[..., at] - chosen, chosen
            levels[..., at + 1 : end] -= errors[..., at - start, None] * spread[:, None, at, at + 1 : end]
        levels[..., end:] -= errors @ spread[:, start:end, end:]
    return levels * step


def _patches(conv: NodeProto, shape: tuple[int, ...], inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """(groups, samples, inputs of a kernel): what the convolution reads, at random places."""
    attributes = attributes_of(conv)
    (top, left, bottom, right), (down, across) = attributes.get("pads", [0] * 4), attributes.get("dilations", [1, 1])
    reach = (shape[2] - 1) * down + 1, (shape[3] - 1) * across + 1
    # With `auto_pad` there are no pads to read, and a small map may not hold one window.
    bottom, right = max(bottom, reach[0] - inputs.shape[2] - top), max(right, reach[1] - inputs.shape[3] - left)
    padded = np.pad(inputs, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, reach, axis=(2, 3))[..., ::down, ::across].transpose(0, 2, 3, 1, 4, 5)
    places = np.sort(np.random.default_rng(0).permutation(np.prod(windows.shape[:3]))[:_PATCHES])
    patches = windows[np.unravel_index(places, windows.shape[:3])]
    return np.ascontiguousarray(patches.reshape(len(places), attributes.get("group", 1), -1).transpose(1, 0, 2))

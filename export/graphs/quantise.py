"""INT8 graphs for the CPU, as Q/DQ nodes calibrated on real faces."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto
from onnxruntime import quantization

from export.graphs.int8_layout import double_by_copying, fold_pools, read_pixels
from export.graphs.rectifiers import shared_steps, with_scaled_end, without_prelu
from export.graphs.rounding import with_integer_products, with_rounded_weights
from export.graphs.surgery import Preprocessing, feed_from_image, float_graph, weights_of

DEEP_KERNEL = 256  # inputs; on fewer, rounding each result takes much of the time that INT8 saves


def _normalised(pictures: NDArray[np.uint8], preprocessing: Preprocessing) -> NDArray[np.float32]:
    return ((pictures.transpose(0, 3, 1, 2) - preprocessing.mean) / preprocessing.std).astype(np.float32)


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[NDArray[np.uint8]], preprocessing: Preprocessing) -> None:
        self._feeds = ({"normalised": _normalised(batch, preprocessing)} for batch in batches)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def int8_graph(network: ModelProto, preprocessing: Preprocessing, batches: Iterable[NDArray[np.uint8]]) -> bytes:
    """Quantise the result of `to_bgr`. Each activation's range is the mean of its extremes over `batches`."""
    batches = list(batches)
    planes = _normalised(np.concatenate(batches), preprocessing)
    model = fold_pools(without_prelu(with_scaled_end(network), planes))
    model = with_integer_products(model, planes)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    in_float = [*_thin_start(model), *_output_layers(model)]
    model = with_rounded_weights(model, planes, in_float)
    # The picture's own bytes are the quantised input.
    steps = shared_steps(model, planes, in_float) | {"normalised": (1 / preprocessing.std, round(preprocessing.mean))}
    overrides = {
        tensor: [{"scale": np.array(scale, np.float32), "zero_point": np.array(zero_point, np.uint8)}]
        for tensor, (scale, zero_point) in steps.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # it advises, on the root logger, a step that `load_network` has done
        try:
            quantization.quantize_static(
                model,
                path,
                _Batches(batches, preprocessing),
                per_channel=True,
                # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=in_float,
                extra_options={"TensorQuantOverrides": overrides, "CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        model = double_by_copying(onnx.load(path))
    quantiser = next(node for node in model.graph.node if "normalised" in node.input)
    if quantiser.op_type != "QuantizeLinear":  # its first layer stays in float, so it takes the usual input
        return float_graph(model, preprocessing)
    model.graph.node.remove(quantiser)
    return feed_from_image(model, read_pixels(model, quantiser.output[0])).SerializeToString()


def _thin_start(model: ModelProto) -> list[str]:
    """Where a network starts with depthwise layers, those before the first deep kernel stay in float.

    They make much of INT8's error, and gain it little time.
    """
    weights, names, is_depthwise = weights_of(model), list[str](), False
    for node in model.graph.node:
        if node.op_type == "Conv" and (kernel := weights.get(node.input[1])) is not None:
            if kernel[0].size >= DEEP_KERNEL:
                return names if is_depthwise else []
            is_depthwise |= kernel.shape[1] == 1 and kernel[0].size > 1
        names.append(node.name)
    return []


def _output_layers(model: ModelProto) -> list[str]:
    """The last convolutions and what follows them stay in float: their channels differ too much for one scale."""
    wanted, names = {"output"}, []
    for node in reversed(model.graph.node):
        if wanted.intersection(node.output):
            names.append(node.name)
            if node.op_type != "Conv":
                wanted.update(node.input)
    return names

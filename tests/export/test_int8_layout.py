import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from export.graphs import quantise
from export.graphs.int8_layout import WEIGHT_LEVELS, fold_pools, round_weights
from export.graphs.surgery import Preprocessing, float_graph, weights_of

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 32, 48, 3), np.uint8)


def network():
    rng = np.random.default_rng(1)
    shapes = {"stem": (16, 3, 3, 3), "bias": (16,), "skip": (16, 16, 1, 1), "last": (4, 16, 1, 1)}
    nodes = [
        helper.make_node("Conv", ["normalised", "stem", "bias"], ["a"], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("AveragePool", ["b"], ["c"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["c", "skip"], ["d"]),
        helper.make_node("Conv", ["d", "last"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("normalised", TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), name) for name, shape in shapes.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_a_folded_pool_changes_nothing():
    folded = fold_pools(network())
    assert "AveragePool" not in {node.op_type for node in folded.graph.node}
    before, after = (CpuRunner(float_graph(model, Preprocessing())).run(IMAGES) for model in (network(), folded))
    assert after == pytest.approx(before, abs=1e-3)


def test_reading_four_pixels_at_once_changes_nothing(monkeypatch):
    def plainly(model, planes):
        return [helper.make_node("Transpose", ["image"], [planes], perm=[0, 3, 1, 2])]

    quick = quantise.int8_graph(network(), Preprocessing(), [IMAGES])
    monkeypatch.setattr(quantise, "read_pixels", plainly)
    plain = quantise.int8_graph(network(), Preprocessing(), [IMAGES])
    assert b"image.fours" in quick and b"image.fours" not in plain
    assert np.array_equal(CpuRunner(quick).run(IMAGES), CpuRunner(plain).run(IMAGES))


def test_a_kernels_rounding_errors_cancel():
    exact, model = weights_of(network())["stem"], round_weights(network(), ["nothing"])
    step = np.abs(exact).max((1, 2, 3), keepdims=True) / WEIGHT_LEVELS
    errors = (weights_of(model)[model.graph.node[0].input[1]] - exact) / step
    assert np.abs(errors).max() < 1 and np.abs(errors.sum((2, 3))).max() <= 0.5001

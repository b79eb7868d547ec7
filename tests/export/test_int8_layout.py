import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from export.graphs import quantise
from export.graphs.int8_layout import fold_pools
from export.graphs.rounding import LEVELS, rounded_for
from export.graphs.surgery import Preprocessing, float_graph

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


def test_doubling_by_copying_changes_nothing(monkeypatch):
    model = network()
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 1, 2, 2]), "scales"))
    places = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model.graph.node.insert(4, helper.make_node("Resize", ["d", "", "scales"], ["doubled"], **places))
    model.graph.node.insert(5, helper.make_node("Add", ["doubled", "b"], ["e"]))
    model.graph.node.insert(6, helper.make_node("Conv", ["e", "skip"], ["f"]))
    model.graph.node[-1].input[0] = "f"
    quick = quantise.int8_graph(model, Preprocessing(), [IMAGES])
    monkeypatch.setattr(quantise, "double_by_copying", lambda model: model)
    plain = quantise.int8_graph(model, Preprocessing(), [IMAGES])
    assert b"doubled" in quick and b".tall" in quick and b".tall" not in plain
    assert np.array_equal(CpuRunner(quick).run(IMAGES), CpuRunner(plain).run(IMAGES))


@pytest.mark.parametrize(("groups", "inputs"), [(1, 150), (8, 9)])
def test_rounding_lands_on_the_grid_and_beats_the_nearest_level(groups, inputs):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(groups, 16, inputs)).astype(np.float32)
    patches = rng.normal(size=(2, groups, 2000, inputs)).cumsum(-1, dtype=np.float32)  # neighbours are alike
    step = np.abs(kernel).max(2, keepdims=True) / LEVELS
    rounded, nearest = rounded_for(kernel, patches[0]), np.rint(kernel / step) * step
    assert rounded / step == pytest.approx(np.rint(rounded / step), abs=1e-4)
    assert np.abs(rounded).max(2) == pytest.approx(np.abs(kernel).max(2))
    ours, plain = (np.square(patches[1] @ (found - kernel).transpose(0, 2, 1)).mean() for found in (rounded, nearest))
    assert ours < 0.5 * plain

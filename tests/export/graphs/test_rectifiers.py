import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from export.engines.graph import specialise
from export.graphs import quantise
from export.graphs.quantise import int8_graph
from export.graphs.rectifiers import shared_steps, with_scaled_end, without_prelu
from export.graphs.simplify import evaluate
from export.graphs.surgery import Preprocessing, float_graph

PICTURES = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
PLANES = (PICTURES.transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)


def network(steepest):
    """Dense, depthwise, grouped and dense again; the third PRelu also feeds a shortcut, so it cannot be rescaled."""
    rng, nodes, weights, last = np.random.default_rng(0), [], {}, "normalised"
    for n, (inputs, group) in enumerate([(3, 1), (1, 8), (4, 2), (8, 1)]):
        sizes = rng.uniform(0.02, 1, (8, 1, 1, 1))
        weights |= {f"k{n}": rng.normal(size=(8, inputs, 3, 3)) * sizes, f"b{n}": rng.normal(size=8) * sizes.ravel()}
        weights[f"s{n}"] = np.linspace(-1.5, steepest, 8).reshape(8, 1, 1)
        nodes.append(helper.make_node("Conv", [last, f"k{n}", f"b{n}"], [f"c{n}"], group=group, pads=[1] * 4))
        nodes.append(helper.make_node("PRelu", [f"c{n}", f"s{n}"], [last := f"p{n}"]))
    nodes.append(helper.make_node("Add", ["p2", "p3"], ["output"]))
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("normalised", TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, ["n", 8, "h", "w"])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def prelus(model):
    return sum(node.op_type == "PRelu" for node in model.graph.node)


@pytest.mark.parametrize("planes", [None, PLANES], ids=["plain", "evened"])
@pytest.mark.parametrize(("steepest", "left"), [(1, 1), (2.5, 2)])
def test_values_do_not_change(steepest, left, planes):
    rewritten = without_prelu(network(steepest), planes)
    assert prelus(rewritten) == left
    (expected,), (found,) = (evaluate(model, PLANES, ["output"]) for model in (network(steepest), rewritten))
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_tensorrt_gets_its_prelus_back():
    restored = specialise(float_graph(without_prelu(network(2.5)), Preprocessing()), (8, 16, 16))
    assert prelus(restored) == 4
    assert not any(node.op_type == "Relu" for node in restored.graph.node)
    (expected,) = evaluate(network(2.5), PLANES, ["output"])
    np.testing.assert_allclose(
        evaluate(restored, PICTURES, ["output"])[0], expected, atol=1e-5 * np.abs(expected).max()
    )


def test_the_int8_graph_is_close():
    found = CpuRunner(int8_graph(network(2.5), Preprocessing(), np.split(PICTURES, 2))).run(PICTURES)
    assert np.corrcoef(found.ravel(), evaluate(network(2.5), PLANES, ["output"])[0].ravel())[0, 1] > 0.99


def test_a_thin_depthwise_start_stays_in_float(monkeypatch):
    monkeypatch.setattr(quantise, "DEEP_KERNEL", 72)  # the last convolution's
    graph = int8_graph(network(1), Preprocessing(), np.split(PICTURES, 2))
    quantised = {node.input[0] for node in onnx.load_from_string(graph).graph.node if node.op_type == "QuantizeLinear"}
    assert "c3" in quantised and not {"c0", "p0", "c1"} & quantised
    assert (
        np.corrcoef(CpuRunner(graph).run(PICTURES).ravel(), evaluate(network(1), PLANES, ["output"])[0].ravel())[0, 1]
        > 0.995
    )


def test_a_last_prelu_and_its_convolution_are_quantised_too():
    model = network(1)
    model.graph.node[-1].CopyFrom(helper.make_node("Identity", ["p3"], ["output"]))
    scaled = without_prelu(with_scaled_end(model), PLANES)
    (expected,), (found,) = (evaluate(one, PLANES, ["output"]) for one in (model, scaled))
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    assert (prelus(without_prelu(model)), prelus(scaled)) == (1, 0)


def test_a_written_prelu_keeps_one_scale():
    steps = shared_steps(without_prelu(network(1), PLANES), PLANES, ())
    assert len({steps[tensor][0] for tensor in ("c0", "p0.turned", "p0.lift", "p0")}) == 1
    assert steps["p0.lift"][1] == 0 < steps["c0"][1] < 255

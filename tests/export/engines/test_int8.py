from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from edge.bundle.patterns import COMMON_PATTERNS
from edge.errors import FacelatchError
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from export.engines.graph import specialise
from export.engines.int8 import QdqBackend, QdqRunner, int8_ranges
from export.graphs import symmetric
from export.graphs.surgery import weights_of
from export.graphs.symmetric import measure_ranges
from tests.fakes.networks import tiny_bundle, tiny_network

NOISE = np.random.default_rng(0).integers(0, 256, (4, 2, 112, 112, 3), np.uint8)


@pytest.mark.parametrize("stage", ["detector", "trunk"])
def test_pairs_stand_where_tensorrt_fuses_them(bundle, stage):
    model = specialise(bundle.graph(stage), (1, *bundle.manifest.stages[stage].inputs[0]), bundle.ranges[stage])
    onnx.checker.check_model(model, full_check=True)
    weights, makers = weights_of(model), {node.output[0]: node for node in model.graph.node}
    scales, residuals, in_int8 = defaultdict(set), 0, []
    for node in model.graph.node:
        before = [makers[name].op_type for name in node.input if name in makers]
        if node.op_type == "Conv":
            in_int8.append(before == ["DequantizeLinear"] * 2)
        elif node.op_type == "Relu":
            assert before in (["Conv"], ["Add"])
        elif node.op_type == "Add" and "Conv" in before:
            assert before == ["Conv", "DequantizeLinear"] and "body" in node.input[0]
            residuals += 1
        elif node.op_type == "QuantizeLinear":
            scale, zero = (weights[name] for name in node.input[1:])
            assert zero.dtype == np.int8 and not zero.any()
            assert scale.shape == (weights[node.input[0]].shape[:1] if node.input[0] in weights else ())
            scales[node.input[0]].add(scale.tobytes())
    assert residuals >= 6
    assert all(in_int8[3:-1]) and not any([*in_int8[:2], in_int8[-1]])
    assert {len(found) for found in scales.values()} == {1}
    assert all(scales.keys().isdisjoint(node.input) for node in makers.values() if node.op_type != "QuantizeLinear")


def test_the_starter_in_int8_sees_what_the_cpu_sees(bundle, analyzer):
    quick = Analyzer(bundle, QdqBackend(bundle))
    for portrait in portraits().values():
        found, expected = (one.describe(portrait, one.find_in_frame(portrait))[0] for one in (quick, analyzer))
        assert np.abs(found.detection.landmarks - expected.detection.landmarks).max() < 0.03 * found.detection.side
        for pattern in COMMON_PATTERNS:
            assert analyzer.head.embed(found.map, pattern) @ analyzer.head.embed(expected.map, pattern) > 0.95


def test_a_channels_range_covers_the_bulk_and_not_a_rare_extreme():
    images = np.random.default_rng(0).integers(112, [144, 160, 176], (64, 1, 32, 32, 3), np.uint8)
    images[0, 0, 0, 0] = 255
    assert measure_ranges(tiny_network(2), images)["centred"] == [15.5, 31.5, 47.5]


def uneven_network():
    """Its channels differ a hundredfold, through a residual add, a PReLU, a grouped convolution and a sigmoid."""
    random, sizes = np.random.default_rng(0), np.geomspace(0.01, 1, 8)
    kernels = {
        "first": random.normal(size=(8, 3, 3, 3)) * sizes[:, None, None, None] / 100,
        "bias": sizes,
        "body": random.normal(size=(8, 8, 1, 1)) * (sizes[:, None] / sizes)[..., None, None] / 4,
        "slopes": random.random((8, 1, 1)),
        "grouped": random.normal(size=(8, 4, 1, 1)) / np.repeat(sizes.reshape(2, 4), 4, axis=0)[..., None, None] / 9,
        "mix": random.normal(size=(8, 8, 1, 1)),
        "last": random.normal(size=(2, 8, 1, 1)),
    }
    nodes = [
        helper.make_node("Cast", ["image"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "first", "bias"], ["a"]),
        helper.make_node("PRelu", ["a", "slopes"], ["b"]),
        helper.make_node("Conv", ["b", "body"], ["c"]),
        helper.make_node("Add", ["c", "b"], ["d"]),
        helper.make_node("Conv", ["d", "grouped"], ["e"], group=2),
        helper.make_node("Sigmoid", ["e"], ["f"]),
        helper.make_node("Conv", ["f", "mix"], ["g"]),
        helper.make_node("Conv", ["g", "last"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "uneven",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", "H", "W", 3])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in kernels.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def test_evening_out_the_channels_keeps_the_function_and_cuts_the_error(monkeypatch):
    graph, images = uneven_network(), NOISE[0]
    ranges, exact = measure_ranges(graph, NOISE), CpuRunner(graph).run(images)
    model = onnx.load_from_string(graph)
    evened = symmetric._even_out(model, {name: np.float32(sizes) for name, sizes in ranges.items()})
    np.testing.assert_allclose(CpuRunner(model.SerializeToString()).run(images), exact, atol=1e-4)
    assert [name for name in ranges if not np.allclose(evened[name], ranges[name])] == list("abcdg")
    error = np.linalg.norm(QdqRunner(graph, ranges).run(images) - exact)
    monkeypatch.setattr(symmetric, "EVENING", 0)
    assert error < 0.7 * np.linalg.norm(QdqRunner(graph, ranges).run(images) - exact)


def test_a_stage_that_suffers_in_int8_gets_no_ranges(tmp_path):
    said, samples = [], {"detector": list(NOISE), "trunk": list(NOISE)}
    assert int8_ranges(tiny_bundle(tmp_path), samples, 0.99, said.append).stages.keys() == {"detector", "trunk"}
    dim = [batch if number % 2 else batch // 8 + 112 for number, batch in enumerate(NOISE)]  # calibrated too narrow
    assert int8_ranges(tiny_bundle(tmp_path), dict.fromkeys(samples, dim), 0.99, said.append).stages == {}
    assert ["stays in FP16" in line for line in said] == [False, False, True, True]


def test_ranges_of_another_network_are_refused():
    with pytest.raises(FacelatchError, match="no INT8 range for the tensor inner"):
        specialise(tiny_network(2), (1, 32, 32), {"other": [1]})

from collections import defaultdict

import numpy as np
import onnx
import pytest

from edge.backends.cpu import CpuRunner
from edge.bundle.patterns import COMMON_PATTERNS
from edge.errors import FacelatchError
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from export.engines.graph import specialise
from export.engines.int8 import QdqBackend, QdqRunner, add_ranges
from export.graphs.surgery import weights_of
from export.graphs.symmetric import measure_ranges
from tests.fakes.networks import tiny_bundle, tiny_network

NOISE = np.random.default_rng(0).integers(0, 256, (4, 2, 112, 112, 3), np.uint8)


@pytest.mark.parametrize("stage", ["detector", "trunk"])
def test_pairs_stand_where_tensorrt_fuses_them(bundle, stage):
    model = specialise(bundle.graph(stage), (1, *bundle.manifest.stages[stage].inputs[0]), bundle.ranges[stage])
    onnx.checker.check_model(model, full_check=True)
    weights, makers = weights_of(model), {node.output[0]: node for node in model.graph.node}
    scales, residuals = defaultdict(set), 0
    for node in model.graph.node:
        before = [makers[name].op_type for name in node.input if name in makers]
        if node.op_type == "Conv":
            assert before == ["DequantizeLinear"] * 2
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
    assert {len(found) for found in scales.values()} == {1}
    assert all(scales.keys().isdisjoint(node.input) for node in makers.values() if node.op_type != "QuantizeLinear")


def test_the_starter_in_int8_sees_what_the_cpu_sees(bundle, analyzer):
    quick = Analyzer(bundle, QdqBackend(bundle))
    for portrait in portraits().values():
        found, expected = (one.describe(portrait, one.find_in_frame(portrait))[0] for one in (quick, analyzer))
        assert np.abs(found.detection.landmarks - expected.detection.landmarks).max() < 0.03 * found.detection.side
        for pattern in COMMON_PATTERNS:
            assert analyzer.head.embed(found.map, pattern) @ analyzer.head.embed(expected.map, pattern) > 0.95


def test_a_range_covers_the_bulk_and_clips_a_rare_extreme():
    images = np.random.default_rng(0).integers(112, 144, (64, 1, 112, 112, 3), np.uint8)
    assert measure_ranges(tiny_network(2), images)["centred"] == pytest.approx(15.5, rel=0.05)
    images[0, 0, 0, 0, 0] = 255
    assert 15 < measure_ranges(tiny_network(2), images)["centred"] < 64


def test_eight_bit_weights_do_not_saturate_the_reference():
    white, graph = np.full((1, 32, 32, 3), 255, np.uint8), tiny_network(8)
    np.testing.assert_allclose(QdqRunner(graph, {"scaled": 1}).run(white), CpuRunner(graph).run(white), atol=0.03)


def test_a_stage_that_suffers_in_int8_gets_no_ranges(tmp_path):
    said, samples = [], {"detector": list(NOISE), "trunk": list(NOISE)}
    assert add_ranges(tiny_bundle(tmp_path), samples, 0.99, said.append).ranges.keys() == {"detector", "trunk"}
    dim = [batch if number % 2 else batch // 8 + 112 for number, batch in enumerate(NOISE)]  # calibrated too narrow
    assert add_ranges(tiny_bundle(tmp_path), dict.fromkeys(samples, dim), 0.99, said.append).ranges == {}
    assert ["stays in FP16" in line for line in said] == [False, False, True, True]


def test_ranges_of_another_network_are_refused():
    with pytest.raises(FacelatchError, match="no INT8 range for scaled"):
        specialise(tiny_network(2), (1, 32, 32), {"other": 1})

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from edge.backends.cpu import CpuRunner
from edge.bundle import Bundle
from edge.errors import BackendError
from export.engines.graph import specialise, to_half


@pytest.fixture(scope="module", params=list(Bundle().manifest.stages))
def stage(request, bundle):
    shape = (2, *bundle.manifest.stages[request.param].inputs[-1])
    graph = bundle.graph(request.param)
    return graph, shape, specialise(graph, shape)


def test_specialising_fixes_the_shapes_and_keeps_the_results(stage):
    graph, shape, model = stage
    images = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected = CpuRunner(graph).run(images)
    np.testing.assert_allclose(CpuRunner(model.SerializeToString()).run(images), expected, atol=1e-3)
    assert tuple(size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim) == expected.shape
    assert [(opset.domain, opset.version <= 17) for opset in model.opset_import] == [("", True)]
    assert [node.input[0] for node in model.graph.node if node.op_type == "Cast"] == ["image"]


def test_the_half_graph_is_fp16_between_its_input_and_output(stage):
    half = to_half(stage[2])
    onnx.checker.check_model(half, full_check=True)
    graph = onnx.shape_inference.infer_shapes(half).graph
    assert {value.type.tensor_type.elem_type for value in graph.value_info} == {TensorProto.FLOAT16}
    ends = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    assert ends == [TensorProto.UINT8, TensorProto.FLOAT]


def test_a_shape_that_the_network_cannot_take_is_refused(bundle):
    with pytest.raises(BackendError, match=r"does not take the shape \(1, 40, 40\)"):
        specialise(bundle.graph("detector"), (1, 40, 40))

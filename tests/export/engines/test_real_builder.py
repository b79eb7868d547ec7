"""NVIDIA's TensorRT for RTX builds engines with no GPU. It is a sibling of JetPack's TensorRT, and not the same."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from edge.backends.cpu import CpuRunner
from edge.backends.trt.cache import BuildOptions
from edge.errors import BackendError
from export import fetch
from export.assembly import draft
from export.engines.builder import PlanBuilder
from export.engines.graph import specialise
from export.graphs.liveness import LivenessModel, with_liveness
from export.graphs.networks import import_detector
from export.graphs.surgery import float_graph
from export.graphs.symmetric import measure_ranges
from export.hub import RELEASES

pytestmark = [pytest.mark.real_builder, pytest.mark.filterwarnings("ignore:.*Timing cache:DeprecationWarning")]


@pytest.fixture(scope="module")
def build():
    """Builds a graph, and returns the names, types and shapes of the parsed network's ends, and its layers' kinds."""
    reason = "needs tensorrt-rtx-cu12-libs and tensorrt-rtx-cu12-bindings"
    pytest.importorskip("tensorrt_rtx_libs", reason=reason)
    trt = pytest.importorskip("tensorrt_rtx_bindings", reason=reason)
    logger, networks = trt.Logger(trt.Logger.ERROR), []

    def check(result, action):
        assert result is not None and result is not False, f"TensorRT could not {action}"
        if isinstance(result, trt.INetworkDefinition):
            networks.append(result)
        elif action == "build the engine":  # while the parser, which owns the weights, still lives
            network = networks.pop()
            ends = [
                *map(network.get_input, range(network.num_inputs)),
                *map(network.get_output, range(network.num_outputs)),
            ]
            seen.ends = {end.name: (end.dtype.name, tuple(end.shape)) for end in ends}
            seen.layers = {network.get_layer(number).type.name for number in range(network.num_layers)}
        return result

    seen = SimpleNamespace()
    gpu = SimpleNamespace(
        trt=trt, version=(11, 0), logger=logger, current=nullcontext, check=check, create=lambda make: make(logger)
    )

    def run(model, precision):
        assert len(PlanBuilder(gpu, b"").build(model, precision, BuildOptions())) > 10_000
        return seen

    return run


def assert_builds(build, bundle, stage, *, batch=1, sizes=slice(None), ranges=None):
    graph = bundle.graph(stage)
    for size in bundle.manifest.sizes(stage)[sizes]:
        built = build(specialise(graph, (batch, *size), ranges), "int8" if ranges else "fp16")
        output = CpuRunner(graph).run(np.zeros((batch, *size, 3), np.uint8))
        assert built.ends == {"image": ("UINT8", (batch, *size, 3)), "output": ("FLOAT", output.shape)}
        assert ({"QUANTIZE", "DEQUANTIZE"} <= built.layers) == bool(ranges)


@pytest.mark.parametrize(("stage", "batch"), [("detector", 1), ("occlusion", 4), ("trunk", 1), ("trunk", 16)])
def test_the_starter_builds_in_fp16(build, bundle, stage, batch):
    assert_builds(build, bundle, stage, batch=batch)


@pytest.mark.parametrize("stage", ["detector", "trunk"])
def test_the_starter_builds_in_int8(build, bundle, stage):
    assert_builds(build, bundle, stage, sizes=slice(-1, None), ranges=bundle.ranges[stage])


def fetched(name, models):
    files = {
        part: RELEASES[part].get(models) for part in (*fetch.RECIPES[name].trunks, "yunet", *fetch.LIVENESS_SCALES)
    }
    checks = [LivenessModel(files[part], scale) for part, scale in fetch.LIVENESS_SCALES.items()]
    return with_liveness(draft(fetch._parts(name, files)), checks, "")


def test_every_stage_of_sface_builds(build, models):
    bundle = fetched("sface", models)
    for stage in bundle.manifest.stages:
        assert_builds(build, bundle, stage, sizes=slice(-1, None))
    pictures = np.random.default_rng(0).integers(0, 256, (2, 1, 160, 160, 3), np.uint8)
    for stage, batches in (("trunk", pictures[:, :, :112, :112].copy()), ("detector", pictures)):
        assert_builds(build, bundle, stage, sizes=slice(1), ranges=measure_ranges(bundle.graph(stage), list(batches)))


def test_the_joined_trunk_builds(build, models):
    assert_builds(build, fetched("duo", models), "trunk", batch=4)


def test_scrfd_builds(build, models):
    network, _ = import_detector(models / "scrfd_500m_kps.onnx")
    built = build(specialise(float_graph(network.model, network.preprocessing), (1, 160, 160)), "fp16")
    assert built.ends["output"] == ("FLOAT", (1, 30, 525))


def test_an_operator_that_it_lacks_is_named(build, bundle):
    model = specialise(bundle.graph("occlusion"), (1, 112, 112))
    model.graph.node[-1].op_type = "Unheard"
    with pytest.raises(BackendError, match=r"cannot read the network.*Unheard"):
        build(model, "fp32")

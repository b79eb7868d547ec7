"""What the back end does when something is missing or fails. `fake_gpu` also checks that nothing is left behind."""

import ctypes
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest

from edge.backends import open_backend
from edge.backends.trt import TensorRtBackend, engine_problems
from edge.backends.trt.cache import EngineCache, EngineFile
from edge.backends.trt.gpu import SIGNATURES, open_gpu
from edge.backends.views import Box, Letterbox
from edge.errors import BackendError, BundleError
from export.engines import build_engines
from tests.fakes.gpu import fake_gpu
from tests.fakes.networks import ENGINES, tiny_bundle

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 112, 112, 3), np.uint8)
SIZE = (112, 112)
WHOLE = Letterbox(Box(0, 0, *SIZE), Box(0, 0, *SIZE))


@pytest.fixture(scope="module")
def prebuilt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prebuilt")
    bundle = tiny_bundle(folder / "my bundle")
    with fake_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FACELATCH_ENGINES", str(folder / "engines"))
        list(build_engines(bundle))
    return bundle, folder / "engines"


@pytest.fixture
def tiny(prebuilt, tmp_path, monkeypatch):
    """A bundle, with a copy of its engines for the test to spoil."""
    monkeypatch.setenv("FACELATCH_ENGINES", str(shutil.copytree(prebuilt[1], tmp_path / "engines")))
    return prebuilt[0]


@pytest.fixture(params=[True, False], ids=["integrated", "discrete"])
def machine(request):
    with fake_gpu(integrated=request.param) as machine:
        machine.name = "Orin"
        yield machine


@pytest.fixture
def jetson():
    with fake_gpu() as machine:
        yield machine


@pytest.mark.parametrize("module", ["tensorrt", "pycuda.driver"])
def test_a_missing_library_is_an_error_and_never_the_cpu(tiny, jetson, module):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module, None)
        with pytest.raises(BackendError, match=rf"cannot import {module} .*install.*--backend cpu"):
            open_backend(tiny, "tensorrt")


@pytest.mark.parametrize(
    ("call", "message"),
    [("cuInit", "no usable NVIDIA GPU.*no CUDA-capable"), ("createInferRuntime", "could not start.*injected")],
)
def test_auto_fails_where_tensorrt_is_installed_but_broken(tiny, jetson, call, message):
    jetson.fail(call)
    with pytest.raises(BackendError, match=message):
        open_backend(tiny, "auto")


def test_an_old_tensorrt_or_driver_is_refused(tiny):
    with fake_gpu("8.2.1.9"), pytest.raises(BackendError, match=r"8\.2\.1\.9 is too old"):
        TensorRtBackend(tiny)
    with fake_gpu():
        del ctypes.CDLL("libcuda.so.1").cuGraphInstantiateWithFlags
        with pytest.raises(BackendError, match=r"CUDA 11\.4 or later"):
            TensorRtBackend(tiny)


def test_int8_is_refused_for_a_bundle_without_ranges(tiny, jetson):
    with pytest.raises(BackendError, match=r"no INT8 ranges.*facelatch-export bundle"):
        TensorRtBackend(tiny, "int8")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "has not been built"),
        (lambda path: path.write_bytes(b""), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut off"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"Conv", b"Cone")), "damaged"),
        (lambda path: path.write_bytes(b"FLENGINE\2" + path.read_bytes()[9:]), "not in format 1"),
        (lambda path: shutil.copy(next(path.parent.glob("*-1x32x32.engine")), path), "another network"),
    ],
)
def test_a_spoilt_engine_is_refused_with_the_command_that_mends_it(tiny, jetson, spoil, message):
    cache = EngineCache(tiny, open_gpu())
    spoil(cache.path(cache.needed("trunk")[0]))
    mend = "run `facelatch-export engines --bundle '.*my bundle'`"
    with pytest.raises(BundleError, match=f"trunk 1x112x112 .*{message}.*{mend}") as refusal:
        TensorRtBackend(tiny)
    assert engine_problems(tiny) == [str(refusal.value)]
    assert [report.key.stage for report in build_engines(tiny) if report.built] == ["trunk"]
    assert engine_problems(tiny) == []


def test_engines_go_stale_with_tensorrt_the_gpu_or_the_network(tiny, tmp_path):
    with fake_gpu("10.3.1"):
        assert len(engine_problems(tiny)) == ENGINES
        with pytest.raises(BundleError, match=r"built by TensorRT 10\.3\.0, and this is 10\.3\.1"):
            TensorRtBackend(tiny)
    with fake_gpu(integrated=False), pytest.raises(BundleError, match=r"built on Orin.*this is Discrete GPU"):
        TensorRtBackend(tiny)
    with fake_gpu(), pytest.raises(BundleError, match=r"trunk .* has not been built"):
        TensorRtBackend(tiny_bundle(tmp_path / "retrained", seed=1))


def test_a_plan_that_tensorrt_refuses_or_of_the_wrong_shape_is_not_run(tiny, jetson):
    cache = EngineCache(tiny, open_gpu())
    (trunk,), (extra,) = cache.needed("trunk"), cache.needed("extra")
    cache.write(EngineFile(extra, "fp16", 0, cache.read(trunk).plan))
    cache.write(EngineFile(trunk, "fp16", 0, b"9.9|fp16|"))
    with closing(TensorRtBackend(tiny)) as backend:
        with pytest.raises(BundleError, match=r"does not load .*version mismatch.*facelatch-export engines"):
            backend.load("trunk")
        with pytest.raises(BackendError, match="does not map a uint8"):
            backend.load("extra")


@pytest.mark.parametrize(
    ("call", "after"),
    [
        ("create_execution_context", 0),
        ("cuMemHostAlloc", 1),
        ("cuMemAlloc", 1),
        ("set_tensor_address", 1),
        ("execute_async_v3", 0),
        ("execute_async_v3", 1),  # inside the capture
        ("cuStreamBeginCapture_v2", 0),
        ("cuGraphInstantiateWithFlags", 0),
    ],
)
def test_a_failed_load_frees_everything_and_can_be_tried_again(tiny, call, after):
    with fake_gpu(integrated=False) as machine:
        machine.name = "Orin"
        with closing(TensorRtBackend(tiny)) as backend:
            before = machine.leaks()
            machine.fail(call, after=after)
            with pytest.raises(BackendError, match=r"injected fault|CUDA_ERROR_LAUNCH_FAILED"):
                backend.load("trunk")
            assert not machine.is_current
            assert machine.leaks() == before
            assert np.isfinite(backend.load("trunk").run(IMAGES[:1])).all()


@pytest.mark.parametrize("call", ["cuGraphLaunch", "cuStreamSynchronize"])
def test_a_failed_run_raises_instead_of_returning_the_last_result(tiny, machine, call):
    trunk = TensorRtBackend(tiny).load("trunk")  # left for the exit handler to close
    first = trunk.run(IMAGES[:1])
    machine.fail(call)
    with pytest.raises(BackendError, match=f"CUDA failed: {call}"):
        trunk.run(IMAGES[1:2])
    assert not machine.is_current
    assert not np.allclose(trunk.run(IMAGES[1:2]), first)


def test_a_run_is_one_graph_launch_on_the_smallest_engine_that_fits(tiny, machine):
    batches = []
    with closing(TensorRtBackend(tiny)) as backend:
        machine.calls.clear()
        runner = backend.load("occlusion")
        assert ("cuMemcpyHtoDAsync" in machine.calls) != machine.integrated
        machine.trt.distort = lambda output, precision: batches.append(len(output)) or output
        machine.calls.clear()
        assert [len(runner.run(IMAGES[:count])) for count in range(1, 7)] == [1, 2, 3, 4, 5, 6]
        assert machine.calls == ["cuGraphLaunch", "cuStreamSynchronize"] * 6
    assert batches == [1, 4, 4, 4, 6, 6]


@pytest.mark.parametrize(
    "images", [IMAGES[:0], IMAGES[:2], IMAGES[0], IMAGES[:1, :56], IMAGES[:1, ..., :1], IMAGES[:1] / 2]
)
def test_images_that_no_engine_takes_are_refused(tiny, jetson, images):
    with pytest.raises(BackendError, match="no engine takes"):
        TensorRtBackend(tiny).load("trunk").run(images)


def test_results_outlive_the_back_end_and_its_parts_do_not(tiny, machine):
    backend, ones = TensorRtBackend(tiny), np.int8([1, 1])
    runner, matrix, viewer = backend.load("trunk"), backend.matrix(2), backend.accelerator.viewer("trunk")
    matrix.write(0, np.int8([[3, 4]]), np.float32([1]))
    scores = matrix.scores(ones, 1, 1)
    maps, (_, best), (images, [seen]) = runner.run(IMAGES[:1]), scores.highest(1), viewer.run(IMAGES[0], [WHOLE], SIZE)
    product = backend.accelerator.head_product(maps[0])
    for part in (backend, backend, matrix):
        part.close()
    assert not any(machine.leaks().values())
    assert np.isfinite(product).all() and best.tolist() == [7]
    assert np.array_equal(images, IMAGES[:1]) and np.array_equal(seen, maps)
    for use in (
        lambda: runner.run(IMAGES[:1]),
        lambda: matrix.scores(ones, 1, 1),
        lambda: scores.highest(1),
        lambda: viewer.run(IMAGES[0], [WHOLE], SIZE),
        lambda: backend.accelerator.head_product(maps[0]),
        lambda: backend.accelerator.viewer("trunk"),
        lambda: backend.load("trunk"),
    ):
        with pytest.raises(BackendError, match="closed"):
            use()


@pytest.mark.parametrize("call", ["cuMemAlloc", "cuMemcpyDtoDAsync"])
def test_the_matrix_keeps_its_rows_when_it_cannot_grow_and_refuses_misuse(tiny, jetson, call):
    matrix, ones, scale = TensorRtBackend(tiny).matrix(2), np.int8([1, 1]), np.float32([1])
    matrix.write(np.int64(1), np.int8([[3, 4]]), scale)
    jetson.fail(call, after=1)
    with pytest.raises(BackendError, match=call):
        matrix.write(5000, ones[None], scale)
    assert [part.tolist() for part in matrix.scores(ones, np.int64(2), 1).highest(2)] == [[1, 0], [7, 0]]
    with pytest.raises(ValueError, match="fewer have been written"):
        matrix.scores(ones, 5001, 1)
    with pytest.raises(ValueError, match="int8 vector of 2"):
        matrix.scores(ones.astype(np.float32), 1, 1)
    with pytest.raises(ValueError, match="scores of 2 rows"):
        matrix.scores(ones, 2, 1, matrix.scores(ones, 1, 1))
    with pytest.raises(ValueError, match="from row 0 on"):
        matrix.write(-1, ones[None], scale)


@pytest.mark.parametrize("kernel", SIGNATURES)
def test_a_kernel_that_disagrees_with_the_cpu_stops_the_build_and_the_back_end(tiny, machine, kernel):
    machine.idle_kernel = kernel
    with pytest.raises(BackendError, match="disagree with the CPU"):
        next(build_engines(tiny, force=True))
    with pytest.raises(BackendError, match="disagree with the CPU"):
        open_backend(tiny, "auto")
    assert not any(machine.leaks().values())


def test_a_back_end_that_runs_out_of_memory_at_any_point_leaves_nothing(tiny, jetson):
    for call in ("cuMemAlloc", "cuMemHostAlloc"):
        before = jetson.calls.count(call)
        TensorRtBackend(tiny).close()
        for after in range(jetson.calls.count(call) - before):
            jetson.fail(call, after=after)
            with pytest.raises(BackendError, match="injected fault"):
                TensorRtBackend(tiny)
            assert not any(jetson.leaks().values())


def test_both_networks_of_a_face_are_one_graph_launch_on_one_upload(tiny, machine):
    device = TensorRtBackend(tiny).accelerator
    viewer = device.viewer("occlusion", "trunk")
    machine.calls.clear()
    with device.holding(picture := IMAGES[0]):
        images, (covered, maps) = viewer.run(picture, [WHOLE] * 3, SIZE)  # this trunk takes one at a time
    assert machine.calls == ["cuMemcpyHtoDAsync", *["cuGraphLaunch", "cuStreamSynchronize"] * 3]
    assert (len(images), len(covered), len(maps)) == (3, 3, 3)
    with pytest.raises(BackendError, match=r"no engines of occlusion and trunk take images of size \(48, 48\)"):
        viewer.run(picture, [WHOLE], (48, 48))


@pytest.mark.parametrize("call", ["cuGraphLaunch", "cuStreamSynchronize"])
def test_a_failed_view_or_product_raises_instead_of_returning_the_last_result(tiny, machine, call):
    device = TensorRtBackend(tiny).accelerator
    viewer = device.viewer("trunk")
    [[face_map]] = viewer.run(IMAGES[0], [WHOLE], SIZE)[1]
    for use in (lambda: viewer.run(IMAGES[1], [WHOLE], SIZE), lambda: device.head_product(face_map)):
        machine.fail(call)
        with pytest.raises(BackendError, match=f"CUDA failed: {call}"):
            use()
    assert np.array_equal(viewer.run(IMAGES[1], [WHOLE], SIZE)[0], IMAGES[1:2])

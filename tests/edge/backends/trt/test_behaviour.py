"""The starter on TensorRT against ONNX Runtime: on the fakes, and with `pytest -m gpu` on a real GPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.backends import open_backend
from edge.backends.trt import engine_problems
from edge.backends.trt.gpu import open_gpu
from edge.backends.trt.plain import PlainTensorRtBackend
from edge.bundle.patterns import COMMON_PATTERNS
from edge.errors import BackendError
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.recognizer import Recognizer
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from export.engines import build_engines
from tests.fakes.gpu import fake_gpu

MACHINES = [
    pytest.param({"version": "10.3.0", "integrated": True}, id="fake Jetson"),
    pytest.param({"version": "11.1.0.106", "integrated": False}, id="fake discrete GPU"),
    pytest.param(None, id="real GPU", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=MACHINES)
def built(request, bundle, tmp_path_factory):
    with ExitStack() as stack:
        if request.param:
            stack.enter_context(fake_gpu(**request.param))
            folder = tmp_path_factory.mktemp("engines")
        else:
            try:
                open_gpu()
            except BackendError as error:
                pytest.skip(f"needs a GPU: {error}")
            # Real builds take minutes, so they are kept between runs.
            folder = os.environ.get("FACELATCH_ENGINES") or request.config.cache.mkdir("engines")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("FACELATCH_ENGINES", str(folder))
        yield list(build_engines(bundle))


@pytest.fixture(scope="module")
def backend(built, bundle):
    with closing(open_backend(bundle, "tensorrt")) as backend:
        yield backend


@pytest.fixture(scope="module")
def on_gpu(bundle, backend):
    return Analyzer(bundle, backend)


@pytest.fixture(scope="module")
def on_cpu(bundle):
    return Analyzer(bundle, open_backend(bundle, "cpu", threads=1, precision="float"))


@pytest.fixture(scope="module")
def crops(on_cpu):
    """Twenty different ones: each portrait, shifted a pixel at a time."""
    faces = [largest_face(on_cpu, picture) for picture in portraits().values()]
    return np.stack([np.roll(face.crop, shift, axis=1) for shift in range(10) for face in faces])


def largest_face(analyzer, picture):
    return analyzer.describe(picture, analyzer.find_in_photo(picture)[:1])[0]


def masked(analyzer, picture):
    left, top, width, height = analyzer.find_in_photo(picture)[0].box.astype(int)
    picture = picture.copy()
    picture[top + height * 11 // 20 : top + height, left : left + width] = (230, 200, 150)
    return picture


def test_every_engine_is_fp16_and_fresh(built, bundle, backend):
    assert {report.precision for report in built} == {"fp16"}
    assert {report.key.stage for report in built} == set(bundle.manifest.stages)
    assert engine_problems(bundle) == []
    assert backend.description.startswith("tensorrt (TensorRT ")


@pytest.mark.parametrize("count", [1, 3, 20])
def test_embeddings_agree_at_every_batch_size(on_gpu, on_cpu, crops, count):
    found, expected = on_gpu.maps(crops[:count]), on_cpu.maps(crops[:count])
    for pattern in COMMON_PATTERNS:
        assert (on_gpu.head.embed(found, pattern) * on_cpu.head.embed(expected, pattern)).sum(1).min() >= 0.999


def test_finds_the_same_faces_and_covered_blocks(on_gpu, on_cpu):
    for portrait in portraits().values():
        for picture in (portrait, masked(on_cpu, portrait)):
            found, expected = largest_face(on_gpu, picture), largest_face(on_cpu, picture)
            assert np.abs(found.detection.landmarks - expected.detection.landmarks).max() < 1
            assert np.abs(found.coverage - expected.coverage).max() < 0.05


def test_decides_as_the_cpu_does_on_a_gallery_that_the_cpu_made(built, bundle, on_cpu, tmp_path):
    (name, member), (_, stranger) = portraits().items()
    with Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space) as gallery:
        face_map = largest_face(on_cpu, member).map.reshape(bundle.manifest.map_shape)
        gallery.add_person(Person(name=name), [Template.from_map(face_map)])
    probes = [member[:, ::-1].copy(), masked(on_cpu, member), stranger, masked(on_cpu, stranger)]

    def decide(backend):
        with Recognizer(tmp_path / "gallery", backend=backend, threads=1, precision="float") as recognizer:
            return [recognizer.identify(probe)[0] for probe in probes]

    found, expected = decide("tensorrt"), decide("cpu")
    assert [match.reason for match in found] == [match.reason for match in expected]
    # The detector's rounding moves the crop too, so this is looser than the embeddings' own agreement.
    assert [match.score for match in found] == pytest.approx([match.score for match in expected], abs=0.02)
    assert [found[at].accepted for at in (0, 2, 3)] == [True, False, False]


def test_an_empty_doorway_does_not_repeat_the_last_visitor(on_gpu):
    for picture in portraits().values():
        assert on_gpu.find_in_frame(picture)
        assert on_gpu.find_in_frame(np.zeros_like(picture)) == []


def test_a_result_depends_on_its_own_image_only(backend, crops):
    trunk = backend.load("trunk")
    first = trunk.run(crops[:2])
    other = trunk.run(crops[2:6])
    assert not np.allclose(first, other[:2], atol=0.01)
    np.testing.assert_array_equal(trunk.run(crops[:2]), first)
    np.testing.assert_allclose(trunk.run(crops[1::-1]), first[::-1], atol=0.01 * np.abs(first).max())


def test_any_thread_may_use_it(backend, crops):
    trunk = backend.load("trunk")
    images = [crops[at : at + 1] for at in range(8)]
    expected = [trunk.run(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(trunk.run, images)), expected)
        matrix = pool.submit(backend.matrix, 4).result()
        matrix.write(0, np.int8([[1, 2, 3, 4]]))
        assert pool.submit(matrix.dot, np.int8([1, 1, 1, -1]), 1).result().tolist() == [2]
        pool.submit(matrix.close).result()


@settings(max_examples=25)
@given(
    columns=st.sampled_from([1, 100, 128, 256, 300, 512]),
    writes=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 300)), min_size=1, max_size=4),
)
def test_matrix_products_are_exact_as_it_grows(backend, columns, writes):
    random = np.random.default_rng(0)
    expected, count = np.zeros((900, columns), np.int64), 0
    with closing(backend.matrix(columns)) as matrix:
        for start, length in writes:
            rows = random.integers(-128, 128, (length, columns), np.int8)
            matrix.write(start, rows)
            expected[start : start + length] = rows
            count = max(count, start + length if length else 0)
            vector = random.integers(-128, 128, columns, np.int8)
            np.testing.assert_array_equal(matrix.dot(vector, count), expected[:count] @ vector)


def test_matrix_is_exact_at_the_extremes_and_at_size(backend):
    rows = np.random.default_rng(1).integers(-128, 128, (20_001, 512), np.int8)
    rows[0], rows[-1] = 127, -128
    with closing(backend.matrix(512)) as matrix:
        matrix.write(0, rows)
        products = matrix.dot(rows[-1], len(rows))
    assert products.dtype == np.float32
    np.testing.assert_array_equal(products, rows.sum(1) * -128)


def test_the_plain_pipeline_gives_the_same_results(bundle, backend, crops):
    rows = np.random.default_rng(2).integers(-128, 128, (50, 256), np.int8)
    with closing(PlainTensorRtBackend(bundle)) as plain:
        np.testing.assert_array_equal(plain.load("trunk").run(crops[:3]), backend.load("trunk").run(crops[:3]))
        matrix = plain.matrix(256)
        matrix.write(0, rows)
        np.testing.assert_array_equal(matrix.dot(rows[0], 50), rows.astype(int) @ rows[0])

"""The starter on TensorRT against ONNX Runtime: on the fakes, and with `pytest -m gpu` on a real GPU."""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import numpy as np
import pytest

from edge.backends import open_backend
from edge.backends.trt import engine_problems, runner
from edge.backends.trt.cache import EngineCache
from edge.backends.trt.gpu import open_gpu
from edge.backends.trt.plain import PlainTensorRtBackend
from edge.bundle.patterns import CLEAR, COMMON_PATTERNS, pattern_of
from edge.gallery.index import MaskedIndex
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.recognizer import Recognizer
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from export.engines import build_engines
from export.engines.int8 import QdqBackend
from facelatch_lab.bench import suite
from facelatch_lab.bench.scenes import scene_frames
from facelatch_lab.bench.timing import race


@pytest.fixture(scope="module")
def built(machine, request, bundle, tmp_path_factory):
    if machine:
        folder = tmp_path_factory.mktemp("engines")
    else:  # real builds take minutes, so they are kept between runs
        folder = os.environ.get("FACELATCH_ENGINES") or request.config.cache.mkdir("engines")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FACELATCH_ENGINES", str(folder))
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


def test_an_array_that_the_camera_refills_is_read_again(built, bundle, tmp_path):
    first, second = (cv2.resize(portrait, (400, 440)) for portrait in portraits().values())
    Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space).close()
    with Recognizer(tmp_path / "gallery", backend="tensorrt") as recognizer:
        [expected], frame = recognizer.identify_frame(second), first.copy()
        assert recognizer.identify_frame(frame)
        frame[:] = second
        assert np.array_equal(recognizer.identify_frame(frame)[0].face.map, expected.face.map)
        found = recognizer.analyzer.find_in_frame(frame)
        frame[:] = 0
        assert not recognizer.analyzer.describe(frame, found)[0].crop.any()


def test_a_crowd_in_a_large_photo_is_found_in_tiles_and_described_in_batches(on_gpu, on_cpu, crops):
    photo = np.full((1500, 2000, 3), 90, np.uint8)
    for number, crop in enumerate(crops[:18]):
        top, left = 100 + number // 6 * 500, 100 + number % 6 * 310
        photo[top : top + 112, left : left + 112] = crop
    detections = on_gpu.find_in_photo(photo)
    assert len(detections) == 18
    for found, expected in zip(on_gpu.describe(photo, detections), on_cpu.describe(photo, detections), strict=True):
        assert on_cpu.head.embed(found.map, CLEAR) @ on_cpu.head.embed(expected.map, CLEAR) > 0.998


def test_the_index_finds_what_the_cpus_does_under_any_mask_and_after_removals(bundle, backend, on_cpu, tmp_path):
    random, shape = np.random.default_rng(0), bundle.manifest.map_shape
    maps = random.standard_normal((300, *shape), np.float32)
    with Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space) as gallery:
        people = [Person(name=str(number)) for number in range(150)]
        with gallery.database.transaction(write=True):
            for person, pair in zip(people, maps.reshape(150, 2, *shape), strict=True):
                gallery.add_person(person, [Template.from_map(one) for one in pair])
        with (
            closing(MaskedIndex(gallery, bundle, on_cpu.head, backend)) as quick,
            closing(MaskedIndex(gallery, bundle, on_cpu.head, on_cpu.backend)) as usual,
        ):
            gallery.erase(people[0].id)
            for pattern in [*COMMON_PATTERNS, *[pattern_of([0, 3, 6])] * 5]:  # estimated at first, then indexed
                for probe in (maps[0], maps[7] + maps[9] / 2):
                    found, expected = quick.search(probe, pattern), usual.search(probe, pattern)
                    assert found.best.person_id == expected.best.person_id != people[0].id
                    assert found.best.score == pytest.approx(expected.best.score, abs=1e-3)
                    np.testing.assert_allclose(found.others, expected.others, atol=2e-3)


def test_the_benchmark_splits_a_frame_and_races_the_plain_pipeline(built, facelatch, monkeypatch):
    monkeypatch.setattr(suite, "race", functools.partial(race, turns=1))
    monkeypatch.setattr(runner, "TIMED_RUNS", 1)
    monkeypatch.setattr(suite, "scene_frames", lambda *args: scene_frames(*args)[:1])
    result = facelatch("bench", "--backend", "tensorrt", "--case", "enrolled-100", "--seconds", 0, "--json")
    line = json.loads(result.stdout)
    assert line["stages_ms"].keys() == {"detector", "occlusion", "trunk", "search", "other"}
    assert min(line["stages_ms"][stage] for stage in ("detector", "occlusion", "trunk")) > 0
    assert (line["faces"], line["peer"]) == (1, "the usual TensorRT pipeline")
    assert line["peers"][line["peer"]]["faces"] == 1 and line["outside_networks"] < 1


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
        matrix.write(0, np.int8([[1, 2, 3, 4]]), np.float32([1]))
        scores = pool.submit(matrix.scores, np.int8([1, 1, 1, -1]), 1, 1).result()
        assert pool.submit(scores.highest, 1).result()[1].tolist() == [2]
        pool.submit(matrix.close).result()


def test_the_plain_pipeline_gives_the_same_results(bundle, backend, crops):
    rows = np.random.default_rng(2).integers(-128, 128, (50, 256), np.int8)
    with closing(PlainTensorRtBackend(bundle)) as plain:
        assert plain.accelerator is None
        np.testing.assert_array_equal(plain.load("trunk").run(crops[:3]), backend.load("trunk").run(crops[:3]))
        matrix = plain.matrix(256)
        matrix.write(0, rows, np.ones(50, np.float32))
        places, products = matrix.scores(rows[0], 50, 1).highest(50)
        np.testing.assert_array_equal(products, rows[places].astype(int) @ rows[0])


def test_int8_engines_compute_the_bundles_qdq_graphs(built, bundle, crops):
    cache = EngineCache(bundle, open_gpu(), "int8")
    reports = build_engines(bundle, precision="int8")
    assert {report.key.stage for report in reports if report.precision == "int8"} == {"detector", "trunk"}
    assert len({cache.path(key) for key in cache.needed()} - {report.path for report in built}) == 8
    with closing(open_backend(bundle, "tensorrt", precision="int8")) as backend:
        found, expected = (Analyzer(bundle, one) for one in (backend, QdqBackend(bundle)))
        assert all(found.find_in_frame(portrait) for portrait in portraits().values())
        embeddings = [found.head.embed(analyzer.maps(crops[:4]), CLEAR) for analyzer in (found, expected)]
    assert np.multiply(*embeddings).sum(1).min() > 0.98

"""The kernels against OpenCV and NumPy: compiled for the host, and with `pytest -m gpu` on a real GPU."""

import cmath
import hashlib
import os
import shutil
import subprocess
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.backends.cpu_matrix import CpuMatrix
from edge.backends.scores import HostMatrix
from edge.backends.trt.checks import MAX_MEAN_PIXEL_ERROR, MAX_PIXEL_ERROR, check_kernels
from edge.backends.trt.gpu import KERNELS, open_gpu
from edge.backends.trt.head import GpuHead
from edge.backends.trt.matrix import GpuMatrix
from edge.backends.trt.sampler import Sampler
from edge.backends.trt.viewer import Viewing
from edge.backends.views import Box, Letterbox, draw_all
from edge.vision.alignment import TEMPLATE, aligned_view

NOISE = np.random.default_rng(0).integers(0, 256, (480, 641, 3), np.uint8)
SIZE = (112, 128)


@pytest.fixture(scope="module")
def sampler(machine):
    with closing(Sampler(open_gpu(), NOISE.size)) as sampler:
        yield sampler


@pytest.fixture(scope="module")
def draw(sampler):
    with closing(Viewing(open_gpu(), sampler, (2, *SIZE), [])) as viewing:
        yield lambda picture, *views: viewing.run(picture, views)[0]


def assert_drawn_alike(draw, picture, *views):
    errors = np.abs(draw(picture, *views).astype(int) - draw_all(picture, views, SIZE))
    assert errors.max() <= MAX_PIXEL_ERROR and errors.mean() <= MAX_MEAN_PIXEL_ERROR


def face_at(picture, x, y, scale, angle=0):
    points = (TEMPLATE - 56) @ [1, 1j] * cmath.rect(scale, angle) + complex(x, y)
    return aligned_view(picture, np.stack([points.real, points.imag], axis=1), SIZE)


def boxes(width, height):
    corners = st.tuples(st.integers(0, width - 1), st.integers(0, height - 1))
    return corners.flatmap(
        lambda at: st.builds(Box, *map(st.just, at), st.integers(1, width - at[0]), st.integers(1, height - at[1]))
    )


faces = st.tuples(st.floats(-200, 840), st.floats(-200, 680), st.floats(0.1, 12), st.floats(-3.2, 3.2))


def test_the_ptx_was_made_from_this_source():
    source = hashlib.sha256(KERNELS.with_suffix(".cu").read_bytes()).hexdigest()
    assert KERNELS.read_text().splitlines()[0].endswith(source), "run edge/backends/trt/compile-kernels"


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit's ptxas")
def test_the_ptx_assembles_for_orin_as_cuda_11_4_reads_it():
    assert ".version 7.4" in KERNELS.read_text().splitlines()
    result = subprocess.run(["ptxas", "-arch=sm_87", "-Werror", "-o", os.devnull, KERNELS], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_start_up_check_passes(machine):
    check_kernels(open_gpu())


@given(boxes(641, 480), boxes(128, 112))
def test_a_letterbox_is_drawn_as_opencv_draws_it(draw, source, target):
    assert_drawn_alike(draw, NOISE, Letterbox(source, target))


@given(faces, faces, st.booleans())
def test_faces_of_any_size_angle_and_place_are_drawn_as_opencv_draws_them(draw, one, other, mirrored):
    draw(255 - NOISE, Letterbox(Box.around(NOISE), Box(0, 0, 1, 1)))  # rows that are not uploaded again hold this
    assert_drawn_alike(draw, NOISE, face_at(NOISE, *one)._replace(mirrored=mirrored), face_at(NOISE, *other))


@pytest.mark.parametrize("picture", [NOISE[::-1, ::-1], NOISE[10:300, 20:99, ::-1], NOISE[:1, :1]])
def test_any_layout_of_array_is_read(draw, picture):
    assert_drawn_alike(draw, picture, Letterbox(Box.around(picture), Box(3, 4, 100, 90)))


@pytest.mark.parametrize("landmarks", [TEMPLATE * np.nan, TEMPLATE * 0, TEMPLATE + 1e12])
def test_senseless_landmarks_give_black(draw, landmarks):
    assert not draw(NOISE, aligned_view(NOISE, landmarks, SIZE)).any()


@pytest.mark.parametrize("source", [Box(-1, 0, 9, 9), Box(600, 0, 42, 9), Box(0, 480, 9, 1)])
def test_a_source_outside_the_picture_is_refused(draw, source):
    with pytest.raises(ValueError, match="outside the picture"):
        draw(NOISE, Letterbox(source, Box(0, 0, 9, 9)))


def free_gpu_memory():
    with (gpu := open_gpu()).current():
        return gpu.cuda.mem_get_info()[0]


def test_a_picture_beyond_the_buffer_is_drawn_by_opencv_and_takes_no_more_memory(machine, draw):
    huge, taken = cv2.resize(NOISE, (3000, 2000)), machine.leaks if machine else free_gpu_memory
    before = taken()
    views = Letterbox(Box.around(huge), Box(0, 9, 128, 85)), face_at(huge, 900, 800, 7)
    np.testing.assert_array_equal(draw(huge, *views), draw_all(huge, views, SIZE))
    assert taken() == before


def test_a_picture_is_reused_only_while_it_is_held_and_nothing_else_came_between(sampler, draw):
    picture, whole = NOISE.copy(), Letterbox(Box.around(NOISE), Box(0, 0, 128, 96))
    with sampler.holding(picture):
        assert_drawn_alike(draw, picture, face_at(picture, 300, 50, 0.5))
        assert_drawn_alike(draw, picture, whole)  # more rows than it had
        assert_drawn_alike(draw, 255 - picture, whole)
        assert_drawn_alike(draw, picture, whole)
        with sampler.holding(picture):
            picture[:] = 0  # a broken promise shows that there is no second upload
        assert draw(picture, whole).any()
    assert not draw(picture, whole).any()
    picture[:] = NOISE
    with sampler.holding(picture):
        assert_drawn_alike(draw, picture, whole)


@given(st.integers(1, 700), st.integers(1, 300))
def test_the_head_multiplies_as_numpy_does(machine, rows, columns):
    random = np.random.default_rng(0)
    weights, vector = random.standard_normal((rows, columns), np.float32), random.standard_normal(rows, np.float32)
    vector[1::3] = 0
    with closing(GpuHead(open_gpu(), np.asfortranarray(weights))) as head:
        np.testing.assert_allclose(head.product(vector), vector @ weights, atol=1e-4)
        vector[0] = np.nan
        assert np.isnan(head.product(vector)).all()


@settings(max_examples=25)
@given(
    columns=st.sampled_from([1, 100, 128, 256, 300, 512]),
    writes=st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 2000)), min_size=1, max_size=4),
    wanted=st.sampled_from([1, 33, 192, 1500, 5000]),
)
@pytest.mark.parametrize("place", ["gpu", "host"])
def test_the_highest_scores_are_exact_as_the_matrix_grows(machine, place, columns, writes, wanted):
    random = np.random.default_rng(0)
    rows, scales, count = np.zeros((5000, columns), np.int8), np.zeros(5000, np.float32), 0
    with closing(GpuMatrix(open_gpu(), columns) if place == "gpu" else HostMatrix(CpuMatrix(columns))) as matrix:
        for start, length in writes:
            written = slice(start, start + length)
            rows[written] = random.integers(-128, 128, (length, columns))
            scales[written] = random.choice([1, 0.5, np.nan], length)
            matrix.write(start, rows[written], scales[written])
            count = max(count, start + length if length else 0)
            one, other = random.integers(-64, 65, (2, columns), np.int8)
            places, found = matrix.scores(one, count, 2, matrix.scores(other, count, -1)).highest(wanted)
            expected = rows[:count] @ (2.0 * one - other) * scales[:count]
            np.testing.assert_array_equal(found, -np.sort(-expected[~np.isnan(expected)])[:wanted])
            np.testing.assert_array_equal(found, expected[places])
            assert len(set(places)) == len(places)


def test_a_search_of_100_000_is_exact_at_the_extremes(machine):
    rows = np.random.default_rng(1).integers(-128, 128, (100_001, 256), np.int8)
    rows[0], rows[-1] = 127, -128
    rows[5::1024][:40] = -127  # forty of the best in one group
    with closing(GpuMatrix(open_gpu(), 256)) as matrix:
        matrix.write(0, rows, np.ones(len(rows), np.float32))
        places, found = matrix.scores(rows[-1], len(rows), 1).highest(50)
    assert places[0] == 100_000
    np.testing.assert_array_equal(found, np.sort(rows.sum(1) * -128)[::-1][:50])

"""Compares each kernel with the CPU, on the GPU at hand. The pictures are noise, which shows the least slip."""

from contextlib import ExitStack, closing

import numpy as np
from numpy.random import Generator

from edge.backends.trt.gpu import Gpu
from edge.backends.trt.head import GpuHead
from edge.backends.trt.matrix import GpuMatrix
from edge.backends.trt.sampler import Sampler
from edge.backends.trt.viewer import Viewing
from edge.backends.views import Box, Letterbox, View, Warp, draw_all
from edge.errors import BackendError

# OpenCV rounds between its steps, and older releases warp on a grid of 1/32 pixel.
MAX_PIXEL_ERROR, MAX_MEAN_PIXEL_ERROR = 10, 1.5
VIEWS: list[View] = [
    Letterbox(Box(0, 0, 160, 120), Box(0, 3, 40, 30)),
    Letterbox(Box(90, 70, 50, 45), Box(2, 1, 37, 33)),
    Warp(Box(0, 0, 160, 120), 0, 0.7 + 0.2j, 4.3 - 60.6j),
    Warp(Box(8, 12, 148, 104), 2, 0.9 - 0.3j, -2.2 + 7.1j, mirrored=True),
]


def check_kernels(gpu: Gpu) -> None:
    """Raises BackendError if any disagrees."""
    for work, agrees in (("resizing and warping", _draws), ("the head", _multiplies), ("the search", _searches)):
        with ExitStack() as parts:
            if not agrees(gpu, parts, np.random.default_rng(0)):
                raise BackendError(
                    f"on {gpu.model}, facelatch's kernels for {work} disagree with the CPU; "
                    "update the NVIDIA driver, or pass `--backend cpu`"
                )


def _draws(gpu: Gpu, parts: ExitStack, random: Generator) -> bool:
    picture, size = random.integers(0, 256, (120, 160, 3), np.uint8), (35, 40)
    sampler = parts.enter_context(closing(Sampler(gpu, picture.size)))
    viewing = parts.enter_context(closing(Viewing(gpu, sampler, (len(VIEWS), *size), [])))
    errors = np.abs(viewing.run(picture, VIEWS)[0].astype(int) - draw_all(picture, VIEWS, size))
    return bool(errors.max() <= MAX_PIXEL_ERROR and errors.mean((1, 2, 3)).max() <= MAX_MEAN_PIXEL_ERROR)


def _multiplies(gpu: Gpu, parts: ExitStack, random: Generator) -> bool:
    weights = random.standard_normal((300, 70), np.float32)
    vector = random.standard_normal(300, np.float32) * (random.random(300) < 0.7)
    found = parts.enter_context(closing(GpuHead(gpu, weights))).product(vector)
    return np.allclose(found, vector @ weights, atol=1e-3)


def _searches(gpu: Gpu, parts: ExitStack, random: Generator) -> bool:
    rows, scales = random.integers(-128, 128, (2501, 200), np.int8), random.random(2501, np.float32)
    scales[::7] = np.nan
    matrix = parts.enter_context(closing(GpuMatrix(gpu, 200)))
    matrix.write(0, rows, scales)
    places, found = matrix.scores(rows[0], len(rows), 0.5, matrix.scores(rows[-1], len(rows), 2)).highest(33)
    expected = rows @ (0.5 * rows[0] + 2.0 * rows[-1]) * scales
    best = np.argsort(-expected)[:33]  # NaN sorts last
    return np.array_equal(places, best) and np.allclose(found, expected[best], rtol=1e-4)

"""Five-point alignment to the 112x112 ArcFace template."""

import math
from operator import mul

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.backends.views import Box, Warp, similarity_matrix

CROP = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# Bilinear sampling reads two source pixels across, so a face shrunk by more than this would alias.
MAX_SHRINK = 2.0
_FACE_CENTRE, _FACE_SIDE = 56 + 62j, 92  # of a detector's usual box, in the aligned face

# A point is x + iy, so a similarity is `turn * point + shift`. On five points, Python is quicker than NumPy.
_TARGET = [complex(x, y) for x, y in TEMPLATE.tolist()]
_TARGET_CENTRE = sum(_TARGET) / len(_TARGET)


def similarity(landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """The 2x3 least-squares similarity transform from picture pixels to aligned pixels."""
    return similarity_matrix(*_fit(landmarks))


def place_of(landmarks: NDArray[np.floating]) -> tuple[complex, float]:
    """A face's centre, x + iy, and its side. Unlike a box, they mean the same with any detector."""
    turn, shift = _fit(landmarks)
    return (_FACE_CENTRE - shift) / turn, _FACE_SIDE / abs(turn)


def to_picture(points: NDArray[np.floating], landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """Where points (..., 2) of the aligned face lie in the picture."""
    inverse = np.asarray(cv2.invertAffineTransform(similarity(landmarks)))
    return points @ inverse[:, :2].T + inverse[:, 2]


def align(picture: NDArray[np.uint8], landmarks: NDArray[np.floating], out: NDArray[np.uint8]) -> None:
    """Write the aligned face into the middle of `out`, 112x112 or larger. Outside the picture is black."""
    aligned_view(picture, landmarks, (out.shape[0], out.shape[1])).draw(picture, out)


def aligned_view(picture: NDArray[np.uint8], landmarks: NDArray[np.floating], size: tuple[int, int]) -> Warp:
    """What `align` draws, for an image of this height and width."""
    (height, width), whole = size, Box.around(picture)
    turn, shift = _fit(landmarks)
    shift += complex(width - CROP, height - CROP) / 2
    if 0 < abs(turn) < 1 / MAX_SHRINK:
        corners = [(complex(x, y) - shift) / turn for x in (-1, width) for y in (-1, height)]
        halvings = round(-math.log2(abs(turn)))
        source = _reduce(whole, corners, factor := 1 << halvings)
        if source.width and source.height:
            origin = complex(source.left, source.top) + (factor - 1) / 2 * (1 + 1j)  # the first cell's centre
            return Warp(source, halvings, turn * factor, shift + turn * origin)
    return Warp(whole, 0, turn, shift)


def _fit(landmarks: NDArray[np.floating]) -> tuple[complex, complex]:
    source = [complex(x, y) for x, y in landmarks.tolist()]
    centre = sum(source) / len(source)
    spread = [(point - centre).conjugate() for point in source]
    turn = sum(map(mul, spread, _TARGET)) / (sum(abs(point) ** 2 for point in spread) or math.nan)
    return turn, _TARGET_CENTRE - turn * centre


def _reduce(whole: Box, corners: list[complex], factor: int) -> Box:
    """The part of the picture around `corners`, in whole cells of `factor` pixels a side."""

    def span(places: list[float], size: int) -> tuple[int, int]:
        start = min(max(int(min(places)), 0), size)
        return start, (min(max(int(max(places)) + factor, 0), size) - start) // factor * factor

    left, width = span([corner.real for corner in corners], whole.width)
    top, height = span([corner.imag for corner in corners], whole.height)
    return Box(left, top, width, height)

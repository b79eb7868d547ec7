"""Five-point alignment to the 112x112 ArcFace template."""

import math
from operator import mul

import cv2
import numpy as np
from numpy.typing import NDArray

CROP = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# Bilinear sampling reads two source pixels across, so a face shrunk by more than this would alias.
MAX_SHRINK = 2.0

# A point is x + iy, so a similarity is `turn * point + shift`. On five points, Python is quicker than NumPy.
_TARGET = [complex(x, y) for x, y in TEMPLATE.tolist()]
_TARGET_CENTRE = sum(_TARGET) / len(_TARGET)


def similarity(landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """The 2x3 least-squares similarity transform from picture pixels to aligned pixels."""
    return _matrix(*_fit(landmarks))


def to_picture(points: NDArray[np.floating], landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """Where points (..., 2) of the aligned face lie in the picture."""
    inverse = np.asarray(cv2.invertAffineTransform(similarity(landmarks)))
    return points @ inverse[:, :2].T + inverse[:, 2]


def align(picture: NDArray[np.uint8], landmarks: NDArray[np.floating], out: NDArray[np.uint8]) -> None:
    """Write the aligned face into the middle of `out`, 112x112 or larger. Outside the picture is black."""
    height, width = out.shape[:2]
    turn, shift = _fit(landmarks)
    shift += complex(width - CROP, height - CROP) / 2
    if 0 < abs(turn) < 1 / MAX_SHRINK:
        corners = [(complex(x, y) - shift) / turn for x in (-1, width) for y in (-1, height)]
        picture, origin, factor = _reduce(picture, corners, round(-math.log2(abs(turn))))
        turn, shift = turn * factor, shift + turn * origin
    cv2.warpAffine(picture, _matrix(turn, shift), (width, height), dst=out)


def _fit(landmarks: NDArray[np.floating]) -> tuple[complex, complex]:
    source = [complex(x, y) for x, y in landmarks.tolist()]
    centre = sum(source) / len(source)
    spread = [(point - centre).conjugate() for point in source]
    turn = sum(map(mul, spread, _TARGET)) / (sum(abs(point) ** 2 for point in spread) or math.nan)
    return turn, _TARGET_CENTRE - turn * centre


def _matrix(turn: complex, shift: complex) -> NDArray[np.float64]:
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def _reduce(
    picture: NDArray[np.uint8], corners: list[complex], halvings: int
) -> tuple[NDArray[np.uint8], complex, int]:
    """Average the region around `corners` down by halves, which OpenCV does far quicker than by other factors.

    Also returns where the first new pixel's centre lay, and the factor.
    """
    factor = 1 << halvings

    def span(places: list[float], size: int) -> slice:
        start = min(max(int(min(places)), 0), size)
        return slice(start, start + (min(max(int(max(places)) + factor, 0), size) - start) // factor * factor)

    rows = span([corner.imag for corner in corners], picture.shape[0])
    columns = span([corner.real for corner in corners], picture.shape[1])
    region = picture[rows, columns]
    if not region.size:
        return picture, 0, 1
    for _ in range(halvings):
        region = np.asarray(cv2.resize(region, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return region, complex(columns.start, rows.start) + (factor - 1) / 2 * (1 + 1j), factor

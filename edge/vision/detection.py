"""Finds faces and their five landmarks."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Runner
from edge.bundle.manifest import DetectorSettings, Shape

CELL = 8
MAX_CANDIDATES = 256
MAX_OVERLAP = 0.4  # of the smaller box


@dataclass(frozen=True, eq=False)
class Detection:
    box: NDArray[np.float32]  # (4,) left, top, width, height, in picture pixels
    landmarks: NDArray[np.float32]  # (5, 2) x, y of the eyes, nose and mouth corners, from the picture's left
    confidence: float

    @property
    def area(self) -> float:
        return float(self.box[2] * self.box[3])

    @property
    def centre(self) -> NDArray[np.float32]:
        return self.box[:2] + self.box[2:] / 2


def decode_cells(cells: NDArray[np.float32], canvas: Shape, min_score: float) -> NDArray[np.float32]:
    """Read the starter detector's (15, H/8, W/8) cells."""
    heat = cells[0]
    peaks = (heat > np.log(min_score / (1 - min_score))) & (heat >= cv2.dilate(heat, np.ones((3, 3), np.uint8)))
    rows, columns = np.nonzero(peaks)
    values = cells[:, rows, columns].T
    sizes = CELL * np.exp(values[:, 1:3])
    origins = (np.stack([columns, rows], axis=1) + 0.5) * CELL
    points = origins[:, None] + values[:, 3:].reshape(-1, 6, 2) * np.sqrt(sizes.prod(1))[:, None, None]
    scores = 1 / (1 + np.exp(-values[:, :1]))
    return np.hstack([scores, points[:, 0] - sizes / 2, sizes, points[:, 1:].reshape(-1, 10)], dtype=np.float32)


# Each gives rows of score, box and five landmarks, in canvas coordinates where the first pixel's centre is 0.5.
DECODERS: dict[str, Callable[[NDArray[np.float32], Shape, float], NDArray[np.float32]]] = {"cells": decode_cells}


class Detector:
    def __init__(self, runner: Runner, settings: DetectorSettings, canvases: list[Shape]) -> None:
        self._runner, self._decode, self._min_score = runner, DECODERS[settings.decoder], settings.min_score
        self._canvases = {shape: np.zeros((1, *shape, 3), np.uint8) for shape in sorted(canvases, key=np.prod)}

    def detect(self, picture: NDArray[np.uint8]) -> list[Detection]:
        """One pass over the whole picture. Faces come largest first."""
        height, width = picture.shape[:2]
        canvas = max(self._canvases, key=lambda shape: min(shape[0] / height, shape[1] / width, 1))
        return self._scan(picture, canvas, min(canvas[0] / height, canvas[1] / width, 1))

    def _scan(self, picture: NDArray[np.uint8], shape: Shape, scale: float) -> list[Detection]:
        canvas = self._canvases[shape]
        size = np.array(picture.shape[1::-1])
        width, height = np.maximum((size * scale).round().astype(int), 1)
        left, top = (shape[1] - width) // 2, (shape[0] - height) // 2
        canvas.fill(0)
        canvas[0, top : top + height, left : left + width] = shrink(picture, width, height)
        rows = _suppress(self._decode(self._runner.run(canvas)[0], shape, self._min_score))
        points = rows[:, 1:].reshape(-1, 7, 2)
        points[:, (0, 2, 3, 4, 5, 6)] -= (left, top)
        points *= size / (width, height)
        faces = [
            Detection(face[:2].ravel(), face[2:] - 0.5, float(row[0])) for face, row in zip(points, rows, strict=True)
        ]
        return sorted(faces, key=lambda face: -face.area)


def shrink(picture: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """Resize without much aliasing. A bilinear halving is an exact average, and far quicker than INTER_AREA."""
    while picture.shape[1] > 2 * width:
        doublings = int(np.log2((picture.shape[1] - 1) / width))
        size = (width << doublings, height << doublings)
        picture = np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR), np.uint8)
    return np.asarray(cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)


def _suppress(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Keep the best of each group of overlapping boxes."""
    rows = rows[np.isfinite(rows).all(1)]
    if len(rows) < 2:
        return rows
    rows = rows[np.argsort(-rows[:, 0])[:MAX_CANDIDATES]]
    starts, ends, areas = rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5], rows[:, 3] * rows[:, 4]
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(2)
    clashes = shared > MAX_OVERLAP * np.minimum(areas[:, None], areas)
    kept: list[int] = []
    for index in range(len(rows)):
        if not clashes[index, kept].any():
            kept.append(index)
    return rows[kept]

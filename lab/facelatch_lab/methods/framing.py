"""The small grey pictures that the companion methods work on."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS
from edge.vision.alignment import CROP

Greys = NDArray[np.float32]  # (N, height, width), from 0 to 1
WINDOW = np.s_[20:112, 16:96]  # of an aligned face: brow to chin, and little background


@dataclass(frozen=True)
class Framing:
    width: int
    height: int
    cropped: bool = False  # pictures come cut to the face, all alike, and are used whole; else they are aligned faces

    def greys(self, pictures: Iterable[NDArray[np.uint8]]) -> Greys:
        greys = [self._fit(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)) for picture in pictures]
        return np.array(greys, np.float32).reshape(-1, self.height, self.width) / np.float32(255)

    def covered(self, pattern: int, geometry: BlockGeometry) -> NDArray[np.float32]:
        """(height, width): how far each pixel lies under a pattern. Blocks reach out to the cheeks and the chin."""
        rows, columns = ((np.arange(CROP) - start) // geometry.side for start in (geometry.top, geometry.left))
        blocks = (pattern >> np.arange(BLOCKS) & 1).reshape(3, 3)
        return self._fit(
            (blocks[np.ix_(rows.clip(0, 2), columns.clip(0, 2))] * (rows >= 0)[:, None]).astype(np.float32)
        )

    def _fit(self, plane: np.ndarray) -> np.ndarray:
        face = plane if self.cropped else plane[WINDOW]
        return cv2.resize(face, (self.width, self.height), interpolation=cv2.INTER_AREA)


def as_columns(greys: Greys) -> NDArray[np.float32]:
    return np.ascontiguousarray(greys.reshape(len(greys), greys.shape[1] * greys.shape[2]).T)

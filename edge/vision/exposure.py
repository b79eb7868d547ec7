"""Lifts dark pictures before the networks see them. They were trained on lit faces, and fail first on dark skin."""

import cv2
import numpy as np
from numpy.typing import NDArray

DIM, LIT = 70, 110  # grey levels: a face whose brightest tenth is under the first is lifted to the second
MOST_GAIN = 10
SHADOW, SHADOW_SHARE, SHADOW_GAIN = 40, 0.08, 5  # a grey level; how much of a picture must lie under it; their lift


def lit_faces(crops: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Aligned faces, (N, 112, 112, 3). If none is dark, the very same array."""
    levels = np.sort(crops[:, 28:108:8, 28:88:6].max(3).reshape(len(crops), -1))[:, -10].tolist()
    if min(levels, default=LIT) >= DIM:
        return crops
    gains = (min(LIT / max(level, 1), MOST_GAIN) if level < DIM else 1 for level in levels)
    return np.array([cv2.convertScaleAbs(crop, alpha=gain) for crop, gain in zip(crops, gains, strict=True)], np.uint8)


def lifted_shadows(picture: NDArray[np.uint8]) -> NDArray[np.uint8] | None:
    """A brighter copy, in which to look again for a face in the dark or against the light; None if little is dark."""
    sample = picture[:: max(len(picture) // 24, 1), :: max(picture.shape[1] // 32, 1), 1]
    if np.count_nonzero((sample > 0) & (sample < SHADOW)) < SHADOW_SHARE * sample.size:
        return None
    return np.asarray(cv2.convertScaleAbs(picture, alpha=SHADOW_GAIN), np.uint8)

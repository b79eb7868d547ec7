"""Camera frames made from the packaged portraits."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.samples import portraits, wearing
from edge.vision.analyzer import Analyzer

VARIATIONS = 8  # of each scene, so that no result can come from a cache of the last frame
LARGEST_FACE = 0.4  # of the frame's height


def scene_frames(analyzer: Analyzer, size: tuple[int, int], faces: int, masked: bool) -> list[NDArray[np.uint8]]:
    """Frames of (width, height) with `faces` faces in a grid, each frame shifted and lit a little differently."""
    width, height = size
    subjects = []
    for portrait in portraits().values():
        face = analyzer.find_in_photo(portrait)[0]
        subjects.append((wearing(portrait, face.landmarks, "mask") if masked else portrait, face))
    rng, per_side, frames = np.random.default_rng(0), math.ceil(math.sqrt(faces)), []
    for number in range(VARIATIONS):
        frame = np.asarray(cv2.resize(rng.integers(60, 200, (3, 4, 3), np.uint8), size), np.uint8)
        for place in range(faces):
            picture, face = subjects[(number + place) % len(subjects)]
            cell_width, cell_height = width // per_side, height // per_side
            side = min(LARGEST_FACE * height, 0.65 * cell_height)
            transform = cv2.getRotationMatrix2D(face.centre.tolist(), rng.uniform(-5, 5), side / face.side)
            transform[:, 2] = transform[:, 2] + (cell_width / 2, cell_height / 2) - face.centre + rng.uniform(-3, 3, 2)
            top, left = place // per_side * cell_height, place % per_side * cell_width
            cell = cv2.warpAffine(picture, transform, (cell_width, cell_height), borderMode=cv2.BORDER_REPLICATE)
            frame[top : top + cell_height, left : left + cell_width] = cv2.convertScaleAbs(
                cell, alpha=rng.uniform(0.85, 1.05)
            )
        frames.append(frame)
    return frames

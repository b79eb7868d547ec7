"""Public-domain portraits for the demo and for self-checks: NASA's of Eileen Collins, the US Navy's of Grace Hopper."""

from importlib.resources import files

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.vision.alignment import to_picture
from edge.vision.pictures import load_picture

FILES = {"Eileen Collins": "astronaut.png", "Grace Hopper": "grace_hopper.jpg"}

_LENS = [(22, 42), (37, 39), (52, 43), (52, 54), (47, 63), (36, 65), (26, 62), (22, 53)]
# Shapes in the aligned face's pixels, each with its BGR colour.
COVERS = {
    "mask": [
        (
            (225, 195, 145),
            [(17, 68), (42, 63), (56, 59), (70, 63), (95, 68), (88, 102), (70, 120), (42, 120), (24, 102)],
        ),
        *(((200, 168, 120), [(26, y), (56, y + 2), (86, y), (56, y + 3)]) for y in (76, 87, 98)),
    ],
    "sunglasses": [
        ((22, 18, 16), _LENS),
        ((22, 18, 16), [(112 - x, y) for x, y in _LENS]),
        ((10, 10, 10), [(14, 44), (98, 44), (98, 47), (14, 47)]),
    ],
    "scarf": [
        (
            (50, 40, 130),
            [(10, 76), (34, 80), (56, 77), (80, 81), (102, 76), (110, 112), (96, 140), (16, 140), (2, 112)],
        ),
        *(((38, 28, 96), [(10, y), (56, y + 7), (102, y), (56, y + 10)]) for y in (88, 102, 116)),
    ],
}


def portraits() -> dict[str, NDArray[np.uint8]]:
    """BGR pictures by name."""
    folder = files("facelatch_portraits")
    return {name: load_picture((folder / file).read_bytes()) for name, file in FILES.items()}


def wearing(picture: NDArray[np.uint8], landmarks: NDArray[np.float32], cover: str) -> NDArray[np.uint8]:
    """A copy of the picture with one of COVERS painted on the face."""
    altered = picture.copy()
    for colour, outline in COVERS[cover]:
        points = (to_picture(np.array(outline, float), landmarks) * 16).round().astype(np.int32)
        cv2.fillPoly(altered, [points], colour, cv2.LINE_AA, shift=4)
    return altered

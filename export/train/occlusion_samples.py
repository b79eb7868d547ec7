"""Training pairs for the occlusion network: drawn occluders with exact labels, and real ones with partial labels."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders import Occluders, paste
from export.occluders.shapes import SIZE, fill
from export.train.camera import Camera, crop_tightly, wobble
from export.train.fcn import SIDE
from export.train.outfits import Outfits

# How often a sample starts from each sort of real face, and how often that face is then given a drawn occluder.
_SORTS = {
    "clear": (0.32, 0.62),
    "varied": (0.6, 0.55),
    "hard": (0.05, 0.2),
    "harsh": (0.04, 0.5),
    "masked": (0.08, 0.1),
    "sunglasses": (0.07, 0.2),
}
_SHADOW_ALPHA = 128  # a layer that is fainter than this only shades the face


class Samples:
    """`faces` holds aligned faces by sort, as `read_faces` gives them."""

    def __init__(
        self, faces: Mapping[str, Sequence[np.ndarray]], occluders: Occluders, rng: Generator, layers: int
    ) -> None:
        self._faces = faces
        self._sorts = [sort for sort in _SORTS if faces.get(sort)]
        shares = np.array([_SORTS[sort][0] for sort in self._sorts])
        self._shares = shares / shares.sum()
        self._labels = {sort: partial_label(sort) for sort in self._sorts}
        self._outfits = Outfits(occluders, rng, layers)
        self._camera = Camera(rng, layers // 20 + 1, dims=True)

    def batch(self, rng: Generator, count: int, side: int = SIDE) -> tuple[np.ndarray, np.ndarray]:
        """Faces (N x 112 x 112 x 3), and their labels (N x side x side x 2: covered, known), all uint8."""
        faces, labels = zip(
            *(self._one(sort, rng) for sort in rng.choice(self._sorts, count, p=self._shares)), strict=True
        )
        return np.stack(faces), np.stack(
            [cv2.resize(label, (side, side), interpolation=cv2.INTER_AREA) for label in labels]
        )

    def _one(self, sort: str, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        face, label = self._faces[sort][int(rng.integers(len(self._faces[sort])))], self._labels[sort]
        for layer, is_cover in self._outfits.choose(face, rng, _SORTS[sort][1], spectacles=sort != "sunglasses"):
            face = paste(face, layer)
            if is_cover:
                alpha = cv2.threshold(cv2.extractChannel(layer, 3), _SHADOW_ALPHA, 255, cv2.THRESH_BINARY)[1]
                label = cv2.max(label, cv2.merge([alpha, alpha]))
        matrix = wobble(rng, 0.04)
        face = cv2.warpAffine(face, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
        label = cv2.warpAffine(label, matrix, (SIZE, SIZE), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        face = self._camera.degrade(face, rng)
        # The label stays: a border covers nothing, but a mask goes on behind it.
        return crop_tightly(face, rng) if rng.random() < 0.3 else face, label


def partial_label(sort: str) -> np.ndarray:
    """What a picture's label says of its pixels: where any mask or lens must be, and where none can be."""
    covered, unknown = np.zeros((2, SIZE, SIZE), np.uint8)
    if sort == "masked":
        covered = fill([(34, 82), (56, 77), (78, 82), (76, 100), (56, 105), (36, 100)])
        unknown[54:] = 255
        for eye in ((38, 52), (74, 52)):
            cv2.ellipse(unknown, eye, (12, 5), 0, 0, 360, (0,), -1)
    if sort == "sunglasses":
        unknown[34:74] = 255
        for eye in ((37, 53), (75, 53)):
            cv2.ellipse(covered, eye, (12, 9), 0, 0, 360, (255,), -1)
    return np.dstack([covered, covered | ~unknown])

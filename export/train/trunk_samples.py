"""Batches for the trunk: each face as the teacher sees it, and as a door might, bare and covered."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS
from edge.vision.occlusion import COVERED_SHARE, block_coverage
from export.faces import FaceSet
from export.occluders import paste
from export.occluders.shapes import SIZE
from export.train.camera import Camera, crop_tightly, wobble
from export.train.outfits import vary

_PIXELS = np.dstack(np.meshgrid(np.arange(SIZE), np.arange(SIZE))).astype(np.float32)


class TrunkSamples:
    """With `invent`, faces are blended and bent into people who do not exist, whom only a teacher can label."""

    def __init__(self, faces: FaceSet, covers: Sequence[np.ndarray], camera: Camera, *, invent: bool) -> None:
        self._faces, self._covers, self._camera, self._invent = faces, covers, camera, invent

    def batch(self, rng: Generator, count: int) -> tuple[np.ndarray, ...]:
        """RGB faces, their people, their views and covered blocks.

        The views are `count` bare ones and then, if there are covers, the first half again, covered.
        """
        chosen = rng.integers(len(self._faces), size=count)
        faces = [self._invented(index, rng) if self._invent else self._face(index, rng) for index in chosen]
        views = [self._photograph(_misalign(face, rng), rng) for face in faces]
        blocks = np.zeros((count // 2 if self._covers else 0, BLOCKS), bool)
        for face, covered in zip(faces, blocks, strict=False):
            layer = vary(self._covers, face, rng)
            views.append(self._photograph(paste(_misalign(face, rng), layer), rng))
            covered[:] = block_coverage(layer[None, ..., 3], BlockGeometry())[0] > 255 * COVERED_SHARE
        return np.stack(faces), self._faces.people[chosen], np.stack(views), blocks

    def _face(self, index: int, rng: Generator) -> np.ndarray:
        face = cv2.cvtColor(self._faces.crops[index], cv2.COLOR_BGR2RGB)
        return cv2.flip(face, 1) if rng.random() < 0.5 else face

    def _invented(self, index: int, rng: Generator) -> np.ndarray:
        face = self._face(index, rng)
        if rng.random() < 0.45:
            share = 0.5 + 0.5 * np.tanh(_field(rng, 4, 2) * rng.uniform(0, 2))
            face = cv2.blendLinear(face, self._face(int(rng.integers(len(self._faces))), rng), share, 1 - share)
        if rng.random() < 0.45:
            bent = _PIXELS + 1.7 * _field(rng, 6, 6, 2)
            face = cv2.remap(face, bent[..., 0], bent[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return face

    def _photograph(self, face: np.ndarray, rng: Generator) -> np.ndarray:
        face = self._camera.degrade(face, rng)
        return crop_tightly(face, rng) if rng.random() < 0.15 else face


def _field(rng: Generator, *shape: int) -> np.ndarray:
    """Smooth noise over a face."""
    return cv2.resize(rng.standard_normal(shape, np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _misalign(face: np.ndarray, rng: Generator) -> np.ndarray:
    matrix = wobble(rng, 0.02)
    # A teacher embeds a mirror image a little differently, so undo the mirroring.
    face = cv2.flip(face, 1) if matrix[0, 0] < 0 else face
    return cv2.warpAffine(face, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)

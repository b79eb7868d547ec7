"""Scenes for the detector, from pasted photos. Occluders go on after labelling, so landmarks stay true under them."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edge.vision.alignment import similarity
from export.occluders import paste
from export.train.camera import Camera
from export.train.photos import Photo

SLOTS = 6  # the most photos in a scene
_MIRRORED_ORDER = [0, 2, 1, 3, 5, 4]
_MARGIN = 16  # an occluder is continued this far past the aligned face, to reach under the chin
_HIDDEN_ALPHA = 140  # a face whose points later photos cover by more than this no longer counts


class SceneSamples:
    """`scenes` are RGB pictures with no face, and `camera` must be of the size `side`."""

    def __init__(
        self,
        photos: Sequence[Photo],
        scenes: Sequence[np.ndarray],
        covers: Sequence[np.ndarray],
        camera: Camera,
        side: int,
    ) -> None:
        self._photos, self._scenes, self._covers, self._camera, self._side = photos, scenes, covers, camera, side

    def batch(self, rng: Generator, count: int) -> tuple[np.ndarray, ...]:
        """RGB scenes, and for each slot: whether it shows a face, its size, and its six points as `Photo` has them."""
        return tuple(map(np.stack, zip(*(self._compose(rng) for _ in range(count)), strict=True)))

    def _compose(self, rng: Generator) -> tuple[np.ndarray, ...]:
        u, side = rng.uniform, self._side
        scene = self._scenery(rng, side, side)
        if rng.random() < 0.07:
            scene[:] = rng.integers(256, size=3) * (rng.random() < 0.7)
        present = np.zeros(SLOTS, bool)
        sizes, points = np.ones((SLOTS, 2), np.float32), np.zeros((SLOTS, 6, 2), np.float32)
        crowd, typical, has_large = u(-0.1, 1.1), u(2.9, 4.1), rng.random() < 0.35
        for slot in range(SLOTS):
            large = has_large and slot == SLOTS - 1
            if not large and rng.random() >= crowd:
                continue
            # Some are scenery, so that neither a pasted edge nor an occluder is a sign of a face.
            is_face = rng.random() < 0.7
            photo = self._cut_out(rng, is_face)
            across = math.exp(u(4.1, math.log(1.1 * side)) if large else typical + u(-0.35, 0.35))
            scale = across / math.sqrt(photo.size.prod())
            # At random places: on a fixed layout, the network learns that faces have no close neighbours.
            matrix = cv2.getRotationMatrix2D(tuple(photo.points[0]), rng.normal(0, 11.5), scale)
            matrix[:, 2] += side * (0.5 + u(-1, 1, 2) * (0.33 if large else 0.46)) - photo.points[0]
            sharp_enough = cv2.blur(photo.pixels, (int(1 / scale) | 1,) * 2) if scale < 0.5 else photo.pixels
            layer = cv2.warpAffine(sharp_enough, matrix, (side, side))
            scene = paste(scene, layer)
            columns, rows = points.round().astype(int).clip(0, side - 1).transpose(2, 0, 1)
            present &= layer[rows, columns, 3].mean(1) <= _HIDDEN_ALPHA
            present[slot], sizes[slot] = is_face, photo.size * scale
            points[slot] = photo.points @ matrix[:, :2].T + matrix[:, 2]
        return self._camera.degrade(scene, rng), present, sizes, points

    def _cut_out(self, rng: Generator, is_face: bool) -> Photo:
        """A photo in RGBA: maybe mirrored, occluded, and cut to its head or faded at its edges."""
        photo = self._photos[int(rng.integers(len(self._photos)))]
        (height, width), points = photo.pixels.shape[:2], photo.points
        pixels = photo.pixels if is_face else self._scenery(rng, width, height)
        if rng.random() < 0.5:
            pixels, points = cv2.flip(pixels, 1), points[_MIRRORED_ORDER] * (-1, 1) + (width - 1, 0)
        if rng.random() < 0.35:
            cover = self._covers[int(rng.integers(len(self._covers)))]
            cover = cv2.copyMakeBorder(cover, _MARGIN, _MARGIN, _MARGIN, _MARGIN, cv2.BORDER_REPLICATE)
            to_cover = similarity(points[1:])
            to_cover[:, 2] += _MARGIN
            flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            pixels = paste(pixels, cv2.warpAffine(cover, to_cover, (width, height), flags=flags))
        alpha = np.full((height, width), 255, np.uint8)
        if rng.random() < 0.4:
            radius = round(photo.size[1] * rng.uniform(0.6, 0.85))
            alpha[:] = cv2.blur(cv2.circle(alpha * 0, points[0].astype(int).tolist(), radius, (255,), -1), (5, 5))
        if rng.random() < 0.5:
            fade = cv2.blur(alpha, (21, 21), borderType=cv2.BORDER_CONSTANT)
            alpha[:] = cv2.addWeighted(fade, 2, fade, 0, -255)
        return Photo(np.dstack([pixels, alpha]), photo.size, points)

    def _scenery(self, rng: Generator, width: int, height: int) -> np.ndarray:
        scene = self._scenes[int(rng.integers(len(self._scenes)))]
        linear = (np.eye(2) + rng.normal(0, 0.3, (2, 2)) * (rng.random() < 0.5)) * (rng.choice([-1, 1]), 1)
        shift = rng.uniform(0.3, 0.7, 2) * scene.shape[1::-1] - linear @ (width / 2, height / 2)
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        matrix = np.column_stack([linear, shift])
        return cv2.warpAffine(scene, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REFLECT)

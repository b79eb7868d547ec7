"""Puts a shape and a surface, or a photographed cut-out, on an aligned face."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders import shapes, surfaces
from export.occluders.library import Split, read_cutouts, read_scenes
from export.occluders.shapes import SIZE

KINDS = ("mask", "scarf", "sunglasses", "object", "side")
PLEATED_SHARE = 0.6  # of drawn masks, which also get straps
HEADWEAR = ("cap", "headscarf")  # these lie outside the nine blocks


class Occluders:
    """Random occluders for 112x112 aligned faces. All chance comes from the caller's generator.

    With no folders everything is drawn. `split` picks a share of the cut-outs and scenes, no two of which overlap.
    `cutout_share` is how often a cut-out is used where there is one; `textures` adds RGB pictures of cloth.
    """

    def __init__(
        self,
        cutouts: Path | None = None,
        scenes: Path | None = None,
        split: Split = "train",
        *,
        cutout_share: float = 0.4,
        textures: Sequence[np.ndarray] = (),
    ) -> None:
        self._cutouts = read_cutouts(cutouts, split) if cutouts else {}
        self._textures = [*(read_scenes(scenes, split) if scenes else ()), *textures]
        self._cutout_share = cutout_share

    def cover(self, face: np.ndarray, kind: str, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a covered copy of a uint8 RGB face, and how much of each pixel is covered (float32, 0..1)."""
        if face.shape != (SIZE, SIZE, 3) or face.dtype != np.uint8:
            raise ValueError(f"expected a uint8 RGB face ({SIZE}, {SIZE}, 3), got {face.dtype} {face.shape}")
        layer = self.draw(kind, rng)
        return paste(face, layer), layer[..., 3] / np.float32(255)

    def draw(self, kind: str, rng: Generator) -> np.ndarray:
        """One occluder of a kind in KINDS, as a uint8 RGBA layer with straight alpha."""
        if kind not in KINDS:
            raise ValueError(f"unknown occluder {kind!r}; choose from {', '.join(KINDS)}")
        u = rng.uniform
        if kind == "sunglasses":
            return self._sunglasses(rng)
        if kind == "mask" and self._use_cutout("mask", rng):
            return self._place("mask", rng, (u(52, 60), u(86, 97)), (u(82, 104), u(58, 72)), u(-6, 6))
        if kind == "scarf" and self._use_cutout("scarf", rng):
            return self._place("scarf", rng, (56, u(60, 80) + 45), (u(105, 150), 96), u(-8, 8))
        if kind == "object" and self._use_cutout("object", rng):
            return self._place("object", rng, (u(25, 87), u(50, 102)), (u(42, 80), u(42, 80)), u(-60, 60))
        outline = {"mask": shapes.mask, "scarf": shapes.scarf, "object": shapes.blob, "side": shapes.side}[kind]
        colours, alpha = surfaces.cloth(rng, self._textures), outline(rng)
        if kind == "mask" and rng.random() < PLEATED_SHARE:
            colours, alpha = colours * surfaces.pleats(rng)[..., None], shapes.straps(alpha, rng)
        return _layer(colours, alpha, rng)

    def headwear(self, kind: str, rng: Generator) -> np.ndarray:
        """One of HEADWEAR as an RGBA layer, with the shadow that it throws on the face."""
        alpha = {"cap": shapes.cap, "headscarf": shapes.headscarf}[kind](rng)
        reach = rng.uniform(2, 12 if kind == "cap" else 4)
        below = cv2.warpAffine(alpha, np.array([[1, 0, 0], [0, 1, reach]]), (SIZE, SIZE))
        shadow = cv2.GaussianBlur(below, (0, 0), reach / 2) * rng.uniform(0, 0.48)  # too faint to count as cover
        colours = surfaces.cloth(rng, self._textures) * (alpha[..., None] / np.float32(255))
        return _layer(colours, np.maximum(alpha, shadow), rng)

    def spectacles(self, rng: Generator) -> np.ndarray:
        """Clear glasses, some faintly tinted or reflecting, as an RGBA layer. They are not occlusion."""
        u = rng.uniform
        if self._use_cutout("spectacles", rng):
            return self._place("spectacles", rng, (56, u(51, 55)), (u(74, 90), u(22, 32)), u(-3, 3))
        lenses = shapes.lenses(rng)
        rims = shapes.frame(lenses, rng)
        shine = surfaces.glints(rng)[..., 0] * (rng.random() < 0.6)
        glass = np.where(shine > 0.05, 255, u(60, 255))[..., None]
        colours = np.where(rims[..., None] > 64, surfaces.colour(rng) * u(0.1, 1), glass)
        return _layer(colours, np.maximum(rims, lenses * np.maximum(shine, u(0, 0.22))), rng)

    def has_cutouts(self, kind: str) -> bool:
        return bool(self._cutouts.get(kind))

    def _sunglasses(self, rng: Generator) -> np.ndarray:
        u = rng.uniform
        if self._use_cutout("sunglasses", rng):
            layer = self._place("sunglasses", rng, (u(54, 58), u(51, 55)), (u(76, 94), u(26, 36)), u(-3, 3))
            colours, alpha = layer[..., :3] * np.float32(u(0.25, 1)), layer[..., 3]
        else:
            lenses = shapes.lenses(rng)
            rims = shapes.frame(lenses, rng)
            rim_colour = surfaces.colour(rng) * (1 if rng.random() < 0.35 else 0.15)
            colours = np.where(rims[..., None] > 128, rim_colour, surfaces.lens(rng, self._textures))
            alpha = cv2.add(lenses, rims)
        if rng.random() < 0.55:
            colours = colours + (255 - colours) * surfaces.glints(rng)
        return _layer(colours, alpha, rng)

    def _use_cutout(self, kind: str, rng: Generator) -> bool:
        return self.has_cutouts(kind) and rng.random() < self._cutout_share

    def _place(
        self, kind: str, rng: Generator, centre: tuple[float, float], size: tuple[float, float], degrees: float
    ) -> np.ndarray:
        cutout = self._cutouts[kind][rng.integers(len(self._cutouts[kind]))]
        # Resampled with premultiplied alpha, or the colour of invisible pixels would outline it.
        cutout = cv2.cvtColor(cutout, cv2.COLOR_RGBA2mRGBA)
        cutout = cv2.resize(cutout, (round(size[0]), round(size[1])), interpolation=cv2.INTER_AREA)
        if rng.random() < 0.5:
            cutout = cv2.flip(cutout, 1)
        middle = size[0] / 2, size[1] / 2
        matrix = cv2.getRotationMatrix2D(middle, degrees, 1)
        matrix[:, 2] += np.subtract(centre, middle)
        layer = cv2.cvtColor(cv2.warpAffine(cutout, matrix, (SIZE, SIZE)), cv2.COLOR_mRGBA2RGBA)
        if rng.random() < 0.4:
            layer[..., :3] = layer[..., rng.permutation(3)] * rng.uniform(0.2, 1)
        return layer


def paste(face: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """A new picture: the RGBA layer over the RGB face."""
    alpha = cv2.extractChannel(layer, 3).astype(np.float32)
    return cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), face, alpha, 255 - alpha)


def _layer(colours: np.ndarray, alpha: np.ndarray, rng: Generator) -> np.ndarray:
    """Softened as a lens would, so that a sharp edge is not what gives an occluder away."""
    layer = np.dstack([colours.clip(0, 255).astype(np.uint8), alpha.astype(np.uint8)])
    return cv2.GaussianBlur(layer, (0, 0), rng.uniform(0.35, 1.1))

"""What occluders are made of: cloth and lenses, as float RGB in 0..255 over the whole aligned frame."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders.shapes import SIZE

_Y, _X = np.mgrid[:SIZE, :SIZE].astype(np.float32)
# White, black, surgical blue, grey, navy and beige: the last so that skin's colour alone does not mean "clear".
_COMMON_COLOURS = np.array([[235] * 3, [22] * 3, [150, 195, 230], [110] * 3, [30, 38, 70], [205, 165, 140]])


def colour(rng: Generator) -> np.ndarray:
    if rng.random() < 0.35:
        return rng.uniform(0, 255, 3).astype(np.float32)
    common = rng.choice(_COMMON_COLOURS, p=[0.25, 0.3, 0.13, 0.14, 0.1, 0.08])
    return (common * rng.uniform(0.7, 1.1) * rng.uniform(0.95, 1.05, 3)).astype(np.float32)


def waves(rng: Generator, across: int, down: int) -> np.ndarray:
    """Smooth noise of about unit size, with that many bumps each way."""
    return cv2.resize(rng.standard_normal((down, across), np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def cloth(rng: Generator, textures: Sequence[np.ndarray]) -> np.ndarray:
    """Plain, striped, checked, printed or photographed, then folded and shaded."""
    u, style = rng.uniform, rng.random()
    if textures and style < 0.35:
        surface = _patch(rng, textures)
        if style < 0.17:
            grey = surface.mean(axis=2, keepdims=True)
            surface = colour(rng) * (1 + (grey - grey.mean()) / 128 * u(0.2, 1))
    elif style < 0.7:
        surface = np.tile(colour(rng), (SIZE, SIZE, 1))
    else:
        surface = colour(rng) + _print(rng)[..., None] * (colour(rng) - colour(rng)) * np.float32(u(0.3, 1))
    folds = _turn(waves(rng, int(rng.integers(2, 6)), int(rng.integers(4, 26))), rng.normal(0, 20))
    bulge = 1 - u(0, 0.5) * ((_X - u(40, 72)) ** 2 + (_Y - u(65, 90)) ** 2 / 2) / 50**2
    weave = waves(rng, *[int(rng.integers(30, 100))] * 2) * u(0, 0.4) ** 2
    shade = bulge.clip(0.4, 1) * (1 + folds * u(0.1, 0.5) ** 2 + waves(rng, 3, 3) * u(0, 0.12) + weave)
    surface = surface * shade[..., None] + folds[..., None] * u(0, 4)
    if rng.random() < 0.15:  # a logo or a valve
        text, corner = "".join(map(chr, rng.integers(48, 91, rng.integers(1, 5)))), rng.integers((25, 82), (70, 104))
        marked = surface.clip(0, 255).astype(np.uint8)
        cv2.putText(marked, text, corner.tolist(), cv2.FONT_HERSHEY_SIMPLEX, u(0.3, 0.8), colour(rng).tolist(), 2)
        return marked.astype(np.float32)
    return surface


def pleats(rng: Generator) -> np.ndarray:
    """Shading, near one, of a mask's sagging pleats, or of the seam down a moulded one."""
    u = rng.uniform
    across = _X - u(46, 66)
    if rng.random() < 0.35:
        return 1 + u(-0.14, 0.14) * np.tanh(across / u(0.7, 6)) - u(0, 0.2) * np.exp(-(across**2))
    ramps = (_Y + across**2 * u(-0.004, 0.008) + waves(rng, 4, 4)) / u(7, 15) % 1
    return 1 - u(0.04, 0.3) * ramps ** u(1, 4)


def lens(rng: Generator, textures: Sequence[np.ndarray]) -> np.ndarray:
    """Mostly dark, sometimes mirrored, with a gradient and a reflection of the surroundings."""
    u = rng.uniform
    tint = u(0, 255, 3) * u(0.3, 1) if rng.random() < 0.18 else u(4, 55) * u(0.75, 1.25, 3)
    surface = tint.astype(np.float32) * (1 + (_Y[..., None] - 53) / 15 * u(-0.2, 0.5))
    reflection = _patch(rng, textures) if textures else waves(rng, 14, 14)[..., None].clip(0) * 120
    return surface + reflection * u(0, 0.7) ** 3


def glints(rng: Generator) -> np.ndarray:
    """Lamps and windows as both lenses reflect them, as 0..1 strength."""
    shine = np.zeros((SIZE, SIZE), np.uint8)
    for _ in range(rng.integers(1, 4)):
        x, y, gap = rng.integers((26, 44, 32), (48, 61, 44)).tolist()
        axes, angle = rng.integers(1, (6, 4)).tolist(), rng.uniform(0, 180)
        for centre in ((x, y), (x + gap, y)):
            cv2.ellipse(shine, centre, axes, angle, 0, 360, (rng.uniform(40, 255),), -1)
    return cv2.GaussianBlur(shine, (0, 0), rng.uniform(0.4, 1.4))[..., None] / np.float32(255)


def _patch(rng: Generator, textures: Sequence[np.ndarray]) -> np.ndarray:
    texture = textures[int(rng.integers(len(textures)))]
    side = max(1, int(min(texture.shape[:2]) * rng.uniform(0.15, 1)))
    top, left = (rng.integers(length - side + 1) for length in texture.shape[:2])
    return cv2.resize(texture[top : top + side, left : left + side], (SIZE, SIZE)).astype(np.float32)


def _print(rng: Generator) -> np.ndarray:
    style, pitch = rng.random(), rng.uniform(0.15, 1.3)
    if style < 0.5:
        return (waves(rng, *[int(rng.integers(6, 45))] * 2) * 4 - rng.uniform(0, 4)).clip(0, 1)
    stripes = (np.sin(_Y * pitch + waves(rng, 3, 3)) * 3).clip(0, 1)
    return _turn(stripes if style < 0.75 else (stripes + stripes.T) / 2, rng.uniform(0, 180))


def _turn(field: np.ndarray, degrees: float) -> np.ndarray:
    matrix = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), degrees, 1)
    return cv2.warpAffine(field, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)

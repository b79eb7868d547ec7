"""What light, a cheap camera and a tight crop do to an aligned face. In 8 bits, so that one core keeps up."""

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders.shapes import SIZE, fill
from export.occluders.surfaces import waves

_UNIT_GAIN = 100  # light fields are stored as bytes
_LEVELS = np.linspace(0, 1, 256)
_LUMA = np.array([[0.299, 0.587, 0.114]] * 3)


class Camera:
    """Holds fields of light and noise, which are slow to make and quick to apply."""

    def __init__(self, rng: Generator, variety: int = 600, size: int = SIZE, *, dims: bool = False) -> None:
        """`dims` adds very dim light, which the starter's trunk and detector were trained without."""
        self._size, self._dims = size, dims
        self._lights = [cv2.resize(_light(rng), (size, size)) for _ in range(variety)]
        self._noise = rng.normal(128, 24, (2 * size, 2 * size, 3)).clip(0, 255).astype(np.uint8)

    def degrade(self, face: np.ndarray, rng: Generator) -> np.ndarray:
        """Change a uint8 RGB face in ways that cover nothing and move nothing."""
        u, size = rng.uniform, self._size
        light, tone, blur, noise, jpeg = rng.random(5) < (0.4, 0.7, 0.2, 0.2, 0.2)
        if light:
            face = cv2.multiply(face, self._lights[rng.integers(len(self._lights))], scale=1 / _UNIT_GAIN)
        if tone:
            black, gain = u(0, 0.6) ** 3, np.exp(u(-0.6, 0.4))
            curve = black + (1 - black) * (gain * _LEVELS ** np.exp(u(-0.45, 0.45))).clip(0, 1)
            face = cv2.LUT(face, (curve * 255).astype(np.uint8))
        if blur:
            side = int(u(26, 80) * size / SIZE)
            face = cv2.resize(cv2.resize(cv2.blur(face, (3, 3)), (side, side)), (size, size))
        if noise:
            (top, left), strength = rng.integers(size, size=2), u(0.05, 0.35)
            face = cv2.addWeighted(
                face, 1, self._noise[top : top + size, left : left + size], strength, -128 * strength
            )
        if rng.random() < 0.25:
            face = cv2.cvtColor(cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        elif tone:
            face = cv2.transform(face, (_LUMA + (np.eye(3) - _LUMA) * u(0.4, 1.3)) * u(0.86, 1.14, (3, 1)))
        if self._dims and rng.random() < 0.12:  # few grey levels, and the sensor's noise among them
            (top, left), grain = rng.integers(size, size=2), u(0, 0.1)
            face = cv2.addWeighted(
                face, u(0.1, 0.4), self._noise[top : top + size, left : left + size], grain, -128 * grain
            )
        if jpeg:
            packed = cv2.imencode(".jpg", face, [cv2.IMWRITE_JPEG_QUALITY, int(u(25, 85))])[1]
            face = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
        return face


def wobble(rng: Generator, amount: float) -> np.ndarray:
    """A 2x3 map near the identity, mirrored half the time: what wrong landmarks do to an alignment."""
    linear = (np.eye(2) + rng.normal(0, amount, (2, 2))) * np.exp(rng.normal(0, amount))
    if rng.random() < 0.5:
        linear[:, 0] *= -1
    centre = np.array([(SIZE - 1) / 2, 70])
    return np.column_stack([linear, centre - linear @ centre + rng.normal(0, amount * 50, 2)])


def crop_tightly(face: np.ndarray, rng: Generator) -> np.ndarray:
    """Blacken what lies outside a tilted box, as aligning a tight crop does."""
    left, top, right, bottom = rng.uniform((-4, -8, 84, 99), (28, 38, 116, 128))
    box = ((left + right) / 2, (top + bottom) / 2), (right - left, bottom - top), rng.normal(0, 6)
    inside = cv2.cvtColor(fill(cv2.boxPoints(box)), cv2.COLOR_GRAY2RGB)
    return cv2.multiply(face, inside, scale=1 / 255)


def _light(rng: Generator) -> np.ndarray:
    """Uneven light, light from one side with a hard edge near the nose, or the shadow of a brim."""
    u, style = rng.uniform, rng.random()
    y, x = np.mgrid[:SIZE, :SIZE]
    gain = np.exp(waves(rng, 3, 2) * u(0.1, 0.4))
    if style < 0.55:
        if style < 0.4:
            depth = (x - u(40, 72) + (y - 70) * rng.normal(0, 0.25)) * rng.choice([-1, 1])
        else:
            depth = u(40, 75) - y + (x - 56) * rng.normal(0, 0.15)
        shadow = 0.5 + 0.5 * np.tanh((depth + waves(rng, 6, 6) * u(0, 5)) / u(1.5, 22))
        gain = gain * (u(1, 1.7) * (1 - shadow) + u(0.2, 0.7) * shadow)
    return cv2.cvtColor((gain * _UNIT_GAIN).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)

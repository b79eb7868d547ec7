"""Outlines of things worn on a face, as 0..255 alpha in the aligned frame (eyes at y = 52, mouth at y = 92)."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

SIZE = 112
_SUBPIXEL_BITS = 3


def fill(points: ArrayLike) -> np.ndarray:
    alpha = np.zeros((SIZE, SIZE), np.uint8)
    corners = np.round(np.asarray(points) * 2**_SUBPIXEL_BITS).astype(np.int32)
    return cv2.fillPoly(alpha, [corners], (255,), cv2.LINE_AA, _SUBPIXEL_BITS)


def rounded(points: ArrayLike) -> np.ndarray:
    """Chaikin's corner cutting, twice."""
    outline = np.asarray(points, float)
    for _ in range(2):
        step = np.roll(outline, -1, axis=0) - outline
        outline = np.stack([outline + step / 4, outline + step * 3 / 4], axis=1).reshape(-1, 2)
    return outline


def mask(rng: Generator) -> np.ndarray:
    """Worn over the nose or, one time in five, under it."""
    u = rng.uniform
    top = u(74, 82) if rng.random() < 0.2 else u(54, 68)
    turn = rng.normal(0, 5)
    left, right, nose, chin = u(6, 22) + turn, u(90, 106) + turn, u(52, 60), u(110, 130)
    cheek = top + u(0, 15)
    upper = [(left, cheek + u(-3, 3)), (nose - 16, (top + cheek) / 2), (nose, top - 2), (nose + 16, (top + cheek) / 2)]
    lower = [(right - u(0, 8), 98), (u(72, 86), chin), (u(26, 40), chin), (left + u(0, 8), 98)]
    return fill(rounded([upper[0], *upper, *[(right, cheek + u(-3, 3))] * 2, *lower]))


def scarf(rng: Generator) -> np.ndarray:
    across = np.linspace(-20, 132, 9)
    offset = (across - 56) / 56
    edge = rng.uniform(62, 86) + rng.uniform(-10, 16) * offset**2 + rng.normal(0, 3) * offset + rng.normal(0, 1.5, 9)
    return fill(rounded([*zip(across, edge, strict=True), (132, 150), (-20, 150)]))


def lenses(rng: Generator) -> np.ndarray:
    """A pair of superellipses, from round to boxy, some drooping outwards like an aviator's."""
    u = rng.uniform
    half_width, half_height, squareness, droop = u(13.5, 18), u(9.5, 15), u(0.5, 1), u(-0.15, 0.25)
    angle = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    x, y = (np.sign(wave) * np.abs(wave) ** squareness for wave in (np.cos(angle), np.sin(angle)))
    outwards = u(1, 4.5) + half_width * (1 + x * (1 - u(0, 0.2) * y))
    down = u(51, 55.5) + half_height * (y + droop * x * (y > 0) * y)
    return fill(np.c_[56 - outwards, down]) | fill(np.c_[56 + outwards, down])


def frame(lens_alpha: np.ndarray, rng: Generator) -> np.ndarray:
    """The rims, bridge and arms around a pair of lenses."""
    thickness, level = int(rng.integers(1, 4)), int(rng.integers(45, 52))
    alpha = cv2.dilate(lens_alpha, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (thickness + 1,) * 2))
    ends = (int(rng.integers(8, 22)), level), (int(rng.integers(90, 104)), level)
    return cv2.subtract(cv2.line(alpha, *ends, (255,), thickness, cv2.LINE_AA), lens_alpha)


def cap(rng: Generator) -> np.ndarray:
    """A cap, a hat or a helmet: from high on the forehead down to the eyebrows, with its edge arched or drooping."""
    across = np.linspace(-20, 132, 9)
    offset = (across - 56 - rng.normal(0, 6)) / 56
    edge = rng.uniform(18, 46) + rng.uniform(-8, 16) * offset**2 + rng.normal(0, 2) * offset
    dome = np.zeros((SIZE, SIZE), np.uint8)
    cv2.ellipse(dome, (56, 50), (int(rng.uniform(46, 72)), 70), 0, 0, 360, (255,), -1, cv2.LINE_AA)
    return np.minimum(fill(rounded([*zip(across, edge, strict=True), (132, -40), (-20, -40)])), dome)


def headscarf(rng: Generator) -> np.ndarray:
    """Everything but an opening for the face."""
    u, turn = rng.uniform, rng.normal(0, 3)
    top, half_width, chin = u(8, 36), u(33, 43), u(112, 126)
    half = [(u(8, 24), top), (half_width, 48), (half_width, 84), (u(14, 24), chin)]
    opening = [(56 + turn + x, y) for x, y in half] + [(56 + turn - x, y) for x, y in reversed(half)]
    return 255 - fill(rounded(opening))


def straps(mask_alpha: np.ndarray, rng: Generator) -> np.ndarray:
    """A mask's outline with loops that run from its upper corners to the ears."""
    rows, columns = np.nonzero(mask_alpha > 128)
    alpha, ears = mask_alpha.copy(), int(rng.integers(48, 62))
    for corner, outwards in (((rows + 2 * columns).argmin(), -12), ((rows - 2 * columns).argmin(), 12)):
        start = int(columns[corner]), int(rows[corner])
        cv2.line(alpha, start, (start[0] + outwards, ears), (255,), 1, cv2.LINE_AA)
    return alpha


def blob(rng: Generator) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, rng.integers(4, 11), endpoint=False) + rng.uniform(0, np.pi)
    radius = rng.uniform(17, 36) * rng.uniform(0.7, 1.3, len(angle))
    points = np.c_[np.cos(angle), np.sin(angle)] * radius[:, None] + rng.uniform((25, 45), (87, 102))
    return fill(rounded(points) if rng.random() < 0.6 else points)


def side(rng: Generator) -> np.ndarray:
    """A door's edge, a book or a shoulder, across the left or right of the face."""
    alpha = fill([(-1, -1), (rng.uniform(36, 58), -1), (rng.uniform(36, 58), SIZE), (-1, SIZE)])
    return cv2.flip(alpha, 1) if rng.random() < 0.5 else alpha

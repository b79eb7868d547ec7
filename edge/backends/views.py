"""The two ways in which a network's input is cut from a picture. A GPU must draw them as OpenCV does here."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def around(cls, picture: NDArray[np.uint8]) -> "Box":
        return cls(0, 0, picture.shape[1], picture.shape[0])

    def of(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return picture[self.top : self.top + self.height, self.left : self.left + self.width]


class Letterbox(NamedTuple):
    """A part of the picture, resized to a part of a black image."""

    source: Box
    target: Box

    def draw(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        out.fill(0)
        shrink(self.source.of(picture), self.target.width, self.target.height, self.target.of(out))


class Warp(NamedTuple):
    """A part of the picture, averaged down by halves; its point x + iy then goes to `turn * point + shift`."""

    source: Box  # its sides are multiples of 2 ** halvings
    halvings: int  # OpenCV averages by halves far quicker than by other factors
    turn: complex
    shift: complex
    mirrored: bool = False

    def draw(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        region = self.source.of(picture)
        for _ in range(self.halvings):
            region = np.asarray(cv2.resize(region, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
        cv2.warpAffine(region, similarity_matrix(self.turn, self.shift), out.shape[1::-1], dst=out)
        if self.mirrored:
            out[:] = out[:, ::-1]


View = Letterbox | Warp


def draw_all(picture: NDArray[np.uint8], views: Sequence[View], size: tuple[int, int]) -> NDArray[np.uint8]:
    images = np.empty((len(views), *size, 3), np.uint8)
    for view, image in zip(views, images, strict=True):
        view.draw(picture, image)
    return images


def shrink(
    picture: NDArray[np.uint8], width: int, height: int, out: NDArray[np.uint8] | None = None
) -> NDArray[np.uint8]:
    """Resize with up to sixteen samples a pixel. Two bilinear steps are far quicker than INTER_AREA."""
    if takes_two_steps(picture.shape[1], width):
        picture = np.asarray(cv2.resize(picture, (2 * width, 2 * height)), np.uint8)
    return np.asarray(cv2.resize(picture, (width, height), out), np.uint8)


def takes_two_steps(width: int, new_width: int) -> bool:
    return width > 2 * new_width


def similarity_matrix(turn: complex, shift: complex) -> NDArray[np.float64]:
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])

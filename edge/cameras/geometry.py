"""Undoes what a camera does to a picture's shape: pixels that are not square, a fisheye lens, and a turned mounting."""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from edge.cameras.base import Image
from edge.cameras.settings import LEAST_ASPECT, CameraSettings

_QUARTER_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def pixel_aspect(capture: cv2.VideoCapture, settings: CameraSettings) -> float:
    """A pixel's width over its height in the frames of this capture: the setting, or else what the stream declares."""
    if settings.pixel_aspect:
        return settings.pixel_aspect
    width, height = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if not (width > 0 and height > 0 and LEAST_ASPECT <= width / height <= 1 / LEAST_ASPECT):
        return 1.0
    turned = capture.get(cv2.CAP_PROP_ORIENTATION_AUTO) > 0 and capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
    return height / width if turned else width / height


def with_square_pixels(image: Any, aspect: float) -> Image:
    """It stretches the short way, so that no detail is lost."""
    if math.isclose(aspect, 1, abs_tol=0.01):
        return image
    return cv2.resize(image, None, fx=max(aspect, 1), fy=max(1 / aspect, 1))


def straightened(image: Image, settings: CameraSettings) -> Image:
    """The lens and the mounting, for a picture whose pixels are square."""
    if settings.fisheye_degrees:
        maps = _fisheye_maps(*image.shape[:2], settings.fisheye_degrees, settings.view_degrees)
        image = cv2.remap(image, *maps, cv2.INTER_LINEAR)  # type: ignore[assignment]
    return turned(image, settings.rotation)


def turned(image: Any, clockwise_degrees: float) -> Image:
    """Past the nearest quarter turn the picture keeps its size, and loses its corners."""
    quarters = round(clockwise_degrees / 90) * 90
    if quarters % 360:
        image = cv2.rotate(image, _QUARTER_TURNS[quarters % 360])
    if rest := clockwise_degrees - quarters:
        height, width = image.shape[:2]
        image = cv2.warpAffine(image, cv2.getRotationMatrix2D((width / 2, height / 2), -rest, 1), (width, height))
    return image


@lru_cache(maxsize=2)
def _fisheye_maps(height: int, width: int, lens_degrees: float, view_degrees: float | None) -> tuple[Any, Any]:
    """Where each new pixel lies in an equidistant fisheye's picture.

    A flat view stretches heads at its edge, so the whole lens is redrawn stereographically, which keeps small shapes.
    """
    ys, xs = np.mgrid[:height, :width].astype(np.float32)
    xs, ys = xs - (width - 1) / 2, ys - (height - 1) / 2
    radius = np.maximum(np.hypot(xs, ys), 1e-3) / (width / 2)  # 1 at the left and right edges
    half_lens = math.radians(lens_degrees) / 2
    if view_degrees:
        off_axis = np.arctan(radius * math.tan(math.radians(view_degrees) / 2))
    else:
        off_axis = 2 * np.arctan(radius * math.tan(half_lens / 2))
    scale = (off_axis / half_lens / radius).astype(np.float32)
    return cv2.convertMaps(xs * scale + (width - 1) / 2, ys * scale + (height - 1) / 2, cv2.CV_16SC2)

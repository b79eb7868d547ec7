"""Puts a picture where the GPU can read it, and describes views of it to the kernel `draw_views`."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.gpu import Gpu
from edge.backends.trt.part import Part
from edge.backends.views import Box, Letterbox, View, Warp, draw_all, takes_two_steps

MAX_PICTURE_BYTES = 2560 * 1600 * 3  # OpenCV draws the views of a larger picture, as it reads only a part of it
RECORD = struct.Struct("<Q10i6f")  # `View` in kernels.cu; all zeros draws black


class _Sampling(NamedTuple):
    source: Box  # the kernel reads no pixel outside it
    factor: int
    taps: int
    clamps: bool
    target: Box
    matrix: Sequence[float]


class Sampler(Part):
    """The picture is copied anew for every call, unless it is being held: callers may refill one array."""

    def __init__(self, gpu: Gpu, capacity: int = MAX_PICTURE_BYTES) -> None:
        super().__init__(gpu)
        self._held: NDArray[np.uint8] | None = None
        self._resident = range(0)  # the held picture's rows that the GPU has
        with self._making():
            self._frame = self._buffer((capacity,), np.uint8)  # every view reads it anew

    @contextmanager
    def holding(self, picture: NDArray[np.uint8]) -> Iterator[None]:
        if picture is self._held:
            yield
            return
        self._held, self._resident = picture, range(0)
        try:
            yield
        finally:
            self._held = None

    def enqueue(self, picture: NDArray[np.uint8], views: Sequence[View], size: tuple[int, int]) -> bytes:
        """Queue the upload of the rows that the views read, and return their records."""
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
            raise ValueError(f"expected a uint8 BGR picture, got {picture.dtype} {picture.shape}")
        height, width = size
        if picture.size > len(self._frame.host):
            picture, whole = draw_all(picture, views, size).reshape(-1, width, 3), Box(0, 0, width, height)
            views = [Letterbox(whole._replace(top=top), whole) for top in range(0, len(picture), height)]
        samplings = [_resizing(view) if isinstance(view, Letterbox) else _warping(view, size) for view in views]
        sources = [sampling.source for sampling in samplings]
        if any(min(box) < 0 or box.of(picture).shape[:2] != (box.height, box.width) for box in sources):
            raise ValueError(f"a view's source lies outside the picture of shape {picture.shape}")
        self._upload(picture, min(box.top for box in sources), max(box.top + box.height for box in sources))
        return b"".join(self._pack(sampling, 3 * picture.shape[1]) for sampling in samplings)

    def _upload(self, picture: NDArray[np.uint8], top: int, bottom: int) -> None:
        is_held, pitch = picture is self._held, 3 * picture.shape[1]
        if top == bottom or (is_held and top in self._resident and bottom - 1 in self._resident):
            return
        self._resident = range(0)
        self._frame.host[top * pitch : bottom * pitch].reshape(bottom - top, -1, 3)[:] = picture[top:bottom]
        self._frame.upload(top * pitch, bottom * pitch)
        if is_held:
            self._resident = range(top, bottom)

    def _pack(self, sampling: _Sampling, pitch: int) -> bytes:
        source, factor, taps, clamps, (left, top, width, height), matrix = sampling
        first = self._frame.address + source.top * pitch + 3 * source.left
        cells = source.width // factor, source.height // factor
        return RECORD.pack(first, pitch, factor, *cells, taps, clamps, left, top, left + width, top + height, *matrix)


def _resizing(view: Letterbox) -> _Sampling:
    source, target = view
    across, down = source.width / target.width, source.height / target.height
    matrix = (across, 0, (0.5 - target.left) * across - 0.5, 0, down, (0.5 - target.top) * down - 0.5)
    return _Sampling(source, 1, 2 if takes_two_steps(source.width, target.width) else 1, True, target, matrix)


def _warping(view: Warp, size: tuple[int, int]) -> _Sampling:
    (height, width), source, factor = size, view.source, 1 << view.halvings
    across = 1 / (view.turn or complex(math.nan))  # a step along the image's rows, among the source's cells
    down, origin = 1j * across, -view.shift * across
    if view.mirrored:
        across, origin = -across, origin + (width - 1) * across
    if not all(abs(part) < 1e9 for part in (across, origin)):  # landmarks that are not finite, or not apart
        return _Sampling(source._replace(height=0), 1, 1, False, Box(0, 0, 0, 0), [0] * 6)
    reach = [(origin + x * across + y * down).imag for x in (0, width) for y in (0, height)]
    top, bottom = (min(max(int(row), 0), source.height // factor) for row in (min(reach) - 1, max(reach) + 2))
    source = source._replace(top=source.top + top * factor, height=(bottom - top) * factor)
    matrix = (across.real, down.real, origin.real, across.imag, down.imag, origin.imag - top)
    return _Sampling(source, factor, 1, False, Box(0, 0, width, height), matrix)

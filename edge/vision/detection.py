"""One look at a picture through the detector network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Runner, Viewer, finite
from edge.backends.views import Box, Letterbox, View
from edge.bundle.manifest import GLANCE, DetectorSettings, Shape
from edge.errors import BundleError
from edge.vision.alignment import CROP, TEMPLATE, aligned_view, to_picture
from edge.vision.decoders import DECODERS

MAX_CANDIDATES = 512
MAX_OVERLAP = 0.4  # of the smaller box
MAX_DRIFT = 20  # aligned pixels: a close look that lands further off has found something else
MIRRORED_ORDER = [1, 0, 2, 4, 3]


@dataclass(frozen=True, eq=False)
class Detection:
    box: NDArray[np.float32]  # (4,) left, top, width, height, in picture pixels
    landmarks: NDArray[np.float32]  # (5, 2) x, y of the eyes, nose and mouth corners, from the picture's left
    confidence: float
    glanced: bool = False  # found by a glance, which may see a turned face a fifth larger or smaller than a search does

    @property
    def area(self) -> float:
        return float(self.box[2] * self.box[3])

    @property
    def side(self) -> float:
        """The side of a square as large as the box."""
        return math.sqrt(self.area)

    @property
    def centre(self) -> NDArray[np.float32]:
        return self.box[:2] + self.box[2:] / np.float32(2)


class Detector:
    """With a `viewer`, the canvas is drawn on its device."""

    def __init__(
        self, runner: Runner, settings: DetectorSettings, canvases: Sequence[Shape], viewer: Viewer | None = None
    ) -> None:
        if settings.decoder not in DECODERS:
            raise BundleError(f"this release cannot read a {settings.decoder!r} detector; upgrade facelatch")
        self._runner, self._decode, self._min_score = runner, DECODERS[settings.decoder], settings.min_score
        self._viewer = viewer
        self._canvases = sorted(canvases, key=math.prod)
        self._inputs = {shape: np.zeros((1, *shape, 3), np.uint8) for shape in (*canvases, GLANCE)}
        self.smallest_canvas, self.largest_canvas = self._canvases[0], self._canvases[-1]

    def fit(self, picture: NDArray[np.uint8]) -> tuple[Shape, float]:
        """The cheapest canvas that shows the whole picture largest, and the scale at which it does."""
        height, width = picture.shape[:2]
        scales = {canvas: min(canvas[0] / height, canvas[1] / width, 1) for canvas in self._canvases}
        return max(scales.items(), key=lambda item: item[1])

    def scan(self, picture: NDArray[np.uint8], shape: Shape, scale: float, part: Box | None = None) -> list[Detection]:
        """Look at the picture, or a part of it, scaled and centred on a canvas."""
        part = part or Box.around(picture)
        width, height = max(round(part.width * scale), 1), max(round(part.height * scale), 1)
        left, top = (shape[1] - width) // 2, (shape[0] - height) // 2
        across, down = part.width / width, part.height / height
        x, y = part.left - left * across, part.top - top * down
        stretch, shift = np.array([(1, *(across, down) * 7), (0, x, y, 0, 0, *(x - 0.5, y - 0.5) * 5)], np.float32)
        rows = self._read(picture, Letterbox(part, Box(left, top, width, height)), shape) * stretch + shift
        return distinct([Detection(row[1:5], row[5:].reshape(5, 2), float(row[0])) for row in rows])

    def scan_around(self, picture: NDArray[np.uint8], shape: Shape, centre: complex, side: float) -> list[Detection]:
        """Look at the square of this side, as far as it lies in the picture."""
        left, top = max(int(centre.real - side / 2), 0), max(int(centre.imag - side / 2), 0)
        width = min(int(centre.real + side / 2), picture.shape[1]) - left
        height = min(int(centre.imag + side / 2), picture.shape[0]) - top
        if min(width, height) <= 0:
            return []
        return self.scan(picture, shape, min(shape) / (side + 1), Box(left, top, width, height))

    def look_closer(
        self,
        picture: NDArray[np.uint8],
        landmarks: NDArray[np.float32],
        *,
        mirrored: bool = False,
        min_score: float = 0,
    ) -> NDArray[np.float32] | None:
        """Find the landmarks again with the face upright and at the size that the network reads best."""
        shape = self.smallest_canvas
        margin = (np.array(shape[::-1]) - CROP) / 2
        rows = self._read(picture, aligned_view(picture, landmarks, shape)._replace(mirrored=mirrored), shape)
        points = rows[rows[:, 0] >= min_score, 5:].reshape(-1, 5, 2) - 0.5 - margin
        if mirrored:
            points = points[:, MIRRORED_ORDER] * (-1, 1) + (CROP - 1, 0)
        drift = np.linalg.norm(points - TEMPLATE, axis=2).mean(1)
        if not (drift < MAX_DRIFT).any():
            return None
        return to_picture(points[drift.argmin()], landmarks).astype(np.float32)

    def _read(self, picture: NDArray[np.uint8], view: View, shape: Shape) -> NDArray[np.float32]:
        if self._viewer:
            _, [[output]] = self._viewer.run(picture, [view], shape)
        else:
            view.draw(picture, self._inputs[shape][0])
            output = self._runner.run(self._inputs[shape])[0]
        return self._decode(finite("detector", output), shape, self._min_score)


def distinct(faces: list[Detection]) -> list[Detection]:
    """Keep the surest of each group of overlapping faces, largest first."""
    if len(faces) < 2:
        return faces
    faces = sorted(faces, key=lambda face: -face.confidence)[:MAX_CANDIDATES]
    boxes = np.array([face.box for face in faces])
    starts, ends, areas = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], boxes[:, 2] * boxes[:, 3]
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(2)
    clashes = shared > MAX_OVERLAP * np.minimum(areas[:, None], areas)
    kept, dropped = [], np.zeros(len(faces), bool)
    for index in range(len(faces)):
        if not dropped[index]:
            kept.append(index)
            dropped |= clashes[index]
    return sorted((faces[index] for index in kept), key=lambda face: -face.area)

"""Where to look for faces: once in a camera's frame, and as often as it takes in a photo."""

import itertools
import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge.backends.views import Box
from edge.vision.detection import Detection, Detector, distinct

# Face sides on the detector's canvas, in pixels.
ROUGH_BELOW = 32  # landmark error climbs steeply under this
PRECISE_SIDES = (48, 200)
SURE = 0.6  # a face this confident needs no confirming
FAR_VIEW = 0.65  # the share of the small canvas that a picture takes when its face may fill it
TILE_ZOOM = 3
TILE_OVERLAP = 64


def find_in_frame(detector: Detector, frame: NDArray[np.uint8], *, rough: bool = False) -> list[Detection]:
    """`rough` spares the passes that only improve landmarks, for a bundle whose landmark network does that."""
    canvas, scale = detector.fit(frame)
    checked = (_check_if_rough(detector, frame, face, scale, rough) for face in detector.scan(frame, canvas, scale))
    return [face for face in checked if face is not None]


def find_in_photo(detector: Detector, photo: NDArray[np.uint8], *, rough: bool = False) -> list[Detection]:
    canvas, scale = detector.fit(photo)
    faces = detector.scan(photo, canvas, scale)
    if not any(face.confidence >= SURE and _is_precise(face, scale) for face in faces):
        faces = distinct(faces + _from_afar(detector, photo))
    if scale < 1 / 2 and all(face.side * scale < PRECISE_SIDES[0] for face in faces):
        faces = distinct(faces + _in_tiles(detector, photo, min(scale * TILE_ZOOM, 1)))
    refined = (
        face if rough and face.confidence >= SURE else _refine(detector, photo, face, _is_precise(face, scale))
        for face in faces
    )
    return [face for face in refined if face is not None]


def _check_if_rough(
    detector: Detector, frame: NDArray[np.uint8], face: Detection, scale: float, rough: bool
) -> Detection | None:
    """A second pass only for a face that the canvas saw poorly: to confirm it, or to use the frame's own pixels."""
    is_doubtful, has_more_pixels = face.confidence < SURE, face.side >= PRECISE_SIDES[0] and not rough
    if face.side * scale >= ROUGH_BELOW or not (is_doubtful or has_more_pixels):
        return face
    landmarks = detector.look_closer(frame, face.landmarks, min_score=SURE if is_doubtful else 0)
    if landmarks is None:
        return None if is_doubtful else face
    return replace(face, landmarks=landmarks)


def _is_precise(face: Detection, scale: float) -> bool:
    return PRECISE_SIDES[0] <= face.side * scale <= PRECISE_SIDES[1]


def _from_afar(detector: Detector, photo: NDArray[np.uint8]) -> list[Detection]:
    canvas = detector.smallest_canvas
    return detector.scan(photo, canvas, FAR_VIEW * min(canvas) / max(photo.shape[:2]))


def _in_tiles(detector: Detector, photo: NDArray[np.uint8], scale: float) -> list[Detection]:
    """For groups, whose faces vanish when the whole photo is shrunk to one canvas."""
    canvas = detector.largest_canvas
    height, width = (int(side / scale) for side in canvas)

    def starts(length: int, tile: int) -> list[int]:
        spare = max(length - tile, 0)
        return np.linspace(0, spare, math.ceil(spare / (tile - TILE_OVERLAP / scale)) + 1, dtype=int).tolist()

    faces = []
    for top, left in itertools.product(starts(photo.shape[0], height), starts(photo.shape[1], width)):
        tile = Box(left, top, min(width, photo.shape[1]), min(height, photo.shape[0]))
        faces += detector.scan(photo, canvas, scale, tile)
    return faces


def _refine(detector: Detector, photo: NDArray[np.uint8], face: Detection, is_precise: bool) -> Detection | None:
    """Average the landmarks with those of the mirrored face, and drop a doubtful face that no close look confirms."""
    first = None if is_precise else detector.look_closer(photo, face.landmarks)
    landmarks = face.landmarks if first is None else first
    is_large = face.side > min(photo.shape[:2]) / 3  # clutter is taken for small faces, not for a portrait's
    is_doubtful = face.confidence < SURE and not is_large
    second = detector.look_closer(photo, landmarks, mirrored=True, min_score=SURE if is_doubtful else 0)
    if second is None:
        return None if is_doubtful else replace(face, landmarks=landmarks)
    return replace(face, landmarks=(landmarks + second) / 2)

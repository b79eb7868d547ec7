"""Where to look for faces: once in a camera's frame, and as often as it takes in a photo."""

import itertools
import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge.backends.views import Box
from edge.bundle.manifest import GLANCE, Shape
from edge.vision.alignment import place_of
from edge.vision.detection import Detection, Detector, distinct

# Face sides on the detector's canvas, in pixels.
ROUGH_BELOW = 32  # landmark error climbs steeply under this
PRECISE_SIDES = (48, 200)
SURE = 0.6  # a face this confident needs no confirming
PROPOSED = 0.1  # the score at which a rough detector's face is worth a close look
MOST_DOUBTS = 3  # that are looked into, in a frame
CLOSE_VIEW, GLANCE_VIEW = 1.6, 1.4  # times the face's side
MOST_MOVED = 0.2  # of its side, for a glance to have the whole face in view
FAR_VIEW = 0.65  # the share of the small canvas that a picture takes when its face may fill it
TILE_ZOOM = 3
TILE_OVERLAP = 64


def find_in_frame(detector: Detector, frame: NDArray[np.uint8], *, rough: bool = False) -> list[Detection]:
    """`rough` is for a bundle with a landmark network: its detector only proposes faces, at a low score."""
    canvas, scale = detector.fit(frame)
    faces = detector.scan(frame, canvas, scale)
    if rough:
        found = _confirmed(detector, frame, faces, MOST_DOUBTS)
        return found or _confirmed(detector, frame, _in_the_middle(detector, frame, canvas, scale), MOST_DOUBTS)
    return list(filter(None, (_check_if_small(detector, frame, face, scale) for face in faces)))


def find_again(detector: Detector, frame: NDArray[np.uint8], face: Detection) -> list[Detection]:
    """The face that is where this one just was, if one surely is. It takes about a quarter of a whole pass."""
    centre, side = place_of(face.landmarks)
    found = [one for one in detector.scan_around(frame, GLANCE, centre, GLANCE_VIEW * side) if one.confidence >= SURE]
    if len(found) != 1:
        return []
    new_centre, new_side = place_of(found[0].landmarks)
    is_near = max(abs(new_centre - centre), abs(new_side - side)) <= MOST_MOVED * side
    return [replace(found[0], glanced=True)] if is_near else []


def find_in_photo(detector: Detector, photo: NDArray[np.uint8], *, rough: bool = False) -> list[Detection]:
    def checked(found: list[Detection]) -> list[Detection]:
        return _confirmed(detector, photo, found, 4 * MOST_DOUBTS) if rough else found

    canvas, scale = detector.fit(photo)
    faces = checked(detector.scan(photo, canvas, scale))
    if not any(face.confidence >= SURE and _is_precise(face, scale) for face in faces):
        faces = distinct(faces + checked(_from_afar(detector, photo)))
    if scale < 1 / 2 and all(face.side * scale < PRECISE_SIDES[0] for face in faces):
        faces = distinct(faces + checked(distinct(_in_tiles(detector, photo, min(scale * TILE_ZOOM, 1)))))
    if rough:
        return faces
    return list(filter(None, (_refine(detector, photo, face, _is_precise(face, scale)) for face in faces)))


def _confirmed(detector: Detector, picture: NDArray[np.uint8], faces: list[Detection], most: int) -> list[Detection]:
    """The sure faces, and those of the likeliest others that a close look finds too.

    YuNet hardly sees a masked face until it is about eighty pixels across.
    """
    canvas, found = detector.smallest_canvas, [face for face in faces if face.confidence >= SURE]
    # A sure face's own chin and collar are often proposed too.
    apart = (face for face in faces if all(abs(face.centre - sure.centre).max() > 0.75 * sure.side for sure in found))
    doubtful = sorted(apart, key=lambda face: -face.confidence)
    for face in doubtful[:most]:
        closer = detector.scan_around(picture, canvas, complex(*face.centre.tolist()), CLOSE_VIEW * max(face.side, 8))
        found += [one for one in closer if one.confidence >= SURE]
    return distinct(found)


def _check_if_small(detector: Detector, frame: NDArray[np.uint8], face: Detection, scale: float) -> Detection | None:
    """A second pass only for a face that the canvas saw poorly: to confirm it, or to use the frame's own pixels."""
    is_doubtful, has_more_pixels = face.confidence < SURE, face.side >= PRECISE_SIDES[0]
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


def _in_the_middle(detector: Detector, frame: NDArray[np.uint8], canvas: Shape, scale: float) -> list[Detection]:
    """Where a visitor stands, at twice the size."""
    height, width = frame.shape[0] // 2, frame.shape[1] // 2
    middle = Box(width // 2, height // 2, width, height)
    return detector.scan(frame, canvas, 2 * scale, middle) if scale < 1 and min(height, width) else []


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

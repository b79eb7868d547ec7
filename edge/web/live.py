"""The live view: the door's picture, what was made of it, and advice on aiming the camera."""

import base64
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edge.bundle import Bundle
from edge.bundle.patterns import blocks_of, describe
from edge.cameras.base import Image
from edge.gallery.access import AccessCheck
from edge.gallery.store import Gallery
from edge.vision.alignment import to_picture
from edge.vision.quality import Quality
from edge.web.door_link import Observation, SeenFace

LONGEST_SIDE = 960
JPEG_QUALITY = 75
# Advice begins well inside the limits at which the door refuses a face.
TILT, TURN = 20, 22
DIM, FEW_PIXELS, SOFT = 60, 24, 0.33


@dataclass(frozen=True)
class Visitor:
    occluded_blocks: list[int]
    outlines: list[list[list[float]]]  # each covered block's corners, in the frame's pixels
    covered: str
    quality: Quality | None
    candidate: str | None  # the nearest person at the visit's latest search, accepted or not
    score: float | None = None
    threshold: float | None = None
    reason: str | None = None  # as from `identify`; the log has the door's own decision


@dataclass(frozen=True)
class LiveView:
    frame: int
    width: int
    height: int
    jpeg: str  # in Base64; it may be smaller than the frame
    zone: list[float]  # left, top, right, bottom, as shares
    faces: list[SeenFace]
    visitor: Visitor | None
    hints: list[str]


def live_view(
    latest: tuple[Observation, Image] | None, gallery: Gallery, access: AccessCheck, bundle: Bundle
) -> LiveView | None:
    if latest is None:
        return None
    seen, image = latest
    at_door = next((face for face in seen.faces if face.at_door), None)
    visitor = _visitor(seen, at_door, gallery, access, bundle) if at_door else None
    hints = aiming_hints(seen, float(image[::16, ::16].mean()))
    return LiveView(seen.number, seen.width, seen.height, _jpeg(image), [*seen.zone], seen.faces, visitor, hints)


def aiming_hints(seen: Observation, brightness: float) -> list[str]:
    """For an installer who stands where visitors will, and looks straight ahead. `terminal.aim` judges the picture."""
    if not seen.faces:
        return []
    face = next((face for face in seen.faces if face.at_door), seen.faces[0])
    left, top, width, height = face.box
    x, y = (left + width / 2) / seen.width, (top + height / 2) / seen.height
    checks = {
        "The face is outside the trigger zone. Turn the camera towards where people stand.": not (
            seen.zone[0] <= x <= seen.zone[2] and seen.zone[1] <= y <= seen.zone[3]
        ),
        "The face is too small to start a visit. Move the camera nearer, or lower visit.min_face.": (
            width < seen.min_face * min(seen.width, seen.height)
        ),
        "The face touches the top of the picture. Tilt the camera up.": top < 0.02 * seen.height,
        "The face touches the bottom of the picture. Tilt the camera down.": top + height > 0.98 * seen.height,
    }
    if face.at_door and (quality := seen.quality):
        backlit = quality.brightness < DIM < brightness / 2
        checks |= {
            "The camera sees the face from below. Mount it higher.": quality.pitch > TILT,
            "The camera sees the face from above. Mount it lower.": quality.pitch < -TILT,
            "The camera sees the face from the side. Turn it towards the approach.": abs(quality.yaw) > TURN,
            "The face is darker than the scene. Avoid a window behind visitors.": backlit,
            "The face has few pixels. Raise the resolution, or move the camera nearer.": quality.size < FEW_PIXELS,
            "The face is soft. Clean and focus the lens, or add light.": quality.sharpness < SOFT,
        }
    return [hint for hint, applies in checks.items() if applies]


def _visitor(seen: Observation, face: SeenFace, gallery: Gallery, access: AccessCheck, bundle: Bundle) -> Visitor:
    pattern, verdict, quality = seen.pattern or 0, seen.verdict, seen.quality
    person = gallery.person(verdict.person_id) if verdict and verdict.person_id else None
    if quality and not all(map(math.isfinite, vars(quality).values())):  # JSON has no NaN
        quality = None
    barred = access.why_barred(person) if person and verdict and verdict.matched else None
    outlines = block_outlines(face.landmarks, pattern, bundle)
    visitor = Visitor(blocks_of(pattern), outlines, describe(pattern), quality, person.name if person else None)
    if verdict is None:
        return visitor
    reason = barred.value if barred else verdict.reason
    return replace(visitor, score=verdict.score, threshold=verdict.threshold, reason=reason)


def block_outlines(landmarks: list[list[float]], pattern: int, bundle: Bundle) -> list[list[list[float]]]:
    boxes = map(bundle.masks.geometry.box, blocks_of(pattern))
    corners = ([[left, top], [right, top], [right, bottom], [left, bottom]] for left, top, right, bottom in boxes)
    return [to_picture(np.array(points, float), np.array(landmarks)).round(1).tolist() for points in corners]


def _jpeg(image: Image) -> str:
    scale = LONGEST_SIDE / max(image.shape[:2])
    small = cv2.resize(image, None, fx=scale, fy=scale) if scale < 1 else image
    return base64.b64encode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].data).decode()

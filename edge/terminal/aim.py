"""Names what is wrong with a camera's picture, from a face in it: turned, squeezed or badly lit.

It runs the detector some fifteen times, so it is for `doctor` and the live view, and not for the door's loop.
"""

import math

import cv2
import numpy as np

from edge.cameras.base import Image
from edge.cameras.geometry import turned, with_square_pixels
from edge.terminal.readiness import Finding
from edge.vision.analyzer import Analyzer
from edge.vision.detection import Detection
from edge.vision.quality import measure_quality

SURE = 0.6  # a detection that is less sure may be clutter
TURN_MARGIN = 0.03
STRETCHES = np.geomspace(0.35, 4, 11)
SQUEEZED = 1.2
LEANING_DEGREES = 20
NEARLY_BLACK, MID_GREY, CLIPPED = 40, 128, 250  # grey levels
CLIPPED_SHARE = 0.3
_SIDE = 320
_TURNS = {90: "on its side", 180: "upside down", 270: "on its side"}
_PIXEL_ASPECTS = (1 / 2, 3 / 4, 4 / 3, 3 / 2, 2)  # those in use


def examine_picture(analyzer: Analyzer, picture: Image) -> list[Finding]:
    """At least one finding; `skipped` where no face is in view."""
    found = {degrees: _surest(analyzer, turned(picture, degrees)) for degrees in (0, *_TURNS)}
    degrees = max(found, key=lambda turn: _confidence(found[turn]) - (TURN_MARGIN if turn else 0))
    detection = found[degrees]
    if _confidence(detection) < SURE <= _confidence(_surest(analyzer, with_square_pixels(picture, 2))):
        return [_misshapen(2, 2)]  # at half its width, a face may not be found at all
    if detection is None or (degrees and detection.confidence < SURE):
        return [_without_face(picture)]
    picture, findings = turned(picture, degrees), []
    if degrees:
        findings.append(Finding("failed", f"the camera is {_TURNS[degrees]}", f"add {degrees} to `rotation`"))
    stretch = _best_stretch(analyzer, picture, detection)
    if not 1 / SQUEEZED < stretch < SQUEEZED:
        findings.append(_misshapen(stretch, 1 / stretch if degrees % 180 else stretch))
    return [*findings, *_of_face(analyzer, picture, detection)] or [Finding("ok", "the face is upright and well lit")]


def _misshapen(stretch: float, pixel_aspect: float) -> Finding:
    usual = min(_PIXEL_ASPECTS, key=lambda known: abs(math.log(known / pixel_aspect)))
    cure = f"try `pixel_aspect = {usual:.3g}`, or choose a stream with square pixels"
    return Finding("warning", f"faces look {'squeezed' if stretch > 1 else 'stretched'}", cure)


def _without_face(picture: Image) -> Finding:
    dim, bright = np.percentile(picture[::8, ::8].max(axis=2), (25, 99))
    if bright < NEARLY_BLACK:
        return Finding("warning", "the picture is too dark to find a face in", "add light, or uncover the lens")
    if dim >= CLIPPED:
        return Finding("warning", "the picture is washed out", "shade the camera, or lower its exposure")
    return Finding("skipped", "no face is in view; stand in front of the camera to have its picture checked")


def _of_face(analyzer: Analyzer, picture: Image, detection: Detection) -> list[Finding]:
    (face,) = analyzer.describe(picture, [detection])
    quality, findings = measure_quality(face.crop, detection, analyzer.bundle.masks.geometry, face.pattern), []
    if abs(quality.roll) > LEANING_DEGREES:
        cure = f"level the camera, or add {-quality.roll:.0f} to `rotation`"
        findings.append(Finding("warning", f"the face leans by {abs(quality.roll):.0f} degrees", cure))
    clipped = (face.crop[40:105, 23:89].max(axis=2) >= CLIPPED).mean() > CLIPPED_SHARE
    if clipped or (quality.poorly_lit and quality.brightness > MID_GREY):
        findings.append(Finding("warning", "the face is washed out", "shade it, or lower the camera's exposure"))
    elif quality.poorly_lit:
        findings.append(Finding("warning", "the face has too little light", "add light from the front"))
    return findings


def _best_stretch(analyzer: Analyzer, picture: Image, detection: Detection) -> float:
    """By how much the picture should be widened.

    A detector draws ordinary landmarks on a squeezed face, but it is sure over a range of stretches about the true one.
    """
    side = round(3 * max(detection.box[2:]))
    head = cv2.getRectSubPix(picture, (side, side), detection.centre.tolist())
    sizes = [(round(_SIDE * stretch**0.5), round(_SIDE / stretch**0.5)) for stretch in STRETCHES]
    weights = [_confidence(_surest(analyzer, cv2.resize(head, size))) ** 4 for size in sizes]  # type: ignore[arg-type]
    return math.exp(np.average(np.log(STRETCHES), weights=weights)) if any(weights) else 1.0


def _surest(analyzer: Analyzer, picture: Image) -> Detection | None:
    return max(analyzer.find_in_frame(picture), key=lambda face: face.confidence, default=None)


def _confidence(detection: Detection | None) -> float:
    return detection.confidence if detection else 0.0

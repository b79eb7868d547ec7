"""Finds the subject of a photo, and decides whether their picture is fit to enrol."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR, describe
from edge.enrolment.records import Portrait, Refusal, Rules
from edge.vision.alignment import CROP, align
from edge.vision.analyzer import Analyzer
from edge.vision.detection import Detection
from edge.vision.embedding import unit
from edge.vision.occlusion import COVERED_SHARE, covered_patterns
from edge.vision.quality import measure_quality

SURE = 0.7  # above the detector's confidence in nearly all clutter
# By detector, above its confidence in any face that is upside down, and in any that lies on its side.
SURELY_UPRIGHT = {"cells": (0.88, 0.8), "yunet": (0.92, 0.92)}
TURN_MARGIN = 0.025
RIVAL_AREA = 0.5  # of the subject's
RIVAL_AREA_IF_CENTRED = 0.75
CENTRED = 0.1  # of the picture's width and height
WHOLLY_SHOWN = 0.9
# A fringe, a beard or a microphone can tip one block over the line. An eyepatch covers its block more fully.
TOLERATED_COVERAGE = 0.8


def examine(analyzer: Analyzer, picture: NDArray[np.uint8], rules: Rules) -> Portrait | Refusal:
    """The trunk, which costs most, runs only on a face that passes."""
    picture, faces = upright(analyzer, picture)
    subject = choose_subject(faces, picture.shape)
    if isinstance(subject, Refusal):
        return subject
    crops = np.empty((1, CROP, CROP, 3), np.uint8)
    align(picture, subject.landmarks, out=crops[0])
    pattern = _pattern(analyzer.coverage(crops)[0])
    quality = measure_quality(crops[0], subject, analyzer.bundle.masks.geometry, pattern)
    if flaw := rules.limits.flaw(quality):
        return Refusal(*flaw)
    masked_as = analyzer.bundle.manifest.calibration.widen(pattern)
    if masked_as is None:
        return Refusal("occluded", "too much of the face is covered to recognise it, even with an override")
    if pattern != CLEAR and not rules.allow_occluded:
        return Refusal("occluded", f"the face is covered ({describe(pattern)}); use a photo that shows all of it")
    face_map = analyzer.enrolment_maps(crops)[0]
    embedding = analyzer.head.project(face_map, masked_as)
    return Portrait(crops[0], face_map, unit(embedding), float(np.linalg.norm(embedding)), pattern, quality)


def upright(analyzer: Analyzer, picture: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], list[Detection]]:
    """The picture the right way up, and its faces. The detector also finds turned faces, with the eyes for a mouth."""

    def sureness(faces: list[Detection]) -> float:
        return max((face.confidence for face in faces), default=0.0)

    best, faces = picture, analyzer.find_in_photo(picture)
    inverted, sideways = SURELY_UPRIGHT.get(analyzer.bundle.manifest.detector.decoder, (1, 1))
    for quarters, enough in ((2, inverted), (1, sideways), (3, sideways)):
        if sureness(faces) < enough:
            turned = np.ascontiguousarray(np.rot90(picture, quarters))
            found = analyzer.find_in_photo(turned)
            if sureness(found) > (sureness(faces) + TURN_MARGIN if faces else SURE):
                best, faces = turned, found
    return best, faces


def choose_subject(faces: Sequence[Detection], shape: tuple[int, ...]) -> Detection | Refusal:
    """The face that the photo is of. Bystanders who are much smaller, or cut by its edge, do not count."""
    if not faces:
        return Refusal("no_face", "no face was found")
    size = np.array(shape[1::-1])

    def off_centre(face: Detection) -> float:
        return float(np.abs(face.centre / size - 0.5).max())

    def shown(face: Detection) -> float:
        corners = np.clip([face.box[:2], face.box[:2] + face.box[2:]], 0, size)
        return float((corners[1] - corners[0]).prod()) / face.area

    subject = max(faces, key=lambda face: face.area * shown(face) * face.confidence**2 * (1 - off_centre(face)))
    least_area = subject.area * (RIVAL_AREA_IF_CENTRED if off_centre(subject) < CENTRED else RIVAL_AREA)
    rivals = [
        face
        for face in faces
        if face is not subject
        and face.area >= least_area
        and face.confidence >= min(SURE, subject.confidence - 0.1)
        and shown(face) >= min(WHOLLY_SHOWN, shown(subject) - 0.1)
    ]
    if rivals:
        return Refusal("several_faces", f"{len(rivals) + 1} faces are of much the same size; crop the photo to one")
    return subject


def _pattern(coverage: NDArray[np.float32]) -> int:
    covered = coverage[coverage > COVERED_SHARE]
    return CLEAR if covered.sum() < TOLERATED_COVERAGE else int(covered_patterns(coverage))

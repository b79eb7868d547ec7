"""Reads photos that have their 68 points in a `.pts` file of the same name, as 300-W lays them out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.progress import track
from edge.vision.analyzer import Analyzer
from edge.vision.detection import Detection
from edge.vision.pictures import load_picture
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.lbf.shapes import (
    POINTS,
    SIDE,
    Shapes,
    cut_patch,
    five_points,
    into_patch,
    pupil_distance,
    read_pts,
)


@dataclass(frozen=True, eq=False)
class Marked:
    picture: NDArray[np.uint8]
    shape: Shapes
    detection: Detection | None  # None where the detector missed the marked face


def read_marked(folder: Path, analyzer: Analyzer) -> Iterator[Marked]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    marks = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".pts"}
    photos = [path for path in files if path.suffix.lower() != ".pts" and path.with_suffix("") in marks]
    if not photos:
        raise FitError(f"{folder} has no photo with a .pts file of the same name")
    for path in track(photos, "Reading marked faces"):
        picture, shape = load_picture(path), read_pts(marks[path.with_suffix("")])
        yield Marked(picture, shape, _detection_at(shape, analyzer.find_in_photo(picture)))


def patches_of(faces: Iterator[Marked]) -> tuple[NDArray[np.uint8], Shapes]:
    """The patch of each face that was found, and its shape there."""
    patches, shapes = [], []
    for face in faces:
        if face.detection:
            patches.append(cut_patch(face.picture, face.detection.landmarks))
            shapes.append(into_patch(face.shape, face.detection.landmarks))
    return np.array(patches, np.uint8).reshape(-1, SIDE, SIDE), np.array(shapes, np.complex64).reshape(-1, POINTS)


def _detection_at(shape: Shapes, detections: list[Detection]) -> Detection | None:
    def distance(face: Detection) -> float:
        return float(np.linalg.norm(face.landmarks - five_points(shape), axis=1).mean())

    nearest = min(detections, key=distance, default=None)
    return nearest if nearest and distance(nearest) < pupil_distance(shape) else None

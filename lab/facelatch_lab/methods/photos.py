"""Reads the faces in a user's photos for the companion methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.progress import track
from edge.vision.alignment import CROP, align
from edge.vision.analyzer import Analyzer
from edge.vision.detection import Detection
from edge.vision.pictures import load_picture
from facelatch_lab.methods.fitted import FitError


def aligned(picture: NDArray[np.uint8], detections: Sequence[Detection]) -> NDArray[np.uint8]:
    crops = np.empty((len(detections), CROP, CROP, 3), np.uint8)
    for crop, detection in zip(crops, detections, strict=True):
        align(picture, detection.landmarks, out=crop)
    return crops


@dataclass(frozen=True, eq=False)
class NamedFaces:
    pictures: list[NDArray[np.uint8]]
    names: list[str]
    missed: list[Path]  # photos that showed no face

    @classmethod
    def read(cls, photos: Mapping[str, Sequence[Path]], analyzer: Analyzer | None) -> "NamedFaces":
        """Each photo's largest face, aligned; a 112x112 photo is taken as aligned. With no analyzer, whole pictures."""
        faces = cls([], [], [])
        for name, path in track([(name, path) for name, paths in photos.items() for path in paths], "Reading faces"):
            found = [picture := load_picture(path)]
            if analyzer and picture.shape[:2] != (CROP, CROP):
                found = list(aligned(picture, analyzer.find_in_photo(picture)[:1]))
            faces.pictures.extend(found)
            faces.names.append(name) if found else faces.missed.append(path)
        if not faces.pictures:
            raise FitError(f"found no face in {len(faces.missed)} photos")
        return faces

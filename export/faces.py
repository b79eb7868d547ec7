"""Aligned faces to calibrate and train on, read from folders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.errors import PictureError
from edge.progress import track
from edge.vision.alignment import CROP, align
from edge.vision.analyzer import Analyzer
from edge.vision.pictures import load_picture
from export.errors import ExportError
from export.evaluation.datasets import photos_by_folder
from export.makers.fairface import photos_by_group


@dataclass(frozen=True, eq=False)
class FaceSet:
    crops: NDArray[np.uint8]  # (N, 112, 112, 3) BGR
    people: NDArray[np.int64]  # (N,) equal for photos of one person
    groups: NDArray[np.int64]  # (N,) equal for people of one sex and origin; all equal where that is not known
    skipped: int = 0  # photos that were unreadable or showed no face

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, which: slice | NDArray[np.generic]) -> "FaceSet":
        return FaceSet(self.crops[which], self.people[which], self.groups[which])  # type: ignore[index]


def load_people(folder: Path, analyzer: Analyzer, limit: int | None = None) -> FaceSet:
    """A folder for each person."""
    crops, folders, skipped = _load(photos_by_folder(folder).values(), folder, analyzer, limit)
    return FaceSet(crops, folders, np.zeros_like(folders), skipped)


def load_strangers(source: Path, analyzer: Analyzer, limit: int | None = None) -> FaceSet:
    crops, labels, skipped = _load(photos_by_stranger_group(source).values(), source, analyzer, limit)
    return FaceSet(crops, np.arange(len(crops)), labels, skipped)


def photos_by_stranger_group(source: Path) -> Mapping[str, Sequence[Path | bytes]]:
    """From FairFace's table, or a folder for each group of one sex and origin with one photo of each person."""
    table = source if source.is_file() else next(source.glob("*.parquet"), None)
    return photos_by_group(table) if table else photos_by_folder(source)


def _load(
    listed: Iterable[Sequence[Path | bytes]], source: Path, analyzer: Analyzer, limit: int | None
) -> tuple[NDArray[np.uint8], NDArray[np.int64], int]:
    """Over the limit, every list gives its first photos."""
    by_turn = [(turn, label, photo) for label, photos in enumerate(listed) for turn, photo in enumerate(photos)]
    photos = sorted(sorted(by_turn, key=itemgetter(0, 1))[:limit], key=itemgetter(1, 0))
    found = [(label, _aligned(photo, analyzer)) for _, label, photo in track(photos, f"Reading {source.name}")]
    kept = [(label, crop) for label, crop in found if crop is not None]
    if not kept:
        raise ExportError(f"found no face in the {len(photos)} photos of {source}")
    return np.stack([crop for _, crop in kept]), np.array([label for label, _ in kept]), len(photos) - len(kept)


def _aligned(photo: Path | bytes, analyzer: Analyzer) -> NDArray[np.uint8] | None:
    """A 112x112 picture is taken as aligned already."""
    try:
        picture = load_picture(photo)
    except PictureError:
        return None
    if picture.shape[:2] == (CROP, CROP):
        return picture
    if not (faces := analyzer.find_in_photo(picture)):
        return None
    crop = np.empty((CROP, CROP, 3), np.uint8)
    align(picture, faces[0].landmarks, out=crop)
    return crop
